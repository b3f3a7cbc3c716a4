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
_PAIRS_PER_TURN = 4
_BEYOND_LUCK = 2.2  # in an unlucky process, two threads share one core

SITTINGS = 3
PairedSamples = list[tuple[float, float]]
"""Pairs of samples, all from the same two processes."""
Sample = Callable[[bool], float]
"""Seconds per call. It is told whether a new turn begins."""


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
    alpha: float,
    answered: Callable[[PairedSamples], bool] = lambda pairs: False,
) -> PairedSamples:
    """Sample both sides, until the ratio is known, the question is `answered` or time is up.

    Leading is worth about 1%, so in each two turns each side does so once.
    """
    pairs: PairedSamples = []
    order, start = random.Random(0), clock()
    while len(pairs) < _MOST_PAIRS:
        for first_leads in order.sample((True, False), 2):
            if first_leads:
                pairs += _turn(first, second)
            else:
                pairs += [(a, b) for b, a in _turn(second, first)]
        spent = clock() - start
        if answered(pairs) or _is_enough(pairs, alpha, spent):
            break
    return pairs


def _turn(leader: Sample, follower: Sample) -> PairedSamples:
    """Strictly alternating, as a side that went twice running would gain 10% from warm caches.

    So the lead changes only with a new turn, at which both sides warm up.
    """
    return [(leader(place == 0), follower(place == 0)) for place in range(_PAIRS_PER_TURN)]


def _is_enough(pairs: PairedSamples, alpha: float, spent: float) -> bool:
    if spent < _SETTLED_SECONDS or not estimate(pairs, alpha).low:  # too few to show a change
        return False
    ratio = estimate(pairs, ALPHA)
    budget = _UNSURE_SECONDS if ratio.speed is Speed.UNSURE else _BUDGET_SECONDS
    return spent >= budget or ratio.high < ratio.low * (1 + 2 * _NARROW)


def pooled(sittings: Sequence[PairedSamples], alpha: float) -> Ratio:
    """`alpha` is this case's share of the chance that a comparison calls any change falsely.

    So only an interval that shows a change is widened to it.
    """
    counted = _agreeing(sittings) or sittings
    ratio = _joined(counted, ALPHA)
    return _joined(counted, alpha) if ratio.speed.moved else ratio


def _joined(sittings: Sequence[PairedSamples], alpha: float) -> Ratio:
    """Each sitting has the same say in the ratio, and the interval holds the ratio of each."""
    ratio = estimate([pair for sitting in sittings for pair in sitting], alpha)
    values = [estimate(sitting, alpha).value for sitting in sittings]
    return Ratio(median(values), min(ratio.low, *values), max(ratio.high, *values), ratio.seconds)


def _agreeing(sittings: Sequence[PairedSamples]) -> list[PairedSamples]:
    """Those that another one bears out."""
    values = [math.log(estimate(sitting, ALPHA).value) for sitting in sittings]
    return [
        sitting
        for sitting, value in zip(sittings, values, strict=True)
        if sum(abs(other - value) < _AGREED for other in values) > 1
    ]


def is_settled(sittings: Sequence[PairedSamples], alpha: float) -> bool:
    """One sitting can show that nothing changed, or that much did; else two must agree."""
    ratio = pooled(sittings, alpha)
    unmoved = abs(ratio.value - 1) < _AGREED  # if that is unsure, new processes would not help
    if len(sittings) == SITTINGS or ratio.low > _BEYOND_LUCK or ratio.high < 1 / _BEYOND_LUCK:
        return True
    if len(sittings) == 1:
        return unmoved
    if _agreeing(sittings):
        return unmoved or ratio.speed is not Speed.UNSURE
    return ratio.speed is Speed.SAME
