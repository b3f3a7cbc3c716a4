"""When to stop timing, and what the samples say. No clock is read here."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, takewhile

PRECISION = 0.01  # the relative half-width of the interval that is good enough
FEWEST_SAMPLES = 6  # below this, not even the whole range is a 95% interval
_SETTLED_SAMPLES = 20
_MOST_SAMPLES = 200
# A machine's speed can shift by a quarter for a second. A few samples spread over longer
# than that say more than many taken within it.
_SPREAD_SAMPLES = 10
_SPREAD_SECONDS = 1.3


@dataclass(frozen=True)
class TimingConfig:
    """In seconds."""

    warm: float
    sample: float
    """Far above the cost of synchronising, and long enough to even out the waking of threads."""
    settled: float
    """The least in all: a shorter window can fall wholly inside one disturbance."""
    budget: float


def median_interval(samples: Sequence[float], alpha: float = 0.05) -> tuple[float, float]:
    """The order statistics that miss the median with a chance of at most `alpha`.

    The number of samples below the median is binomial, whatever their distribution. With too few
    samples for `alpha`, the interval is that of all positive numbers.
    """
    ordered, rank = sorted(samples), _rank(len(samples), alpha)
    return (ordered[rank - 1], ordered[-rank]) if rank else (0, math.inf)


@cache
def _rank(count: int, alpha: float) -> int:
    tails = accumulate(math.comb(count, below) / 2**count for below in range(count))
    return sum(1 for _ in takewhile(lambda tail: 2 * tail <= alpha, tails))


def is_enough(samples: Sequence[float], spent: float, spanned: float, config: TimingConfig) -> bool:
    """The seconds `spanned` by the samples include those `spent` on them, and other cases."""
    if len(samples) < FEWEST_SAMPLES:
        return False
    if spent >= config.budget or len(samples) >= _MOST_SAMPLES:
        return True
    if len(samples) >= _SPREAD_SAMPLES and spanned >= _SPREAD_SECONDS:
        return True
    if len(samples) < _SETTLED_SAMPLES or spent < config.settled:
        return False
    low, high = median_interval(samples)
    return high - low <= 2 * PRECISION * statistics.median(samples)
