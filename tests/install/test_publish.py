"""`gemmwatch publish`, outside a checkout."""

import pytest

import samples
from gemmwatch.journal.storage import Journal


@pytest.fixture
def journal(tmp_path):
    journal = Journal(tmp_path / "results", pytest.fail)
    journal.writer(samples.run())(samples.timed(1.0))
    return journal


def test_a_site_is_replaced_and_what_was_put_beside_it_stays(gemmwatch, journal):
    site = gemmwatch.folder / "site"
    (site / ".git").mkdir(parents=True)
    assert gemmwatch("publish").code == 0
    (site / "CNAME").write_text("mine")
    (site / "graphs" / "stale.json").touch()
    journal.writer(samples.run("1.1"))(samples.timed(1.0))
    [*_, path] = journal.files()
    path.write_text(path.read_text() + "damaged\n")
    finished = gemmwatch("publish")
    assert finished.code == 0 and f"line 3 of {path} is damaged" in finished.err
    assert '"build":"1.1"' in (site / "board/data/overview.js").read_text()
    assert (site / "CNAME").read_text() == "mine" and (site / ".git").is_dir()
    assert not (site / "graphs" / "stale.json").exists()
    assert sorted(path.name for path in gemmwatch.folder.iterdir()) == ["results", "site"]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["--out", "."], "is not a site that this command wrote"),
        (["--out", "results"], "is not a site that this command wrote"),
        (["--out", "index.html"], "cannot write the site in index.html"),
        (["--results", "absent"], "absent: There are no results"),
    ],
)
def test_bad_input_is_one_line_and_touches_nothing(gemmwatch, journal, arguments, hint):
    (gemmwatch.folder / "index.html").write_text("mine")
    before = sorted(gemmwatch.folder.rglob("*"))
    finished = gemmwatch("publish", *arguments)
    assert (finished.code, len(finished.err.splitlines())) == (2, 1) and hint in finished.err
    assert sorted(gemmwatch.folder.rglob("*")) == before
