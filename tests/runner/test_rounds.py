"""Timing in rounds, through the real command on stand-in builds of MLX."""

from itertools import groupby

import pytest

from gemmwatch.ops.ids import parse_id
from gemmwatch.runner.rounds import batches
from gemmwatch.suite.jobs import Job
from runner.recording import run_planted

CASES = [f"linear:m=1,n=8,k={k},dtype=fp32,grad=none" for k in (8, 16, 24)]
# A check makes about a dozen calls, so only timing gets this far.
LATE = "os.calls = getattr(os, 'calls', 0) + (x.shape[1] == 16); os.calls == 40"


def run(gemmwatch, body):
    return run_planted(gemmwatch, body, *CASES)


def test_each_sample_of_a_case_is_a_turn_among_the_others(gemmwatch):
    _, records = run(gemmwatch, "print(x.shape[1], file=open('calls', 'a'))")
    turns = [k for k, _ in groupby((gemmwatch.folder / "calls").read_text().split())]
    fewest = min(len(record.timing.samples) for record in records)
    assert fewest >= 6
    assert turns[: 3 * fewest] == ["8", "16", "24"] * fewest


@pytest.mark.parametrize(("action", "reason"), [("os.abort()", "SIGABRT"), ("1 / 0", "Zero")])
def test_a_crash_in_one_turn_is_that_case_s_and_the_others_are_timed(gemmwatch, action, reason):
    finished, (before, crashed, after) = run(gemmwatch, f"{LATE} and {action}")
    assert (finished.code, crashed.status, crashed.alone) == (1, "crashed", True)
    assert reason in crashed.reason and "in matmul" in crashed.stderr
    assert before.timing and after.timing and not crashed.timing


def test_a_crash_in_a_turn_is_kept_though_it_does_not_recur(gemmwatch):
    once = "not os.path.exists('struck') and open('struck', 'w') and os.abort()"
    finished, (_, crashed, _) = run(gemmwatch, f"{LATE} and {once}")
    assert (finished.code, crashed.status, crashed.alone) == (1, "crashed", False)
    assert crashed.after[0] == CASES[0] and CASES[1] not in crashed.after


def test_a_kill_from_outside_in_a_turn_is_no_verdict(gemmwatch):
    once = "not os.path.exists('struck') and open('struck', 'w') and os.kill(os.getpid(), 9)"
    finished, records = run(gemmwatch, f"{LATE} and {once}")
    assert finished.code == 0 and "trying it again" in finished.err
    assert all(record.timing for record in records)


def test_batches_are_even_and_a_large_case_is_alone():
    small, large = (Job(parse_id(f"linear:m=8,n={n},k={n},dtype=fp32")) for n in (8, 8192))
    assert [*map(len, batches([small] * 65))] == [33, 32]
    assert [*map(len, batches([small, small, large, large, small]))] == [2, 1, 1, 1]
    assert not [*batches([])]
