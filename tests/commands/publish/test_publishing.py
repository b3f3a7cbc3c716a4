"""`asv publish` with the board, as far as files show it."""

import signal
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from asv_site import Site
from command import ROOT
from gemmwatch.journal.storage import Journal
from gemmwatch.records.record import Record, Status
from history.histories import A, add, timed

# Logs each file that is opened, and dies just before the first that ends with the given text.
WATCHED = """
import os, signal, sys
from asv.main import main
fatal, log = sys.argv.pop(), open("opened.log", "w", buffering=1)
def watch(event, arguments):
    if event == "open":
        print(arguments[0], file=log)
        if str(arguments[0]).endswith(fatal):
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
main()
"""


@pytest.fixture
def site(gemmwatch):
    site = Site(gemmwatch)
    for build in ("1.0", "1.1"):
        add(site.journal, build, timed(1.0))
    return site


def publish_until(site, fatal):
    command, place = [sys.executable, "-c", WATCHED, "publish", fatal], site.gemmwatch
    return subprocess.run(command, cwd=place.folder, env=place.variables, check=False).returncode


def test_a_publish_reads_each_files_head_and_body_once(site):
    assert publish_until(site, "nothing") == 0
    opened = (site.gemmwatch.folder / "opened.log").read_text()
    assert [opened.count(path.name) for path in site.journal.files()] == [2, 2]


def test_a_publish_that_is_killed_leaves_the_next_one_working(site):
    for minor, fatal in enumerate(("builds.index", "0-c0.js", "asv.html"), start=2):
        add(site.journal, f"1.{minor}", timed(1.0))
        assert publish_until(site, fatal) == -signal.SIGKILL
    site.publish()
    assert len(site.series("linear.track_time")[0]) == 5
    assert '"build":"1.4"' in (site.html / "board/data/overview.js").read_text()
    assert "board/routes.js" in (site.html / "index.html").read_text()
    assert "airspeed velocity" in (site.html / "asv.html").read_text()


def test_a_damaged_line_is_named_on_every_publish_but_its_path_is_not_published(site):
    path = site.journal.files()[0]
    path.write_text(path.read_text() + '{"id": "cut')
    for _ in range(2):
        finished = site.gemmwatch(
            "publish", module="asv", GEMMWATCH_RESULTS=str(site.journal.folder)
        )
        assert "".join(finished.out.split()).count(path.name) == 1
    overview = (site.html / "board/data/overview.js").read_text()
    assert path.name in overview and str(site.journal.folder) not in overview


def test_a_journal_in_which_nothing_could_run_still_publishes(gemmwatch):
    site = Site(gemmwatch)
    add(site.journal, "1.0", Record(A, Status.UNSUPPORTED, reason="no device"), swept=False)
    site.publish()
    assert '"cells":[]' in (site.html / "board/data/overview.js").read_text()


def test_a_teams_own_reports_are_on_its_board(gemmwatch):
    reports = gemmwatch.folder / "correctness" / "reports"
    reports.mkdir(parents=True)
    (reports / "ours.py").write_text(
        "from gemmwatch import Report\n"
        "report = Report(name='ours#1', title='t', cases=[], ops=('linear',), backend='mlx')"
    )
    add(Journal(gemmwatch.folder / "results", pytest.fail), "1.0", timed(1.0))
    assert gemmwatch("publish").code == 0
    assert "ours#1" in (gemmwatch.folder / "site/board/data/known.js").read_text()


def test_the_wheel_holds_the_boards_files(tmp_path):
    command = [find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT]
    subprocess.run(command, check=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if "/board/static/" in name}
    folder = "gemmwatch/commands/publish/board/static"
    assert packed == {f"{folder}/{path.name}" for path in (ROOT / "src" / folder).iterdir()}
