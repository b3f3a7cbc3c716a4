"""The board, compare, workarounds and explain say the same of the same records."""

from dataclasses import replace
from itertools import permutations

import pytest

import samples
from gemmwatch.commands.compare.comparison import Pair
from gemmwatch.commands.explain import history
from gemmwatch.commands.publish.board.series_history import history_of
from gemmwatch.commands.workarounds.retirement import retirement
from gemmwatch.history.finding_keys import FindingIndex
from gemmwatch.history.known import report_standings, workaround_standings
from gemmwatch.history.steps import detect
from gemmwatch.history.verdicts import of_op
from gemmwatch.journal.storage import Journal
from gemmwatch.records.metrics import VERDICT
from gemmwatch.records.record import Crash, Kind, Record, Role, Status
from gemmwatch.records.symptom import Symptom
from gemmwatch.records.versions import order_of
from gemmwatch.suite.findings import fold
from gemmwatch.suite.workaround_results import Trial, judge, trials_of
from history.histories import A, B, add, right, wrong
from history.telling import REPORT, only_series


def died(signal, id=A):
    return Record(id, Status.CRASHED, reason=f"killed by {signal}", crash=Crash.DIED)


RECORDS = {
    "right": right(),
    "imprecise": wrong(kind=Kind.PRECISION),
    "wrong": wrong(),
    "crashed": died("SIGSEGV"),
    "unsupported": Record(A, Status.UNSUPPORTED, reason="no kernel"),
}


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "results", pytest.fail)


def board(journal):
    return history_of(only_series(journal), FindingIndex([]), detect)


@pytest.mark.parametrize(
    ("before", "after", "direction"),
    [
        ("right", "imprecise", "broken"),
        ("right", "crashed", "broken"),
        ("imprecise", "wrong", "broken"),
        ("imprecise", "crashed", "broken"),
        ("wrong", "crashed", "changed"),
        ("crashed", "wrong", "changed"),
        ("wrong", "right", "fixed"),
        ("right", "unsupported", "removed"),
        ("unsupported", "wrong", "added"),
    ],
)
def test_a_change_has_one_direction(journal, before, after, direction):
    was, now = RECORDS[before], RECORDS[after]
    add(journal, "1.0", was)
    add(journal, "1.1", now)
    pair = Pair(was, now, timed=False)
    assert [pair.change] == [change.direction for change in board(journal).changes] == [direction]
    assert pair.is_bad(only_new=True) == (direction in ("broken", "removed", "added"))
    assert bool(judge([Trial(was, now)], []).broken) == (direction in ("broken", "removed"))


def test_a_case_that_fails_less_gravely_is_no_worse_though_its_findings_differ(journal):
    was, now = RECORDS["wrong"], RECORDS["imprecise"]
    add(journal, "1.0", was)
    add(journal, "1.1", now)
    assert not Pair(was, now, timed=False).is_bad(only_new=True)
    assert not judge([Trial(was, now)], []).broken
    arrived, fixed = board(journal).changes
    assert (arrived.direction, arrived.masked, fixed.direction) == ("broken", True, "fixed")


@pytest.mark.parametrize("names", list(permutations(["right", "imprecise", "wrong", "crashed"], 2)))
def test_the_record_that_asv_plots_higher_outranks_the_other_everywhere(journal, names):
    gravest = max(names, key=lambda name: VERDICT.value(RECORDS[name]))
    records = [RECORDS[names[0]], replace(RECORDS[names[1]], role=Role.TIMED)]
    add(journal, "1.0", *records)
    [trial] = trials_of("patch", [*records, right(workaround="patch")])
    [snapshot] = only_series(journal).snapshots
    assert trial.stock == snapshot.stock(A) == records[names.index(gravest)]
    assert of_op(snapshot, "linear") == gravest


@pytest.mark.parametrize(("signal", "same"), [("SIGABRT", True), ("SIGFPE", False)])
def test_two_crashes_are_one_failure_in_check_on_the_board_and_in_explain(journal, signal, same):
    first, second = died("SIGSEGV"), died(signal, B)
    add(journal, "1.0", first, second)
    assert len(fold([first, second], [], samples.PLATFORM)) == (1 if same else 2)
    assert len(board(journal).strips) == (1 if same else 2)
    assert Symptom.of(first).shown_by(second) == same


def test_a_build_that_crashes_hides_a_fault_and_is_never_the_first_good_one(journal):
    for minor, name in enumerate(["right", "wrong", "crashed", "wrong", "right"]):
        add(journal, f"1.{minor}", RECORDS[name], right(workaround="patch"))
    past, series = list(journal.read().values()), only_series(journal)
    span = history.span(past, replace(samples.PLATFORM, version="1.3"), [A], Symptom.of(wrong()))
    [broken] = [change for change in board(journal).changes if change.direction == "broken"]
    assert span.first_bad.build == broken.after.build == "1.1"
    now = judge([Trial(right(), right())], [REPORT])
    assert {
        span.next_good.build,
        retirement("patch", [REPORT], now, "2.0", order_of("2.0"), past).first_good,
        report_standings(series, FindingIndex([REPORT]), [])[REPORT.name].snapshot.build,
        workaround_standings(series, [REPORT])["patch"].since.build,
    } == {"1.4"}
