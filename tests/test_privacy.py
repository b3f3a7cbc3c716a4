import time

import pytest

from gemmwatch.privacy import scrub, without_login


@pytest.fixture(autouse=True)
def someone(monkeypatch):
    monkeypatch.setenv("HOME", "/srv/ada lovelace")
    monkeypatch.setenv("LOGNAME", "countess")
    monkeypatch.setenv("HF_TOKEN", "made-up-for-this-test")
    monkeypatch.setenv("NVTE_AUTH", "sesame")
    monkeypatch.setenv("USE_AUTH", "false")
    monkeypatch.setattr("socket.gethostname", lambda: "engine.example.org")


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("cannot open /srv/ada lovelace/lib/k.so", "cannot open …/k.so"),
        ("cannot open /Volumes/Team Disk/new model/k.so now", "cannot open …/k.so now"),
        ("no room in /home/babbage", "no room in ~"),
        ('File "/opt/team/env/torch/nn.py", line 3', 'File "…/nn.py", line 3'),
        ('File "/opt/team/site-packages/torch/nn/a.py", line 3', 'File "…/torch/nn/a.py", line 3'),
        ('File "countess/patch.py"', 'File "USER/patch.py"'),
        ("LD_PRELOAD=/opt/a/b.so:/srv/team/lib/c.so", "LD_PRELOAD=…/b.so:…/c.so"),
        ("cc -I/srv/team/include ../team/project/k.c", "cc -I…/include …/k.c"),
        ("cannot open '/Volumes/Team Disk/my new model/k.so'", "cannot open '…/k.so'"),
        ("at file:///srv/team/wheels/a.whl", "at …/a.whl"),
        (r"no C:\Users\Charles B\m.gguf here", "no …/m.gguf here"),
        ("rank 0 on engine.example.org, ENGINE for short", "rank 0 on HOST, HOST for short"),
        ("CACHE=tmp_countess_1", "CACHE=tmp_USER_1"),
        ("GET https://me:open up@x.invalid/a?token=1 failed", "GET https://x.invalid/a failed"),
        ("http://a:1@x/ or http://b:2 3@y/", "http://x/ or http://y/"),
        ("with url: /a?sig=abc (refused)", "with url: /a (refused)"),
        ("sent xmade-up-for-this-testx, then sesame", "sent x***x, then ***"),
        (
            "AWS_SECRET_ACCESS_KEY=a/b/c PGPASSWORD='a b' x",
            "AWS_SECRET_ACCESS_KEY=*** PGPASSWORD=*** x",
        ),
        (
            "{'WANDB_API_KEY': 'abc', 'access_token': 'd'}",
            "{'WANDB_API_KEY': ***, 'access_token': ***}",
        ),
        ("Authorization: Bearer abc.def", "Authorization: Bearer ***"),
        ("\x1b[31mses\x1b[0mame\x00 \uffff\ufffe\udc80!", "*** !"),
    ],
)
def test_private_text_goes_and_a_second_pass_changes_nothing(text, wanted):
    assert scrub(text) == wanted
    assert scrub(wanted) == wanted


@pytest.mark.parametrize(
    "text",
    [
        "see https://pytorch.org/docs/stable/notes",
        "http://x.invalid:8080/a: refused; write to help@x.invalid",
        "1/2 of the engineers, and/or more",
        "mm:m=1,n=2,k=3/mm:m=4,n=5,k=6",
        "KeyError: 'w'; dispatch key: CUDA, max_tokens=5, is_cuda=false",
        "CUBLAS_STATUS_NOT_SUPPORTED when calling `cublasGemmEx(a @ b)`\n\tIs k % 16 == 0?",
    ],
)
def test_other_text_stays(text):
    assert scrub(text) == text


@pytest.mark.parametrize("name", ["mi300x", "h100", "epyc", "max", "gfx942", "m4"])
def test_a_device_survives_a_computer_that_is_named_after_it(name, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: name)
    text = "AMD Instinct MI300X (gfx942), NVIDIA H100, AMD EPYC, Apple M4 Max"
    assert scrub(text) == text


@pytest.mark.parametrize(
    ("address", "wanted"),
    [
        ("https://me:pass@x.invalid/a", "https://x.invalid/a"),
        ("https://token@x.invalid:8080/a@b", "https://x.invalid:8080/a@b"),
        ("https://me:p@ss@x.invalid/a", "https://x.invalid/a"),
        ("https://me:pa/ss@x.invalid/a", "https://x.invalid/a"),
        ("https://me@corp.invalid:p@s s/w@x.invalid/a", "https://x.invalid/a"),
        ("https://my name:12 34@nexus/a", "https://nexus/a"),
        ("git+https://me:pass@nexus/a@v1.2", "git+https://nexus/a@v1.2"),
        ("https://x.invalid/a.whl?sig=abc&t=1", "https://x.invalid/a.whl"),
        ("https://x.invalid:8080/a@b", "https://x.invalid:8080/a@b"),
        ("file:///home/countess/wheels", "file:///home/countess/wheels"),
    ],
)
def test_an_address_loses_its_login_and_still_leads_to_the_same_place(address, wanted):
    assert without_login(address) == wanted


@pytest.mark.parametrize("piece", ["a", "A_", "/a", "/a b", "?", "://a:", "@", "'/", "C:\\", " "])
def test_a_long_message_takes_no_quadratic_time(piece):
    start = time.process_time()
    scrub(piece * 100_000)
    assert time.process_time() - start < 5
