import numpy as np
import pytest

from gemmwatch.stats.stopping import TimingConfig, is_enough, median_interval

PACE = TimingConfig(warm=0.02, sample=0.004, settled=0.1, budget=0.5)


@pytest.mark.parametrize(
    ("count", "ranks"), [(6, (1, 6)), (10, (2, 9)), (20, (6, 15)), (100, (40, 61))]
)
def test_the_interval_has_the_ranks_of_the_sign_test(count, ranks):
    assert median_interval(range(count, 0, -1)) == ranks


def test_the_interval_covers_the_median_of_skewed_samples():
    trials = np.random.default_rng(0).lognormal(size=(2000, 15))
    covered = [low <= 1 <= high for low, high in map(median_interval, trials)]
    assert np.mean(covered) >= 0.95


def test_steady_samples_stop_early_and_noisy_ones_use_the_budget():
    steady, noisy = [1.0, 1.001] * 10, [1.0, 1.5] * 10
    assert is_enough(steady, 0.2, 0.2, PACE)
    assert not is_enough(steady, 0.08, 0.08, PACE)
    assert not is_enough(noisy, 0.2, 0.2, PACE)
    assert is_enough(noisy, PACE.budget, PACE.budget, PACE)


def test_fewer_samples_will_do_if_they_are_spread_over_seconds():
    assert is_enough([1.0, 1.5] * 6, 0.03, 2, PACE)
    assert not is_enough([1.0] * 12, 0.03, 0.5, PACE)
    assert not is_enough([1.0] * 9, 0.03, 60, PACE)


def test_a_slow_kernel_still_gets_an_interval():
    assert not is_enough([9.0] * 5, 45, 45, PACE)
    assert is_enough([9.0] * 6, 54, 54, PACE)
