"""On made-up samples and a made-up clock."""

import math
import random
from collections import Counter
from functools import partial

import pytest

from gemmwatch.stats.ratios import Speed, estimate, interleave, is_settled, pooled, shows_ratio


def ratio_on(factor, noise, seed, drift=0.0, seconds=4e-4, first_process=1):
    """A machine that drifts, and that one sample in ten finds busy."""
    luck, now = random.Random(seed), 0.0

    def sample(scale, anew):
        nonlocal now
        busy = 3 if luck.random() < 0.1 else 1
        taken = seconds * scale * busy * (1 + drift * now) * math.exp(luck.gauss(0, noise))
        now += taken
        return taken

    replicates = []
    while not (replicates and is_settled(replicates, 0.001)):
        slower = factor * (1 if replicates else first_process)
        sides = partial(sample, 1), partial(sample, slower)
        replicates.append(interleave(*sides, lambda: now, partial(shows_ratio, 0.001)))
    return pooled(replicates, 0.001)


@pytest.mark.parametrize(
    ("factor", "speed"), [(1, Speed.SAME), (1.05, Speed.SLOWER), (0.95, Speed.FASTER)]
)
def test_the_verdict_survives_outliers_and_drift(factor, speed):
    ratios = [ratio_on(factor, 0.02, seed, drift=2) for seed in range(20)]
    assert {ratio.speed for ratio in ratios} == {speed}
    assert all(ratio.low < factor < ratio.high for ratio in ratios)


@pytest.mark.parametrize("luck", [0.52, 0.88, 1.03, 1.12, 1.7])
def test_one_odd_process_is_not_a_change(luck):
    ratios = [ratio_on(1, 0.01, seed, first_process=luck) for seed in range(10)]
    assert {ratio.speed for ratio in ratios} == {Speed.SAME}
    assert all(abs(ratio.value - 1) < 0.02 for ratio in ratios)


@pytest.mark.parametrize("luck", [0.52, 0.9, 1.7])
def test_one_odd_process_does_not_hide_a_change(luck):
    ratios = [ratio_on(1.05, 0.01, seed, first_process=luck) for seed in range(10)]
    assert {ratio.speed for ratio in ratios} == {Speed.SLOWER}


def test_replicates_that_all_disagree_are_unsure():
    replicates = [[(1, value)] * 30 for value in (0.9, 1.06, 1.3)]
    ratio = pooled(replicates, 0.01)
    assert (ratio.speed, ratio.low, ratio.high) == (Speed.UNSURE, 0.9, 1.3)


def sampled(cost):
    """The pairs and the calls of a replicate, in which `cost` of the calls so far gives a time."""
    calls = []

    def side(name, anew):
        calls.append((name, anew))
        return cost(calls)

    return interleave(
        partial(side, "A"),
        partial(side, "B"),
        lambda: len(calls) * 1e-3,
        partial(shows_ratio, 0.01),
    ), calls


def test_warm_caches_of_a_side_that_has_just_run_do_not_widen_the_interval():
    def cost(calls):
        name, anew = calls[-1]
        return 0.9 if anew or calls[-2][0] == name else 1

    ratio = estimate(sampled(cost)[0], 0.01)
    assert (ratio.low, ratio.high) == (1, 1)


def test_the_cost_of_going_second_falls_on_both_sides_alike():
    pairs, calls = sampled(lambda calls: 1.1 if len(calls) % 2 == 0 else 1)
    leads = Counter(name for name, _ in calls[::2])
    assert leads["A"] == leads["B"]
    assert estimate(pairs, 0.01).value == pytest.approx(1, abs=0.005)


def test_the_ratio_of_replicates_that_agree_lies_between_theirs_however_they_end():
    drifting = [(1, 1.02)] * 60 + [(1, 1.09)] * 40
    assert pooled([drifting, [(1, 1.035)] * 24], 0.01).value == pytest.approx(1.0275)


def test_heavy_noise_is_unsure_and_never_a_guess():
    assert Counter(ratio_on(1, 0.5, seed).speed for seed in range(20)) == {Speed.UNSURE: 20}


def scattered(factor):
    return [(1, factor * math.exp(0.0035 * step)) for step in range(-25, 26)]


def test_among_more_cases_a_change_needs_more_evidence():
    few, many = (pooled([scattered(1.05)], alpha) for alpha in (0.01, 0.0001))
    assert many.low < few.low < few.high < many.high
    assert (few.speed, many.speed) == (Speed.SLOWER, Speed.UNSURE)


def test_among_more_cases_no_change_needs_no_more_evidence():
    assert pooled([scattered(1)], 0.0001).speed is Speed.SAME


def test_too_few_pairs_say_nothing_so_a_slow_kernel_gets_more_than_its_time():
    assert estimate([(1, 2)] * 5, 0.01).speed is Speed.UNSURE
    assert ratio_on(9, 0.01, 0, seconds=10).speed is Speed.SLOWER
