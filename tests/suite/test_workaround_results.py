from dataclasses import replace
from unittest.mock import Mock

import pytest

import samples
from gemmwatch.commands.workarounds.evaluation import Evaluation, with_history
from gemmwatch.commands.workarounds.retirement import Retirement, retirement
from gemmwatch.journal.storage import Journal, Measured
from gemmwatch.records.record import Kind, Record, Status
from gemmwatch.records.versions import order_of
from gemmwatch.suite.reports import Report
from gemmwatch.suite.workaround_results import Trial, WorkaroundVerdict, judge, trials_of

LONG, SHORT = (f"linear:m=1,n=8,k={k},dtype=fp32" for k in (256, 8))
REPORT = Report(
    name="long k",
    title="",
    cases=[],
    workarounds=("fix",),
    ops=("linear",),
    trigger=lambda case: case.k >= 256,
    outputs=("y",),
    backend="mlx",
)
STATES = {
    "ok": lambda id: Record(id, Status.OK),
    "garbage": samples.wrong,
    "imprecise": lambda id: samples.wrong(id, kind=Kind.PRECISION),
    "crashed": lambda id: Record(id, Status.CRASHED, reason="killed by SIGSEGV"),
    "unsupported": lambda id: Record(id, Status.UNSUPPORTED, reason="no kernel"),
}


def trials(long, short):
    return [
        Trial(*(STATES[state](id) for state in change.split(">")))
        for id, change in ((LONG, long), (SHORT, short))
    ]


@pytest.mark.parametrize(
    ("long", "short", "verdict", "trades"),
    [
        ("garbage>ok", "ok>ok", WorkaroundVerdict.NEEDED, False),
        ("garbage>imprecise", "ok>ok", WorkaroundVerdict.NEEDED, True),
        ("garbage>garbage", "ok>ok", WorkaroundVerdict.NO_HELP, False),
        ("garbage>crashed", "ok>ok", WorkaroundVerdict.NO_HELP, False),
        ("ok>ok", "garbage>garbage", WorkaroundVerdict.NOT_NEEDED, False),
        ("ok>imprecise", "ok>ok", WorkaroundVerdict.NOT_NEEDED, True),
        ("garbage>ok", "ok>imprecise", WorkaroundVerdict.BREAKS, False),
        ("garbage>ok", "ok>crashed", WorkaroundVerdict.BREAKS, False),
        ("garbage>ok", "ok>unsupported", WorkaroundVerdict.BREAKS, False),
        ("imprecise>garbage", "ok>ok", WorkaroundVerdict.BREAKS, False),
        ("unsupported>unsupported", "unsupported>ok", WorkaroundVerdict.UNTESTED, False),
    ],
)
def test_a_workaround_is_judged_against_what_its_report_describes(long, short, verdict, trades):
    result = judge(trials(long, short), [REPORT])
    assert (result.verdict, bool(result.traded)) == (verdict, trades)


@pytest.mark.parametrize(
    ("long", "short", "verdict"),
    [
        ("ok>ok", "garbage>garbage", WorkaroundVerdict.NO_HELP),
        ("garbage>imprecise", "ok>imprecise", WorkaroundVerdict.NEEDED),
        ("garbage>ok", "ok>imprecise", WorkaroundVerdict.BREAKS),
        ("ok>ok", "ok>imprecise", WorkaroundVerdict.BREAKS),
    ],
)
def test_a_patch_without_a_report_is_aimed_at_every_failure(long, short, verdict):
    assert judge(trials(long, short), []).verdict is verdict


def test_any_failure_of_a_given_case_is_one_to_cure():
    assert (
        judge(trials("ok>ok", "garbage>garbage"), [REPORT], [SHORT]).verdict
        is WorkaroundVerdict.NO_HELP
    )


def test_only_cases_with_both_records_are_trials():
    stock, other = STATES["ok"](LONG), replace(STATES["ok"](LONG), workaround="other")
    patched = [replace(STATES["ok"](id), workaround="fix") for id in (LONG, SHORT)]
    assert trials_of("fix", [stock, other, *patched]) == [Trial(stock, patched[0])]


def history(**states):
    """By build, as v1_2, the state of the long case or None if only the short one ran."""
    for name, state in states.items():
        record = STATES[state](LONG) if state else STATES["ok"](SHORT)
        yield Measured(samples.run(name[1:].replace("_", ".")), {record.key: record})


@pytest.mark.parametrize(
    ("states", "wanted"),
    [
        ({"v1_10": "ok", "v1_9": "garbage", "v1_11": "ok"}, Retirement("1.9", "1.10")),
        ({"v1_1": "garbage", "v1_2": "ok", "v1_3": "garbage"}, Retirement("1.3", "2.0")),
        ({"v1_1": "garbage", "v1_2": None, "v1_3": "ok"}, Retirement("1.1", "1.3")),
        ({"v1_1": "ok", "v3_0": "garbage"}, None),
    ],
)
def test_retirement_is_the_first_right_build_after_the_last_wrong_one(states, wanted):
    now = judge(trials("ok>ok", "ok>ok"), [REPORT])
    assert retirement("fix", [REPORT], now, "2.0", order_of("2.0"), history(**states)) == wanted


def test_a_build_that_was_wrong_under_one_setup_is_not_the_first_right_one():
    now = judge(trials("ok>ok", "ok>ok"), [REPORT])
    past = [*history(v1_1="garbage"), *history(v1_1="ok", v1_2="ok")]
    assert retirement("fix", [REPORT], now, "2.0", order_of("2.0"), past) == Retirement(
        "1.1", "1.2"
    )


def test_retirement_waits_for_a_wrong_case_that_later_builds_left_out():
    longer = LONG.replace("256", "512")
    passing = [Trial(STATES["ok"](id), STATES["ok"](id)) for id in (LONG, longer)]
    past = list(history(v1_1="garbage", v1_2="garbage", v1_3="ok"))
    past[0].records[samples.wrong(longer).key] = samples.wrong(longer)
    found = retirement("fix", [REPORT], judge(passing, [REPORT]), "2.0", order_of("2.0"), past)
    assert found == Retirement("1.2", "2.0")


def test_a_workaround_for_several_reports_retires_with_the_last_of_their_fixes(tmp_path):
    reports = [replace(REPORT, first_good=version) for version in ("0.9", "0.10")]
    evaluation = Evaluation(Mock(), reports, judge(trials("ok>ok", "ok>ok"), reports))
    [found] = with_history([evaluation], samples.PLATFORM, None, Journal(tmp_path, print), "test")
    assert found.retired == Retirement("", "0.10")
