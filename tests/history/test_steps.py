"""Which changes in time are called steps."""

import random

import pytest

from gemmwatch.history.changes import Direction
from gemmwatch.journal.storage import Configuration
from history.histories import add, timed
from history.telling import (
    cell_of,
    news_of,
    summary_of,
    told,
)

OTHER_TIMER = Configuration(1, 2, {})


def add_times(journal, times, **changes):
    for minor, seconds in enumerate(times, start=len(journal.files())):
        add(journal, f"1.{minor}", timed(seconds), **changes)


def test_a_step_is_doubtful_until_three_builds_hold_it(journal):
    add_times(journal, [1.0, 1.01, 0.99, 1.0, 2.0])
    [change] = summary_of(journal).news
    assert (change.direction, change.sure, cell_of(journal).direction) == ("slower", False, "")
    add_times(journal, [2.02, 1.98])
    [text] = news_of(journal)
    assert (text.span, text.detail, text.caveats) == ("1.3 → 1.4", "1.00 s → 2.00 s", ())
    assert text.commands[0].endswith("--speed")
    assert cell_of(journal).trend == "1 case 2.0× slower"


@pytest.mark.parametrize(
    "times", [[1, 1, 1, 1, 3, 1, 1, 1], [1, 1, 1, 1, 1.06, 1.06, 1.06], [1, 1, 1, 2, 2, 1, 1, 1]]
)
def test_a_blip_or_a_small_drift_is_steady(journal, times):
    add_times(journal, times)
    assert (told(journal), cell_of(journal).trend) == ([], "speed steady")


def test_times_that_jump_about_are_not_called_steady(journal):
    add_times(journal, [1, 1.3, 1.1, 1.4, 0.9, 1.2, 1, 1.3, 1.1])
    assert cell_of(journal).trend == "too noisy for a trend"


def test_a_slowdown_that_was_undone_is_not_newly_slower(journal):
    add_times(journal, [1, 1, 1, 2, 2, 2, 1, 1, 1])
    assert told(journal) == [("faster", "1.5 → 1.6")]


def test_slow_runs_with_wide_intervals_are_put_down_to_a_busy_machine(journal):
    for minor in range(8):
        add(journal, f"1.{minor}", timed(2.0, width=0.12) if minor >= 4 else timed(1.0))
    assert [change.sure for change in summary_of(journal).news] == [False]


def test_times_are_not_compared_across_setups_and_a_drivers_step_says_so(journal):
    add_times(journal, [1, 1, 1])
    add_times(journal, [2, 2, 2], setup=OTHER_TIMER)
    assert told(journal) == []
    add_times(journal, [4, 4, 4], setup=OTHER_TIMER, platform={"driver": "590"})
    assert "the driver changed too" in news_of(journal)[0].caveats[0]


@pytest.mark.parametrize("noise", [0.02, 0.08])
def test_among_noisy_series_only_the_planted_steps_are_newly_slower(journal, noise):
    rng, ids = random.Random(1), [f"linear:m={m},n=8,k=8,dtype=fp32" for m in range(100)]
    for minor in range(25):
        levels = {id: 2 if id in ids[:5] and minor >= 20 else 1 for id in ids}
        strays = {id: rng.lognormvariate(0, noise) * (1 + (rng.random() < 0.02)) for id in ids}
        add(journal, f"1.{minor}", *(timed(levels[id] * strays[id], id) for id in ids))
    sure = [change for change in summary_of(journal).news if change.sure]
    assert {change.direction for change in sure} == {Direction.SLOWER}
    assert {move.id for change in sure for move in change.moves} == set(ids[:5])
