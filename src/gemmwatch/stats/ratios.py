"""The ratio of two builds' times, from samples taken in pairs. Nothing here reads a clock."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from gemmwatch.stats.stopping import median_interval
from gemmwatch.words import Word

ALPHA = 0.01  # that an interval misses its ratio
_CHANGE = 0.03  # beyond the noise, and well short of 5%
_CLEAR = 0.01
_SAME = 0.04  # short of the 5% that must not go unnoticed
_NARROW = 0.015  # a narrower interval gains nothing against the luck of a process
_AGREED = 0.02  # the luck of a process is beyond this about once in fifty
_SETTLED_SECONDS = 0.05
_BUDGET_SECONDS = 0.1
_UNSURE_SECONDS = 0.5  # more samples cost less than new processes
_MOST_PAIRS = 400
_PAIRS_PER_ROUND = 4
_BEYOND_LUCK = 2.2  # in an unlucky process, two threads share one core

MOST_REPLICATES = 3
PairedSamples = list[tuple[float, float]]
"""Pairs of samples from the same two workers. Each new pair of workers gives a replicate."""
Sample = Callable[[bool], float]
"""Seconds per call. It is told whether a new round begins."""


class Speed(Word):
    SAME = "same"
    FASTER = "faster"
    SLOWER = "slower"
    UNSURE = "unsure"

    @property
    def moved(self) -> bool:
        return self in (Speed.FASTER, Speed.SLOWER)


@dataclass(frozen=True)
class Ratio:
    """B's time over A's."""

    value: float
    low: float
    high: float
    seconds: tuple[float, float]
    """The median time per call of A and of B."""

    def __str__(self) -> str:
        return f"{self.value:.3f}× ({self.low:.3f} to {self.high:.3f})"

    @property
    def speed(self) -> Speed:
        if self.value > 1 + _CHANGE and self.low > 1 + _CLEAR:
            return Speed.SLOWER
        if self.value < 1 / (1 + _CHANGE) and self.high < 1 / (1 + _CLEAR):
            return Speed.FASTER
        return Speed.SAME if self.low > 1 / (1 + _SAME) and self.high < 1 + _SAME else Speed.UNSURE


def estimate(pairs: Sequence[tuple[float, float]], alpha: float) -> Ratio:
    """The median of the pairs' ratios, which holds however many samples were disturbed.

    It assumes only that the two sides are disturbed alike, which the random order ensures.
    """
    ratios = [second / first for first, second in pairs]
    firsts, seconds = zip(*pairs, strict=True)
    return Ratio(median(ratios), *median_interval(ratios, alpha), (median(firsts), median(seconds)))


def interleave(
    first: Sample,
    second: Sample,
    clock: Callable[[], float],
    is_enough: Callable[[PairedSamples, float], bool],
) -> PairedSamples:
    """Sample both sides until `is_enough` accepts the pairs and the seconds spent on them.

    Going first is worth about 1%, so in each two rounds each side goes first once.
    """
    pairs: PairedSamples = []
    order, start = random.Random(0), clock()
    while len(pairs) < _MOST_PAIRS:
        for first_leads in order.sample((True, False), 2):
            if first_leads:
                pairs += _sample_round(first, second)
            else:
                pairs += [(a, b) for b, a in _sample_round(second, first)]
        if is_enough(pairs, clock() - start):
            break
    return pairs


def _sample_round(leader: Sample, follower: Sample) -> PairedSamples:
    """The sides alternate strictly, since one that went twice running would gain 10%.

    So the lead changes only with a new round, at the start of which both sides warm up.
    """
    return [(leader(place == 0), follower(place == 0)) for place in range(_PAIRS_PER_ROUND)]


def shows_ratio(alpha: float, pairs: PairedSamples, spent: float) -> bool:
    """Whether the interval is narrow, or the time for it is up."""
    if spent < _SETTLED_SECONDS or not estimate(pairs, alpha).low:  # too few to show a change
        return False
    ratio = estimate(pairs, ALPHA)
    budget = _UNSURE_SECONDS if ratio.speed is Speed.UNSURE else _BUDGET_SECONDS
    return spent >= budget or ratio.high < ratio.low * (1 + 2 * _NARROW)


def pooled(replicates: Sequence[PairedSamples], alpha: float) -> Ratio:
    """`alpha` is this case's share of the chance that a comparison calls any change falsely.

    So only an interval that shows a change is widened to it.
    """
    counted = _agreeing(replicates) or replicates
    ratio = _joined(counted, ALPHA)
    return _joined(counted, alpha) if ratio.speed.moved else ratio


def _joined(replicates: Sequence[PairedSamples], alpha: float) -> Ratio:
    """Each replicate has the same say in the ratio, and the interval holds the ratio of each."""
    ratio = estimate([pair for replicate in replicates for pair in replicate], alpha)
    values = [estimate(replicate, alpha).value for replicate in replicates]
    return Ratio(median(values), min(ratio.low, *values), max(ratio.high, *values), ratio.seconds)


def _agreeing(replicates: Sequence[PairedSamples]) -> list[PairedSamples]:
    """The replicates whose ratio is within 2% of another's."""
    values = [math.log(estimate(replicate, ALPHA).value) for replicate in replicates]
    return [
        replicate
        for replicate, value in zip(replicates, values, strict=True)
        if sum(abs(other - value) < _AGREED for other in values) > 1
    ]


def is_settled(replicates: Sequence[PairedSamples], alpha: float) -> bool:
    """One replicate can show that nothing changed, or that much did; else two must agree."""
    ratio = pooled(replicates, alpha)
    unmoved = abs(ratio.value - 1) < _AGREED  # if that is unsure, new processes would not help
    if (
        len(replicates) == MOST_REPLICATES
        or ratio.low > _BEYOND_LUCK
        or ratio.high < 1 / _BEYOND_LUCK
    ):
        return True
    if len(replicates) == 1:
        return unmoved
    if _agreeing(replicates):
        return unmoved or ratio.speed is not Speed.UNSURE
    return ratio.speed is Speed.SAME
