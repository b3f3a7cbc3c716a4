import pytest

from gemmwatch.privacy import anonymous


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("cannot open /srv/ada lovelace/lib/k.so", "cannot open …/k.so"),
        ('File "/opt/team/env/torch/nn.py", line 3', 'File "…/nn.py", line 3'),
        ('File "countess/patch.py"', 'File "USER/patch.py"'),
        ("LD_PRELOAD=/opt/a/b.so:/srv/team/lib/c.so", "LD_PRELOAD=…/b.so:…/c.so"),
        ("cc -I/srv/team/include ../team/project/k.c", "cc -I…/include …/k.c"),
        ("cannot open '/Volumes/Team Disk/new model/k.so'", "cannot open '…/k.so'"),
        ("rank 0 on engine.example.org, ENGINE for short", "rank 0 on HOST, HOST for short"),
        ("CACHE=tmp_countess_1", "CACHE=tmp_USER_1"),
        ("see https://pytorch.org/docs/stable/notes", "see https://pytorch.org/docs/stable/notes"),
        ("1/2 of the engineers, and/or more", "1/2 of the engineers, and/or more"),
    ],
)
def test_names_and_folders_go_and_other_text_stays(text, wanted, monkeypatch):
    monkeypatch.setenv("HOME", "/srv/ada lovelace")
    monkeypatch.setenv("LOGNAME", "countess")
    monkeypatch.setattr("socket.gethostname", lambda: "engine.example.org")
    assert anonymous(text) == wanted
