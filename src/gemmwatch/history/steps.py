"""Where times changed.

A retest that `run` has recorded decides. For builds that have none, asv's step detection proposes
the steps, and this keeps those beyond noise.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from statistics import fmean, median

from asv.step_detect import detect_steps

from gemmwatch.history.changes import Change, Move, gather
from gemmwatch.history.finding_keys import FindingKey
from gemmwatch.history.series import Snapshot, differences
from gemmwatch.journal.storage import Run
from gemmwatch.records.record import Record, Retest, Timing
from gemmwatch.records.severity import Direction
from gemmwatch.stats.ratios import Speed
from gemmwatch.words import duration

THRESHOLD = 1.1
"""Builds are timed on different days and not side by side, so less than this means little."""
HELD = 3
"""The builds on each side of a step that make it sure. One or two may have met a busy machine."""
UNHELD_THRESHOLD = 1.25
_NOISES = 3  # by how many times the two sides' scatter their levels must differ
_BUSY = 12  # a shared core doubles the time (a step of 0.7) and widens the interval by 6% or more


@dataclass(frozen=True, slots=True)
class Timed:
    snapshot: Snapshot
    record: Record
    timing: Timing

    @property
    def run(self) -> Run:
        return self.snapshot.origin((self.record.id, ""))

    @property
    def confirmed(self) -> Retest | None:
        return next((each for each in self.record.retests if each.speed.moved), None)

    def retest_with(self, earlier: "Timed") -> Retest | None:
        return next((r for r in self.record.retests if r.build == earlier.snapshot.build), None)

    def confounders(self, earlier: "Timed") -> tuple[str, ...]:
        """What else differed when the two were timed. The judge has no bearing on a time."""
        before, after = earlier.run, self.run
        if before.timing_label == after.timing_label:
            after = replace(after, setup=before.setup)
        return differences(before, after)


Fit = Callable[[Sequence[Timed]], list[int]]
"""For one case under one configuration, the indexes at which asv starts a new level."""


def detect(points: Sequence[Timed]) -> list[int]:
    """The times are not weighted, as a run's interval says little about the next day's time."""
    times = [point.timing.median for point in points]
    if max(times) < THRESHOLD * min(times):
        return []
    return [left for left, *_ in detect_steps(times)[1:]]


def all_points(snapshots: Sequence[Snapshot]) -> defaultdict[str, list[Timed]]:
    """The times of the stock kernels' right results, by case id."""
    found = defaultdict(list)
    for snapshot in snapshots:
        for record in snapshot.records.values():
            if record.timing and not record.workaround and not record.failed:
                found[record.id].append(Timed(snapshot, record, record.timing))
    return found


def timed_points(snapshots: Sequence[Snapshot]) -> defaultdict[str, list[Timed]]:
    """Those that make a trend: all but the disturbed ones."""
    found = ((id, _undisturbed(points)) for id, points in all_points(snapshots).items())
    return defaultdict(list, {id: points for id, points in found if points})


def speed_changes(
    snapshots: Sequence[Snapshot], fit: Fit = detect, earlier: Sequence[Snapshot] = ()
) -> list[Change]:
    """`earlier` holds builds before the `snapshots`, at which a confirmed drift may have begun."""
    builds = {snapshot.build: snapshot for snapshot in (*earlier, *snapshots)}
    found: list[tuple[Change, Move]] = []
    for points in all_points(snapshots).values():
        spans = [
            _Span(builds[retest.build], point, retest)
            for point in points
            for retest in point.record.retests
            if retest.build in builds and retest.speed is not Speed.UNSURE
        ]
        moved = [span for span in spans if span.retest.speed.moved]
        found += (span.change() for span in moved if not any(map(span.holds, moved)))
        for _, comparable in groupby(_undisturbed(points), _kind):
            proposed = _of_points(list(comparable), fit)
            found += (pair for pair in proposed if not any(s.decides(pair[0]) for s in spans))
    return gather(sorted(found, key=lambda pair: -abs(math.log(pair[1].ratio))))


@dataclass(frozen=True)
class _Span:
    """The builds from one side of a retest to the other."""

    before: Snapshot
    after: Timed
    retest: Retest

    def change(self) -> tuple[Change, Move]:
        """The two times keep the paired ratio, and rest on a side that was not disturbed."""
        record, ratio, now = self.after.record, self.retest.ratio.value, self.after.timing.median
        if self.after.timing.disturbed and (old := self.before.stock(record.id)) and old.timing:
            now = min(now, old.timing.median * ratio)
        direction, finding = Direction(self.retest.speed), FindingKey(record.op, "", "")
        change = Change(direction, finding, self.before, self.after.snapshot, ())
        return change, Move(record.id, duration(now / ratio), duration(now), ratio)

    def holds(self, other: "_Span") -> bool:
        """Whether a build that was filled in later has narrowed the same change down."""
        inside = self.before.place <= other.before.place
        inside &= other.after.snapshot.place < self.after.snapshot.place
        return inside and other.retest.speed is self.retest.speed

    def decides(self, step: Change) -> bool:
        """A fit may put a step one build off, and that is still the step that was confirmed."""
        margin = int(self.retest.speed.value == step.direction.value)
        first, last = self.before.place - margin, self.after.snapshot.place + margin
        return first < step.after.place and step.before.place < last


def _undisturbed(points: list[Timed]) -> list[Timed]:
    return [point for point in points if not point.timing.disturbed]


def _kind(point: Timed) -> tuple[str, bool]:
    """Times are compared only if they were taken alike, and never emulated against native."""
    return point.run.timing_label, point.record.emulated


def _of_points(points: list[Timed], fit: Fit) -> Iterator[tuple[Change, Move]]:
    starts = fit(points)
    levels = _joined([points[a:b] for a, b in pairwise([0, *starts, len(points)])])
    last = len(levels) - 1
    lasting = [each for at, each in enumerate(levels) if len(each) >= HELD or at in (0, last)]
    for earlier, later in pairwise(_joined(lasting)):
        was, now, record = _time(earlier), _time(later), later[0].record
        change = Change(
            Direction.SLOWER if now > was else Direction.FASTER,
            FindingKey(record.op, "", ""),
            earlier[-1].snapshot,
            later[0].snapshot,
            later[0].confounders(earlier[-1]),
            sure=min(len(earlier), len(later)) >= HELD and not _looks_busy(earlier, later),
        )
        if change.sure or max(now / was, was / now) >= UNHELD_THRESHOLD:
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


def _looks_busy(first: list[Timed], second: list[Timed]) -> bool:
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
