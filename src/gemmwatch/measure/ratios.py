"""The ratio of two builds' times, from samples taken in pairs. Nothing here reads a clock."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from gemmwatch.words import Word
from gemmwatch.worker.sampling import median_interval

DOUBT = 0.01  # that any interval of a whole comparison misses its ratio
_CHANGE = 0.03  # beyond the noise, and well short of 5%
_CLEAR = 0.01
_SAME = 0.04  # short of the 5% that must not go unnoticed
_NARROW = 0.015  # a narrower interval gains nothing against the luck of a process
_AGREED = 0.015
_SETTLED_SECONDS = 0.05
_BUDGET_SECONDS = 0.1
_UNSURE_SECONDS = 0.5  # more samples cost less than new processes
_MOST_PAIRS = 400
_BLOCKS_PER_LOOK = 2
_BEYOND_LUCK = 2.2  # in an unlucky process, two threads share one core

SITTINGS = 3
Sitting = list[tuple[float, float]]
"""Pairs of samples, all from the same two processes."""


class Speed(Word):
    SAME = "same"
    FASTER = "faster"
    SLOWER = "slower"
    UNSURE = "unsure"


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


def estimate(pairs: Sequence[tuple[float, float]], doubt: float) -> Ratio:
    """The median of the pairs' ratios, which holds however many samples were disturbed.

    It assumes only that the two sides are disturbed alike, which the random order ensures.
    """
    ratios = [second / first for first, second in pairs]
    firsts, seconds = zip(*pairs, strict=True)
    return Ratio(median(ratios), *median_interval(ratios, doubt), (median(firsts), median(seconds)))


def interleave(
    first: Callable[[], float],
    second: Callable[[], float],
    clock: Callable[[], float],
    doubt: float,
    answered: Callable[[Sitting], bool] = lambda pairs: False,
) -> Sitting:
    """Sample both sides, until the ratio is known, the question is `answered` or time is up.

    Going first can be worth a few per cent, so in each two pairs each side does so once.
    """
    pairs: Sitting = []
    order, start = random.Random(0), clock()
    while len(pairs) < _MOST_PAIRS:
        for leads in (lead for _ in range(_BLOCKS_PER_LOOK) for lead in order.sample((0, 1), 2)):
            if leads:
                pairs.append((first(), second()))
            else:
                later = second()
                pairs.append((first(), later))
        spent = clock() - start
        if answered(pairs) or (
            spent >= _SETTLED_SECONDS and _is_enough(estimate(pairs, doubt), spent)
        ):
            break
    return pairs


def _is_enough(ratio: Ratio, spent: float) -> bool:
    if not ratio.low:  # too few pairs for an interval
        return False
    budget = _UNSURE_SECONDS if ratio.speed is Speed.UNSURE else _BUDGET_SECONDS
    return spent >= budget or ratio.high < ratio.low * (1 + 2 * _NARROW)


def pooled(sittings: Sequence[Sitting], doubt: float) -> Ratio:
    """Of the sittings that agree, or of all if none do.

    Each has the same say in the ratio, and the interval holds the ratio of each.
    """
    sittings = _agreeing(sittings) or sittings
    fewest = min(map(len, sittings))
    ratio = estimate([pair for sitting in sittings for pair in sitting[-fewest:]], doubt)
    values = [estimate(sitting, doubt).value for sitting in sittings]
    return replace(ratio, low=min(ratio.low, *values), high=max(ratio.high, *values))


def _agreeing(sittings: Sequence[Sitting]) -> list[Sitting]:
    """Those that another one bears out."""
    values = [math.log(estimate(sitting, DOUBT).value) for sitting in sittings]
    return [
        sitting
        for sitting, value in zip(sittings, values, strict=True)
        if sum(abs(other - value) < _AGREED for other in values) > 1
    ]


def is_settled(sittings: Sequence[Sitting], doubt: float) -> bool:
    """One sitting can show that nothing changed, or that much did; else two must agree."""
    ratio = pooled(sittings, doubt)
    unmoved = abs(ratio.value - 1) < _AGREED  # if that is unsure, new processes would not help
    if len(sittings) == SITTINGS or ratio.low > _BEYOND_LUCK or ratio.high < 1 / _BEYOND_LUCK:
        return True
    if len(sittings) == 1:
        return unmoved
    if _agreeing(sittings):
        return unmoved or ratio.speed is not Speed.UNSURE
    return ratio.speed is Speed.SAME
