"""Which earlier builds a new time should be set against, and what the history alone says of it.

A case's *level* is its times since its last confirmed change.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

from gemmwatch.history.steps import HELD, THRESHOLD, UNHELD_THRESHOLD, Timed
from gemmwatch.records.record import Retest, TimeRatio
from gemmwatch.stats.ratios import Ratio, Speed

LOOKED_BACK = 60
"""Builds. PyTorch's index lists as many nightlies, so the oldest can still be installed."""

_SUSPECT = 1.04  # far enough under 10% that such a slowdown does not hide in a night's noise
_SUSPECT_GAIN = 1.08  # a gain can wait for the history to show it
_LEAST_CHANGE = 1.05  # two installs of one build can differ by 2%; less adds up as drift
_SUSPECT_DRIFT = 1.08  # far enough beyond the least change that a retest is seldom in vain
_ALIKE = 1.05  # in the reference kernel's time; more could hide half of such a slowdown
_RECENT = 5  # times, which span a working week
_LATEST = 2  # times that must both show a drift
_NOISES = 3  # by how many times their scatter the old times must be left behind


@dataclass(frozen=True)
class Level:
    points: Sequence[Timed]
    """Oldest first, with the disturbed ones, and ending in the new time."""

    @classmethod
    def of(cls, points: Sequence[Timed]) -> "Level":
        """From all the comparable times of a case."""
        moved = (at for at, point in enumerate(points[:-1]) if point.confirmed)
        return cls(points[max(moved, default=0) :])

    @property
    def new(self) -> Timed:
        return self.points[-1]

    def step_suspect(self) -> Timed | None:
        """The previous build, if the new time differs from the recent ones or there are none."""
        if len(self.points) < 2 or self.new.retest_with(self.points[-2]):
            return None
        # A time from a slower state of the machine would hide a slowdown, and a stray one is
        # always too long. So only times from as quick a state count, by their lower quartile.
        slowest = _ALIKE * self.new.timing.reference or math.inf
        recent = sorted(
            _clean([p for p in self.points[:-1] if p.timing.reference < slowest])[-_RECENT:]
        )
        ratio = self.new.timing.median / recent[len(recent) // 4] if recent else math.inf
        return None if 1 / _SUSPECT_GAIN < ratio < _SUSPECT else self.points[-2]

    def drift_suspect(self) -> Timed | None:
        """The level's first build, if steps that were each too small may have added up."""
        first = self.points[0]
        if len(self.points) < 3 or self.new.confirmed or self.new.retest_with(first):
            return None
        # A retest with the first build says how much of the drift up to then was the machine's.
        start, drift, base = 0, 1.0, min(_clean(self.points)[:HELD], default=math.inf)
        for at, point in enumerate(self.points):
            if (found := point.retest_with(first)) and found.live and found.speed is Speed.SAME:
                start, drift = at, found.ratio.value
                if times := _clean(self.points[: at + 1])[-_LATEST:]:
                    base = min(times) / drift
        steps = (b.retest_with(a) for a, b in pairwise(self.points[start:]))
        paired = drift * math.prod(step.ratio.value for step in steps if step and step.live)
        latest = [] if self.new.timing.disturbed else _clean(self.points)[-_LATEST:]
        recorded = min(latest, default=0) / base
        return first if max(paired, recorded) >= _SUSPECT_DRIFT else None

    def by_history(self, earlier: Timed, fresh: Sequence[float]) -> Retest | None:
        """For a build that cannot run. `fresh` holds undisturbed times from new processes.

        Every new time must differ from every old one, and by far more than a live retest needs.
        None if there are too few times to say anything, so that the next run tries again.
        """
        before = _clean(self.points[:-1])
        old = before[-_RECENT:] if earlier is self.points[-2] else before[:HELD]
        new = [*_clean([self.new]), *fresh]
        if not (old and len(new) > 1):
            return None
        scale = self._machine_shift(earlier)
        ratios = [seconds / scale / median(old) for seconds in new]
        low, high = min(new) / scale / max(old), max(new) / scale / min(old)
        scatter = fmean(abs(math.log(seconds / median(old))) for seconds in old)
        least = max(
            THRESHOLD if len(old) >= HELD else UNHELD_THRESHOLD, math.exp(_NOISES * scatter)
        )
        speed = Speed.UNSURE
        if min(ratios) < _SUSPECT and max(ratios) > 1 / _SUSPECT_GAIN:
            speed = Speed.SAME
        elif not self.new.confounders(earlier):
            if min(ratios) >= least and low > 1:
                speed = Speed.SLOWER
            elif max(ratios) <= 1 / least and high < 1:
                speed = Speed.FASTER
        return Retest(earlier.snapshot.build, TimeRatio.of(median(ratios), low, high), speed, False)

    def _machine_shift(self, earlier: Timed) -> float:
        """The rise in recorded times since `earlier` that live retests have refuted."""
        since = self.points[[point.snapshot for point in self.points].index(earlier.snapshot) :]
        return math.prod(
            max(b.timing.median / a.timing.median / step.ratio.value, 1)
            for a, b in pairwise(since)
            if (step := b.retest_with(a)) and step.live
        )


def by_pairing(earlier: Timed, ratio: Ratio) -> Retest:
    speed = Speed.UNSURE
    if ratio.speed.moved and max(ratio.value, 1 / ratio.value) >= _LEAST_CHANGE:
        speed = ratio.speed
    elif ratio.low > 1 / THRESHOLD and ratio.high < THRESHOLD:
        speed = Speed.SAME
    return Retest(earlier.snapshot.build, TimeRatio.of(ratio.value, ratio.low, ratio.high), speed)


def _clean(points: Sequence[Timed]) -> list[float]:
    return [point.timing.median for point in points if not point.timing.disturbed]
