"""What is said of a history must be true."""

from dataclasses import replace

import pytest

from gemmwatch.commands.publish.board.series_history import changes_by_case, history_of
from gemmwatch.history.finding_keys import FindingIndex
from gemmwatch.history.overview import main_summaries, summarise
from gemmwatch.history.series import series_of
from gemmwatch.history.steps import detect
from gemmwatch.history.verdicts import strips_of
from gemmwatch.output.history import change_text
from gemmwatch.records.record import Crash, Kind, Record, Role, Status
from history.histories import SWEPT, A, B, C, add, night, right, timed, wrong
from history.telling import (
    OTHER_SETUP,
    REPORT,
    add_pattern,
    cell_of,
    news_of,
    only_series,
    summary_of,
    told,
)


def strips(journal):
    found = strips_of(only_series(journal).snapshots, FindingIndex(()))
    return [[str(mark.verdict) for mark in strip.values()] for strip in found.values()]


def test_a_break_in_many_cases_is_one_change_with_its_smallest_case(journal):
    add(journal, "1.9", right(C), right(A), right(B), machine="lab")
    add(journal, "1.10", wrong(C), wrong(A), wrong(B), machine="lab")
    [text] = news_of(journal)
    assert (text.label, text.span, text.cases, text.example) == (
        "broken",
        "1.9 → 1.10",
        "3 cases",
        A,
    )
    assert text.link == "https://github.com/example/library/compare/v1.9...v1.10"
    assert text.commands == (
        f"gemmwatch bisect git:v1.9 git:v1.10 {A} --host mlx --machine lab",
        f"gemmwatch explain {A} --host mlx --build 1.10 --out bug",
    )
    assert (cell_of(journal).findings, cell_of(journal).cases) == (
        "1 unreported finding",
        "3 wrong of 4 cases",
    )


def test_a_fault_that_was_always_there_is_wrong_but_no_news(journal):
    add_pattern(journal, "xxx")
    assert (cell_of(journal).verdict, told(journal)) == ("wrong", [])


def test_a_few_right_cases_neither_clear_a_finding_nor_make_a_build_right(journal):
    add(journal, "1.0", wrong(A), right(B))
    add(journal, "1.1", right(B), swept=False)
    cell = cell_of(journal)
    assert (cell.verdict, told(journal)) == ("partial", [])
    assert cell.notes == ("last in full on 1.0: wrong", "1 earlier finding not rechecked")
    assert strips(journal) == [["wrong", "unmeasured"]]


def test_one_of_a_findings_cases_passing_is_only_part_of_a_fix(journal):
    add(journal, "1.0", wrong(A), wrong(B))
    add(journal, "1.1", right(A), swept=False)
    assert told(journal) == [("partly fixed", "1.0 → 1.1")]
    assert strips(journal) == [["wrong", "partial"]]


def test_an_interrupted_sweep_is_partial_until_it_is_resumed(journal):
    add(journal, "1.0", right(A, role=Role.SWEEP, sweep="2-abc"), swept=False)
    assert cell_of(journal).verdict == "partial"
    add(journal, "1.0", right(B, role=Role.SWEEP, sweep="2-abc"), swept=False)
    assert cell_of(journal).verdict == "right"


def test_many_small_runs_do_not_push_a_finding_out_of_sight(journal):
    add(journal, "1.0", wrong(A), *(right(f"linear:m={m},n=1,k=1,dtype=fp32") for m in range(60)))
    for minor in range(1, 50):
        add(journal, f"1.{minor}", right(B), swept=False)
    assert "1 earlier finding not rechecked" in cell_of(journal).notes


def test_a_case_that_stops_running_is_not_fixed(journal):
    add(journal, "1.0", wrong())
    add(journal, "1.1", Record(A, Status.UNSUPPORTED, reason="gone"))
    assert (told(journal), strips(journal)) == ([("lost", "1.0 → 1.1")], [["wrong", "unsupported"]])


@pytest.mark.parametrize(
    ("builds", "bisected"),
    [(("1.0.1", "1.0.2"), False), (("1.0.1", "1.0.3"), True), ((night(0), night(1)), False)],
)
def test_two_builds_are_bisected_only_if_another_may_lie_between(journal, builds, bisected):
    add(journal, builds[0], right())
    add(journal, builds[1], wrong())
    assert news_of(journal)[0].commands[0].startswith(f"gemmwatch bisect {builds[0]}") == bisected


@pytest.mark.parametrize(
    ("host", "options"), [("mlx-fast", "--host mlx --kernel k.py:fast"), ("ours", "--host ours")]
)
def test_a_command_names_the_kernels_that_its_host_does_not(journal, host, options):
    setup = replace(OTHER_SETUP, pins={"kernels": "k.py:fast@12345678"})
    for build, record in (("1.0", right()), ("1.1", wrong())):
        add(journal, build, record, host=host, setup=setup)
    assert all(f"{A} {options}" in command for command in news_of(journal)[0].commands)


def test_a_time_outlasts_a_change_of_the_judge_unless_its_case_fails(journal):
    add(journal, "1.0", timed(1.0, A), timed(1.0, B))
    add(journal, "1.0", right(A), wrong(B), setup=OTHER_SETUP)
    [snapshot] = only_series(journal).snapshots
    assert snapshot.stock(A).timing and snapshot.stock(B).failed


def test_lost_precision_turning_to_garbage_is_a_break_that_fixes_nothing(journal):
    add(journal, "1.0", wrong(kind=Kind.PRECISION))
    add(journal, "1.1", wrong())
    assert told(journal) == [("broken", "1.0 → 1.1")]


def titled(journal, reports=()):
    return [(text.label, text.title, text.cases) for text in news_of(journal, reports)]


def test_a_fault_that_replaces_another_arrives_as_the_other_is_fixed(journal):
    coarse = {id: wrong(id, kind=Kind.PRECISION) for id in (A, C)}
    add(journal, "1.0", wrong(A), wrong(B), Record(C, Status.UNSUPPORTED))
    add(journal, "1.1", coarse[A], right(B), Record(C, Status.UNSUPPORTED))
    add(journal, "1.2", coarse[A], right(B), coarse[C])
    sums = replace(REPORT, title="sums in half", trigger=lambda case: True, kinds=[Kind.PRECISION])
    assert titled(journal, [sums]) == [
        ("spread", "sums in half", "1 more case"),
        ("arrived", "sums in half", "1 case"),
        ("fixed", "y has wrong structure", "2 cases"),
    ]
    assert news_of(journal)[-1].example == B


@pytest.mark.parametrize(
    ("crash", "labels"), [(Crash.RAISED, ["arrived", "fixed"]), (Crash.DIED, [])]
)
def test_garbage_replaces_an_exception_but_may_be_the_same_fault_as_a_death(journal, crash, labels):
    add(journal, "1.0", Record(A, Status.CRASHED, crash=crash, reason="no"))
    add(journal, "1.1", wrong())
    assert [label for label, _ in told(journal)] == labels


def test_a_known_fault_is_not_fixed_by_a_second_fault_in_its_case(journal):
    add(journal, "1.0", wrong())
    add(journal, "1.1", replace(wrong(), faults=wrong().faults + wrong(output="dx").faults))
    assert [label for label, *_ in titled(journal, [REPORT])] == ["arrived"]


def test_a_changes_example_meets_no_other_reports_trigger(journal):
    wide = replace(REPORT, name="wide", title="all is wrong", trigger=lambda case: True)
    add(journal, "1.0", wrong(A), wrong(B))
    add(journal, "1.1", right(A), right(B))
    narrow = replace(REPORT, outputs=(), crashes=("killed",))
    assert [text.example for text in news_of(journal, [wide, narrow])] == [B]


def test_a_fault_that_nearly_every_call_showed_is_fixed_by_passing(journal):
    add_pattern(journal, "x...", wrong(failed_calls=14, calls=15))
    assert (cell_of(journal).verdict, told(journal)) == ("right", [("fixed", "1.0 → 1.1")])


def test_garbage_is_named_first_and_a_crash_on_an_empty_tensor_last(journal):
    def crashed(id, reason):
        return Record(id, Status.CRASHED, reason=reason)

    empty = crashed("linear:m=0,n=8,k=8,dtype=fp32", "empty")
    add(journal, "1.0", machine="a")
    add(journal, "1.0", empty, machine="b")
    no_terms = [wrong(f"linear:m={m},n=8,k=0,dtype=fp32", output="dw") for m in (1, 2)]
    failures = crashed(A, "full"), wrong(B, kind=Kind.PRECISION), wrong(C)
    add(journal, "1.0", empty, *no_terms, *failures)
    summaries = [summarise(series, FindingIndex(())) for series in series_of(journal.entries())]
    worst, *_ = ranked = main_summaries(summaries)
    assert [summary.series.machine for summary in ranked] == ["test", "b", "a"]
    assert [each.ids[0] for each in worst.shown] == [C, no_terms[0].id, A, B, empty.id]
    assert worst.cells["linear"].verdict == "wrong"


def test_an_op_has_a_cell_only_if_some_build_could_run_it(journal):
    lost, never = "nvfp4_quantize:m=4,k=32,dtype=fp32", "grouped_mm:m=1+1,n=8,k=8,dtype=fp32"
    add(journal, "1.0", right(lost), Record(never, Status.UNSUPPORTED))
    add(journal, "1.1", Record(lost, Status.UNSUPPORTED), Record(never, Status.UNSUPPORTED))
    assert list(summary_of(journal).cells) == ["linear", "nvfp4_quantize"]


def test_a_break_that_was_mended_is_news_only_as_a_fix(journal):
    add_pattern(journal, "..x.")
    assert (cell_of(journal).verdict, told(journal)) == ("right", [("fixed", "1.2 → 1.3")])


def test_old_changes_are_no_news(journal):
    add_pattern(journal, "." + "x" * 8)
    assert told(journal) == []


@pytest.mark.parametrize(
    ("pattern", "failure"), [(".x.x.", wrong()), ("..x.", wrong(failed_calls=1))]
)
def test_a_fault_that_comes_and_goes_is_never_called_fixed_or_right(journal, pattern, failure):
    add_pattern(journal, pattern, failure)
    [text] = news_of(journal)
    assert (cell_of(journal).verdict, text.label, text.link) == ("intermittent", "intermittent", "")


def test_a_rare_fault_that_showed_on_every_build_can_be_fixed(journal):
    add_pattern(journal, "xxxxxx.", wrong(failed_calls=1))
    assert told(journal) == [("fixed", "1.5 → 1.6")]


def test_a_rare_fault_in_another_case_each_night_is_one_change(journal):
    for minor, struck in enumerate((None, A, B, C, None)):
        cases = (wrong(id, failed_calls=1) if id == struck else right(id) for id in (A, B, C))
        add(journal, f"1.{minor}", *cases)
    assert told(journal) == [("intermittent", "1.1 … 1.3")]


def test_a_case_that_joins_an_intermittent_finding_is_no_break_but_a_flood_of_them_is(journal):
    ids = [f"linear:m={m},n=1,k=1,dtype=fp32" for m in range(1, 8)]
    for minor, struck in enumerate(([], ids[:1], ids[1:2])):
        add(
            journal,
            f"1.{minor}",
            *(wrong(id, failed_calls=1) if id in struck else right(id) for id in ids),
        )
    assert told(journal) == [("intermittent", "1.1 … 1.2")]
    add(journal, "1.3", *map(wrong, ids))
    assert ("broken", "1.2 → 1.3") in told(journal)


def test_each_case_of_an_episode_can_be_told_though_it_ends_on_a_partial_build(journal):
    rare = {id: wrong(id, failed_calls=1) for id in (A, B)}
    for minor, records in enumerate(([right(A), right(B)], [rare[A]], [right(A)], [rare[B]])):
        add(journal, f"1.{minor}", *records)
    history = history_of(only_series(journal), FindingIndex(()), detect)
    assert [change_text(change).span for change in changes_by_case(history)[A]] == ["1.1 … 1.3"]


def test_a_break_says_if_it_may_be_older_or_if_the_case_never_ran_before(journal):
    add(journal, "1.0", right(A), Record(B, Status.UNSUPPORTED))
    add(journal, "1.1", wrong(A, failed_calls=1), wrong(B, output="dx"))
    assert {text.label: len(text.caveats) for text in news_of(journal)} == {
        "broken": 1,
        "arrived broken": 0,
    }


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("driver", {"platform": {"driver": "590"}}),
        ("OS", {"platform": {"os": "Linux 7"}}),
        ("configuration", {"setup": OTHER_SETUP}),
    ],
)
def test_a_break_across_another_change_is_not_put_down_to_the_build(journal, name, changes):
    add(journal, "1.0", right())
    add(journal, "1.1", wrong(), **changes)
    [text] = news_of(journal)
    assert f"the {name} changed too" in text.caveats[0]
    assert (text.link, text.commands) == ("", (f"gemmwatch compare 1.0 1.1 {A} --host mlx",))


def test_a_later_run_under_a_new_driver_does_not_relabel_earlier_records(journal):
    add(journal, "1.0", right(A))
    add(journal, "1.1", wrong(A), platform={"driver": "590"})
    add(journal, "1.0", right(B), right(C), platform={"driver": "590"})
    assert "the driver changed too" in news_of(journal)[0].caveats[0]


def test_a_full_run_under_a_new_judge_replaces_the_old_one_but_a_few_cases_do_not(journal):
    add(journal, "1.0", wrong(A))
    add(journal, "1.0", right(B), swept=False, setup=OTHER_SETUP)
    assert cell_of(journal).verdict == "wrong"
    add(journal, "1.0", setup=OTHER_SETUP)
    assert cell_of(journal).verdict == "right"


def test_a_workaround_neither_damns_nor_clears_the_stock_kernel(journal):
    add(journal, "1.0", right(A), replace(wrong(A), workaround="patch"))
    assert cell_of(journal).verdict == "right"
    add(journal, "1.1", wrong(A), right(A, workaround="patch"))
    assert cell_of(journal).verdict == "wrong"
    add(
        journal,
        "1.2",
        right(SWEPT, role=Role.SWEEP, sweep="1-abc", workaround="patch"),
        swept=False,
    )
    assert cell_of(journal).verdict == "unmeasured"


def test_a_known_symptom_after_its_fix_is_new(journal):
    add(journal, "1.0", wrong())
    assert cell_of(journal, [REPORT]).findings == "1 known finding"
    add(journal, "1.5", wrong())
    assert cell_of(journal, [REPORT]).findings == "1 unreported finding"


def test_a_failed_case_that_this_version_cannot_parse_still_counts(journal):
    add(journal, "1.0", right("linear:future=1"))
    add(journal, "1.1", wrong("linear:future=1"))
    assert (cell_of(journal, [REPORT]).verdict, told(journal)) == (
        "wrong",
        [("broken", "1.0 → 1.1")],
    )


def test_gaps_are_missed_nights_commits_and_releases_that_others_measured(journal):
    for number in (0, 1, 5):
        add(journal, night(number))
    for depth in (3, 10):
        add(journal, f"{depth:010x}", depth=depth)
    for build, machine in (("1.0", "a"), ("1.1", "b"), ("1.2", "a"), ("1.3", "b")):
        add(journal, build, machine=machine)
    found = {
        (series.machine, str(series.kind)): ([each.gap for each in series.snapshots], series.behind)
        for series in series_of(journal.entries())
    }
    assert found == {
        ("a", "release"): ([0, 1], 1),
        ("b", "release"): ([0, 1], 0),
        ("test", "nightly"): ([0, 0, 3], 0),
        ("test", "commit"): ([0, 6], 0),
    }


def test_a_bisections_commits_get_no_row_beside_the_nightlies(journal):
    add(journal, night(0))
    add(journal, "0123456789", wrong(), depth=7, swept=False)
    summaries = [summarise(series, FindingIndex(())) for series in series_of(journal.entries())]
    assert [summary.series.kind for summary in main_summaries(summaries)] == ["nightly"]


def test_a_summary_reads_only_the_newest_builds(journal):
    add_pattern(journal, "." * 100)
    entries = journal.entries()
    summarise(series_of(entries)[0], FindingIndex(()))
    assert sum("records" in vars(entry) for entry in entries) == 30
