import math
from itertools import islice

import pytest

from gemmwatch.stats.certainty import ALPHA, alphas, clean_trials, lowest_rate


@pytest.mark.parametrize(
    ("failures", "trials", "bound"), [(5, 10, 0.1871), (1, 20, 0.001265), (10, 10, 0.6915)]
)
def test_the_bound_is_that_of_the_tables(failures, trials, bound):
    assert lowest_rate(failures, trials, 0.025) == pytest.approx(bound, rel=1e-3)


@pytest.mark.parametrize("rate", [0.02, 0.1, 0.5, 0.9])
def test_a_faulty_build_passes_all_its_trials_less_often_than_the_doubt(rate):
    trials = 30
    missed = sum(
        math.comb(trials, seen)
        * rate**seen
        * (1 - rate) ** (trials - seen + clean_trials(seen, trials, ALPHA))
        for seen in range(1, trials + 1)
    )
    assert missed < ALPHA


def test_any_number_of_claims_share_one_doubt():
    assert 0.999 * ALPHA < sum(islice(alphas(), 5000)) < ALPHA
