"""How far rounding moves logits. docs/drift.md derives the limits from right runs.

No limit depends on how much the two recordings differ, so a fault cannot widen its own.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gemmwatch.commands.drift.alignment import NAMELESS, AlignedScores, forks
from gemmwatch.commands.drift.recording import NOBODY, Engine
from gemmwatch.oracle.formats import Array, Dtype
from gemmwatch.words import Word

# In fp32, long sums, exp and rotary angles outweigh the rounding of a result.
_FP32_UNIT = 2.0**-16
_TF32_UNIT = 2.0**-10  # 11 bits, truncated
_WINDOW = 256  # so that a long right stretch does not dilute a wrong one
_FEW = 16  # below this many positions, a median is no safer than one of them
_SMALL_LOGITS = 48  # beyond this size, their own rounding outweighs that of the layers


class Measure(Word):
    FORK = "fork"
    """At a fork, the two sides' leads of their own choice over the other's, added up."""
    MEAN = "mean"
    """Over a window of positions, the largest change in the gap between two candidates."""
    PEAK = "peak"
    """That change at one position."""
    LEVEL = "level"
    """How far the best logit moved, which shows a shift of them all.

    The median, as in right bf16 runs of GPT-2 they all move by up to 40 at a few positions.
    """


# In units. The mean is about twice the most that right runs of dense models gave, and the others
# about three times or more, as they have longer tails.
_LIMITS = {Measure.FORK: 384, Measure.MEAN: 160, Measure.PEAK: 1024, Measure.LEVEL: 1024}


@dataclass(frozen=True)
class Reading:
    measure: Measure
    value: float
    limit: float
    row: int
    """Among the shared positions, the one that comes nearest its limit or goes furthest past."""

    @property
    def beyond(self) -> bool:
        return self.value > self.limit


def unit(engine: Engine) -> float:
    """The relative error of one step. A server is taken to be as coarse as any."""
    dtype = engine.dtype or Dtype.BF16
    if dtype is not Dtype.FP32:
        return dtype.info.unit
    return _TF32_UNIT if engine.tf32 or engine.served else _FP32_UNIT


def growth(side: AlignedScores, engine: Engine) -> Array:
    """At each position, the factor by which this side's logits are too large to count as small."""
    sizes = _hidden_sizes(side, engine) if engine.served else np.abs(side.scores[:, 0])
    factors: Array = np.maximum(sizes / _SMALL_LOGITS, 1)
    return factors


def _hidden_sizes(side: AlignedScores, engine: Engine) -> Array:
    """Log-probabilities hide the size of logits, but their gaps are multiples of its spacing."""
    gaps = np.where(side.keys == NOBODY, 0, side.scores[:, :1] - side.scores)
    telling = gaps.any(axis=1)
    sizes = np.zeros(len(gaps))
    for binade in 2.0 ** np.arange(6, 11):
        steps = gaps / (2 * binade * (engine.dtype or Dtype.BF16).info.unit)
        sizes[telling & (np.abs(steps - steps.round()) < 1 / 64).all(axis=1)] = 1.5 * binade
    return np.where(telling, sizes, sizes.max(initial=0))


def _surplus(side: AlignedScores, other: AlignedScores) -> Array:
    """For each candidate, the least by which its score exceeds its score on the other side.

    One that the other side does not list is at most as good as the last there, or as one there
    whose name is unknown.
    """
    matches = side.keys[:, :, None] == other.keys[:, None, :]
    listed = np.where(matches, other.scores[:, None, :], -np.inf).max(axis=2)
    last = np.where(other.keys == NOBODY, np.inf, other.scores).min(axis=1)
    nameless = np.where(other.keys == NAMELESS, other.scores, -np.inf).max(axis=1)
    theirs = np.where(matches.any(axis=2), listed, np.maximum(last, nameless)[:, None])
    with np.errstate(invalid="ignore"):
        return np.where(side.keys >= 0, side.scores - theirs, -np.inf)


def read(a: AlignedScores, b: AlignedScores, units: Array, logits: bool) -> list[Reading]:
    """`units` has one for each position. With `logits`, neither side has log-probabilities."""
    over, under = _surplus(a, b), _surplus(b, a)
    shifts = np.maximum(over.max(axis=1) + under.max(axis=1), 0)
    forked = forks(a, b)

    width = min(len(units), _WINDOW)
    means, mean_units = (sliding_window_view(each, width).mean(axis=1) for each in (shifts, units))
    luck = 1 + 2 / math.sqrt(width)  # a few positions may all be noisy ones
    readings = [_worst(Measure.MEAN, means, luck * mean_units), _worst(Measure.PEAK, shifts, units)]
    if len(forked):
        leads = np.full(len(units), -np.inf)
        leads[forked] = over[forked, 0] + under[forked, 0]
        readings.insert(0, _worst(Measure.FORK, leads, units))
    if logits and len(units) >= _FEW:
        moved = np.median(np.abs(a.scores[:, 0] - b.scores[:, 0]), keepdims=True)
        readings.append(_worst(Measure.LEVEL, moved, np.median(units, keepdims=True)))
    return readings


def _worst(measure: Measure, values: Array, units: Array) -> Reading:
    row = int((values / units).argmax())
    return Reading(measure, float(values[row]), float(_LIMITS[measure] * units[row]), row)
