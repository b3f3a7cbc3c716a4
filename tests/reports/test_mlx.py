"""The MLX reports against real releases, and against scripts that share no code with the judge."""

import os
import platform
import signal
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.version import Version
from uv import find_uv_bin

from command import ROOT, Command
from gemmwatch.builds.sources import user_sources
from gemmwatch.journal.decoding import read_record
from gemmwatch.ops.ids import format_id
from gemmwatch.records.record import Platform, Scale, Status
from gemmwatch.suite.findings import fold
from gemmwatch.suite.loading import Suite
from gemmwatch.typed import convert

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"),
    reason="the reports describe MLX's CPU backend on x86-64 Linux",
)

SCRIPTS = Path(__file__).parent / "scripts"
REPORTS = [
    report
    for report in Suite(ROOT).reports
    if report.backend == "mlx" and report.scale is not Scale.LAPTOP
]
RELEASE_BEFORE = {
    "0.29.4": "0.29.3",
    "0.32.2": "0.32.1",
    "0.30.3": "0.30.1",
    "0.32.3": "0.32.2",
    "0.32.5": "0.32.4",
}
OLDEST_SWEPT, NEWEST = "0.29.4", "0.32.5"
# A report without cases is of a fault that needs luck. Its script failed in 3 processes of 8 on
# its last bad release, and (5/8)^30 < 1e-6.
LUCKY_PROCESSES = 30


def each(reports):
    return pytest.mark.parametrize("report", reports, ids=lambda report: report.name)


def last_bad(report):
    return RELEASE_BEFORE[report.first_good] if report.first_good else NEWEST


def script_of(report):
    return SCRIPTS / f"{report.name.replace('-', '_')}.py"


def run_script(report, python):
    """How the script failed, in the words of a record's reason; empty if it passed."""
    ended = subprocess.run([python, "-I", script_of(report)], capture_output=True, text=True)
    if ended.returncode == -signal.SIGALRM:
        return "hung: ended by its alarm"
    if ended.returncode < 0:
        return f"killed by {signal.Signals(-ended.returncode).name}"
    return ended.stderr.splitlines()[-1] if ended.returncode else ""


def first_failure(report, python):
    failures = (run_script(report, python) for _ in range(1 if report.cases else LUCKY_PROCESSES))
    return next(filter(None, failures), "")


def assert_script_shows(report, python):
    """A script that fails for any other reason, such as a missing function, confirms nothing."""
    failure = first_failure(report, python)
    assert any(text in failure for text in report.crashes or ["AssertionError"]), failure


def check(gemmwatch, reports, *where):
    ids = [format_id(case) for report in reports for case in report.cases]
    document = gemmwatch.json("check", *ids, *where)[1]
    records = {case["id"]: read_record(case) for case in document["cases"]}
    return convert(document["platform"], Platform), records


def reports_shown(case, build, records):
    """A case may meet several faults of a release, but none without a report."""
    record = records[format_id(case)]
    known = [finding.known for finding in fold([record], REPORTS, build)]
    assert all(known) and (known or record.status is Status.OK), record
    return [report for reports in known for report in reports]


def assert_cases_show(report, build, records):
    for case in report.cases:
        assert report in reports_shown(case, build, records)


def assert_cases_pass(report, build, records):
    assert not report.expected_on(build)
    for case in report.cases:
        assert report not in reports_shown(case, build, records)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    return check(Command(folder, folder / "cache"), REPORTS, "--backend", "mlx")


@pytest.fixture(scope="module")
def python_of(tmp_path_factory):
    """Gives the interpreter of an environment that holds one release."""
    variables = os.environ | user_sources().for_uv()

    @cache
    def install(release):
        folder = tmp_path_factory.mktemp("mlx")
        python = folder / "bin" / "python"
        for arguments in (
            ["venv", "--python", sys.executable, folder],
            ["pip", "install", "--python", python, f"mlx[cpu]=={release}", "numpy", "ml_dtypes"],
        ):
            subprocess.run([find_uv_bin(), *arguments], cwd=folder, env=variables, check=True)
        return python

    return install


def test_each_report_has_a_script_and_each_script_a_report():
    assert {script_of(report) for report in REPORTS} == set(SCRIPTS.glob("mlx_*.py"))


def test_the_docs_give_each_report_with_its_case_and_releases():
    lines = (ROOT / "docs" / "faults.md").read_text().partition("## Apple")[0].splitlines()
    rows = [[cell.strip(" `*") for cell in line.split("|")[1:-1]] for line in lines]
    table = {row[0]: row for row in rows if row and row[0].startswith("mlx-")}
    assert set(table) == {report.name for report in REPORTS}
    for report in REPORTS:
        _, case, _, first_bad, first_good = table[report.name]
        assert (first_bad, first_good) == (report.first_bad, report.first_good or "none")
        assert not report.cases or case == format_id(report.cases[0])


@each(REPORTS)
def test_the_installed_release_has_the_open_faults_and_not_the_fixed_ones(report, installed):
    if report.first_good and Version(report.first_good) <= Version(version("mlx")):
        assert_cases_pass(report, *installed)
        assert run_script(report, sys.executable) == ""
    else:
        assert_cases_show(report, *installed)
        assert_script_shows(report, sys.executable)


@pytest.mark.slow
@each(REPORTS)
def test_the_script_fails_on_the_first_and_last_bad_releases(report, python_of):
    for release in (report.first_bad, last_bad(report)):
        assert_script_shows(report, python_of(release))


@pytest.mark.slow
@each([report for report in REPORTS if report.first_good])
def test_the_script_passes_on_the_first_good_release(report, python_of):
    assert first_failure(report, python_of(report.first_good)) == ""


@pytest.mark.slow
@each([report for report in REPORTS if report.cases])
def test_the_cases_fail_as_described_until_the_first_good_release(report, python_of, gemmwatch):
    def on(release):
        build = f"python:{python_of(release)}"
        return check(gemmwatch, [report], "--host", "mlx", "--build", build)

    swept = min(OLDEST_SWEPT, last_bad(report), key=Version)
    for release in (max(report.first_bad, swept, key=Version), last_bad(report)):
        assert_cases_show(report, *on(release))
    if report.first_good:
        assert_cases_pass(report, *on(report.first_good))
