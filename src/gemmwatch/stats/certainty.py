"""How many clean trials show that a fault which strikes only now and then is absent."""

import math
from collections.abc import Iterator
from itertools import count

ALPHA = 0.001  # that any build which a search calls right has the fault


def alphas() -> Iterator[float]:
    """Shares of `ALPHA` for claims whose number is not known in advance: they sum to it."""
    return (ALPHA / (claim * (claim + 1)) for claim in count(1))


def lowest_rate(failures: int, trials: int, alpha: float) -> float:
    """The Clopper-Pearson lower bound: the rate at which this many failures has chance `alpha`."""

    def chance(rate: float) -> float:
        return 1 - sum(
            math.comb(trials, seen) * rate**seen * (1 - rate) ** (trials - seen)
            for seen in range(failures)
        )

    if failures == trials:
        return float(alpha ** (1 / trials))
    low, high = 0.0, 1.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if chance(middle) < alpha else (low, middle)
    return low


def clean_trials(failures: int, trials: int, alpha: float) -> int:
    """Half of `alpha` is that the rate is lower than we think, and half that all trials miss."""
    rate = lowest_rate(failures, trials, alpha / 2)
    return math.ceil(math.log(alpha / 2) / math.log1p(-rate))
