"""Where reports and workarounds stand on a series."""

from dataclasses import replace

import pytest

import samples
from gemmwatch.commands.publish.board import known_faults
from gemmwatch.commands.publish.board.series_history import history_of
from gemmwatch.history.finding_keys import FindingIndex
from gemmwatch.history.flips import verdict_changes
from gemmwatch.history.known import report_standings, workaround_standings
from gemmwatch.history.steps import detect
from gemmwatch.history.verdicts import strips_of
from gemmwatch.records.record import Kind, Record, Role, Status
from history.histories import A, B, add, right, timed, wrong
from history.telling import REPORT, add_pattern, only_series


@pytest.mark.parametrize(
    ("pattern", "exposure", "build"),
    [
        ("..", "never seen", "1.1"),
        (".x", "affected", "1.1"),
        ("xx..", "fixed since", "1.2"),
        ("x.x.", "affected", "1.2"),
        ("", "not measured", None),
    ],
)
def test_a_reports_standing(journal, pattern, exposure, build):
    add_pattern(journal, pattern)
    add(journal, "1.9", right(B), swept=False)
    series, index = only_series(journal), FindingIndex([REPORT])
    changes = verdict_changes(series.snapshots, index, strips_of(series.snapshots, index))
    standing = report_standings(series, index, changes)[REPORT.name]
    assert (standing.exposure, standing.snapshot and standing.snapshot.build) == (exposure, build)


def test_a_report_is_not_fixed_by_cases_that_never_showed_it(journal):
    add(journal, "1.0", right(A), wrong("linear:m=1,n=3,k=3,dtype=fp32"))
    add(journal, "1.1", right(A), swept=False)
    standing = report_standings(only_series(journal), FindingIndex([REPORT]), [])[REPORT.name]
    assert (standing.exposure, standing.snapshot.build) == ("affected", "1.0")


def test_a_report_that_goes_with_a_new_driver_says_so(journal):
    add(journal, "1.0", wrong())
    add(journal, "1.1", right(), platform={"driver": "590"})
    standing = report_standings(only_series(journal), FindingIndex([REPORT]), [])[REPORT.name]
    assert (standing.exposure, standing.confounders) == ("fixed since", ("driver",))


@pytest.mark.parametrize(("output", "exposure"), [("y", "same symptom"), ("dx", "fails otherwise")])
def test_another_library_is_never_affected_but_may_show_the_symptom(journal, output, exposure):
    add(journal, "1.0", samples.wrong(A, output), platform={"backend": "torch-cpu"})
    assert (
        report_standings(only_series(journal), FindingIndex([REPORT]), [])["known#1"].exposure
        == exposure
    )


def test_a_report_whose_cases_cannot_run_says_so(journal):
    add(journal, "1.0", Record(A, Status.UNSUPPORTED))
    standing = report_standings(only_series(journal), FindingIndex([REPORT]), [])[REPORT.name]
    assert standing.exposure == "cannot run"


def test_a_report_is_fixed_where_a_lesser_fault_takes_its_place(journal):
    add(journal, "1.0", wrong())
    add(journal, "1.1", wrong(kind=Kind.PRECISION))
    series, index = only_series(journal), FindingIndex([REPORT])
    standing = report_standings(series, index, history_of(series, index, detect).changes)["known#1"]
    assert (standing.exposure, standing.snapshot.build) == ("fixed since", "1.1")


def test_a_workaround_is_needed_until_the_cases_it_cured_pass_without_it(journal):
    def standing():
        found = workaround_standings(only_series(journal), [REPORT])["patch"]
        return found.result.verdict, found.since and found.since.build

    add(journal, "1.0", wrong(A), right(A, workaround="patch"))
    add(journal, "1.1", right(B), right(B, workaround="patch"), swept=False)
    assert standing() == ("needed", None)
    for build in ("1.2", "1.3"):
        add(journal, build, right(A), right(A, workaround="patch"))
    assert standing() == ("not needed", "1.2")


def test_a_sweep_of_another_op_clears_neither_a_report_nor_its_workaround(journal):
    shown, other = "linear:m=1,n=3,k=3,dtype=fp32", "nvfp4_quantize:m=4,k=32,dtype=fp32"
    add(journal, "1.0", right(A), wrong(shown), right(shown, workaround="patch"))
    sweep = right(other, role=Role.SWEEP, sweep="1-def")
    add(journal, "1.1", right(A), right(A, workaround="patch"), sweep, swept=False)
    series = only_series(journal)
    assert report_standings(series, FindingIndex([REPORT]), [])[REPORT.name].exposure == "affected"
    assert workaround_standings(series, [REPORT])["patch"].result.verdict == "needed"


@pytest.mark.parametrize("status", [Status.CRASHED, Status.UNSUPPORTED])
def test_a_report_is_not_fixed_where_the_case_that_showed_it_gives_no_result(journal, status):
    shown = "linear:m=1,n=3,k=3,dtype=fp32"
    add(journal, "1.0", right(A), wrong(shown))
    add(journal, "1.1", right(A), Record(shown, status, reason="no kernel"))
    standing = report_standings(only_series(journal), FindingIndex([REPORT]), [])[REPORT.name]
    assert standing.exposure == "affected"


def test_a_workarounds_cell_shows_its_cost_in_time_and_in_accuracy(journal):
    coarse = replace(wrong(A, kind=Kind.PRECISION), workaround="patch")
    add(journal, "1.0", wrong(A), coarse, timed(1.0, B), timed(120.0, B, workaround="patch"))
    index = FindingIndex([REPORT])
    main = {0: history_of(only_series(journal), index, detect)}
    [row] = known_faults.known(main, index, {})["workarounds"]
    note = row["standings"][0]["note"]
    assert "takes 120× the stock kernel's time" in note and "trades accuracy away" in note


@pytest.mark.parametrize(("backend", "known"), [("torch-cpu", True), ("mlx", False)])
def test_a_report_for_all_of_torchs_devices_is_known_on_each(journal, backend, known):
    add(journal, "1.0", wrong(), platform={"backend": backend})
    report = replace(REPORT, backend="torch", first_bad="0", first_good=None)
    [finding] = FindingIndex([report]).of(only_series(journal).snapshots[0])[A]
    assert bool(finding.report) is known
