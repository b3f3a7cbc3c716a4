"""Where times changed. asv's step detection proposes the steps; this keeps those beyond noise."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import fmean, median

from asv.step_detect import detect_steps

from gemmwatch.history.changes import Change, Move, confounders, gather
from gemmwatch.history.finding_keys import FindingKey
from gemmwatch.history.series import Snapshot
from gemmwatch.records.record import Record, Timing
from gemmwatch.records.severity import Direction
from gemmwatch.words import duration

THRESHOLD = 1.1
"""Builds are timed on different days and not side by side, so less than this means little."""
HELD = 3
"""The builds on each side of a step that make it sure. One or two may have met a busy machine."""
_UNHELD_THRESHOLD = 1.25
_NOISES = 3  # by how many times the two sides' scatter their levels must differ
_BUSY = 12  # a shared core doubles the time (a step of 0.7) and widens the interval by 6% or more


@dataclass(frozen=True, slots=True)
class Timed:
    snapshot: Snapshot
    record: Record
    timing: Timing


Fit = Callable[[Sequence[Timed]], list[int]]
"""For one case under one configuration, the indexes at which asv starts a new level."""


def detect(points: Sequence[Timed]) -> list[int]:
    """The times are not weighted, as a run's interval says little about the next day's time."""
    times = [point.timing.median for point in points]
    if max(times) < THRESHOLD * min(times):
        return []
    return [left for left, *_ in detect_steps(times)[1:]]


def timed_points(snapshots: Sequence[Snapshot]) -> dict[str, list[Timed]]:
    """The times of the stock kernels' right results, by case id."""
    found = defaultdict(list)
    for snapshot in snapshots:
        for record in snapshot.records.values():
            if record.timing and not record.workaround and not record.failed:
                found[record.id].append(Timed(snapshot, record, record.timing))
    return found


def speed_changes(snapshots: Sequence[Snapshot], fit: Fit = detect) -> list[Change]:
    found = [
        pair
        for points in timed_points(snapshots).values()
        for _, comparable in groupby(points, _kind)
        for pair in _of_points(list(comparable), fit)
    ]
    return gather(sorted(found, key=lambda pair: -abs(math.log(pair[1].ratio))))


def _kind(point: Timed) -> tuple[str, bool]:
    """Times are compared only under one configuration, and never emulated against native."""
    return point.snapshot.origin((point.record.id, "")).setup.label, point.record.emulated


def _of_points(points: list[Timed], fit: Fit) -> Iterator[tuple[Change, Move]]:
    starts = fit(points)
    levels = _joined([points[a:b] for a, b in pairwise([0, *starts, len(points)])])
    last = len(levels) - 1
    lasting = [each for at, each in enumerate(levels) if len(each) >= HELD or at in (0, last)]
    for earlier, later in pairwise(_joined(lasting)):
        was, now, record = _time(earlier), _time(later), later[0].record
        before, after = earlier[-1].snapshot, later[0].snapshot
        change = Change(
            Direction.SLOWER if now > was else Direction.FASTER,
            FindingKey(record.op, "", ""),
            before,
            after,
            confounders(record.id, before, after),
            sure=min(len(earlier), len(later)) >= HELD and not _disturbed(earlier, later),
        )
        if change.sure or max(now / was, was / now) >= _UNHELD_THRESHOLD:
            yield change, Move(record.id, duration(was), duration(now), now / was)


def is_noisy(points: list[Timed]) -> bool:
    """Whether it moves from one build to the next by as much as a step would."""
    moves = [abs(math.log(b.timing.median / a.timing.median)) for a, b in pairwise(points)]
    return median(moves) > math.log(THRESHOLD)


def _joined(levels: list[list[Timed]]) -> list[list[Timed]]:
    """Joins neighbouring levels that cannot be told apart."""
    kept = levels[:1]
    for level in levels[1:]:
        while kept and not _differ(kept[-1], level):
            level = kept.pop() + level
        kept.append(level)
    return kept


def _differ(first: list[Timed], second: list[Timed]) -> bool:
    step = abs(math.log(_time(second) / _time(first)))
    return step >= max(math.log(THRESHOLD), _NOISES * math.hypot(_scatter(first), _scatter(second)))


def _disturbed(first: list[Timed], second: list[Timed]) -> bool:
    """Whether the slower side's intervals are so much wider that a busy machine explains it."""
    fast, slow = sorted((first, second), key=_time)
    return math.log(_time(slow) / _time(fast)) < _BUSY * (_width(slow) - _width(fast))


def _width(level: list[Timed]) -> float:
    return median((point.timing.high - point.timing.low) / point.timing.median for point in level)


def _time(level: list[Timed]) -> float:
    return median(point.timing.median for point in level)


def _scatter(level: list[Timed]) -> float:
    """The relative scatter between its builds or within them, whichever is greater."""
    middle = _time(level)
    between = fmean(abs(math.log(point.timing.median / middle)) for point in level)
    return max(between, _width(level) / 2)
