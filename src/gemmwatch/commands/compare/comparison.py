"""Set two live builds side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemmwatch import progress
from gemmwatch.ops.cases import Subject
from gemmwatch.records.infra import is_infra_failure
from gemmwatch.records.record import Platform, Record, Role, Scale, Status
from gemmwatch.records.severity import Direction, direction, is_broken, is_lost
from gemmwatch.runner.exclusion import exclusive
from gemmwatch.runner.lanes import check_on_each
from gemmwatch.runner.outcome import require_judged, require_patch_reached
from gemmwatch.runner.paired import time_paired
from gemmwatch.runner.session import Session
from gemmwatch.stats.ratios import ALPHA, Ratio, Speed
from gemmwatch.suite.jobs import Job, distinct
from gemmwatch.suite.loading import Suite
from gemmwatch.suite.workaround_results import errors_of

_ACCURACY_STEP = 1.5  # a new order of summation moves the error less; it is noisy on few elements


@dataclass(frozen=True)
class Pair:
    before: Record
    after: Record
    timed: bool
    """Whether speed was asked for. There is a ratio only if both sides are right."""
    ratio: Ratio | None = None

    @property
    def change(self) -> Direction | None:
        return direction(self.before, self.after)

    @property
    def speed(self) -> Speed:
        return self.ratio.speed if self.ratio else Speed.UNSURE

    @property
    def is_right(self) -> bool:
        return self.before.status is self.after.status is Status.OK

    def is_bad(self, only_new: bool, may_lack: bool = False) -> bool:
        """Whether B has lost the case, is slower at it, or fails it; perhaps only worse than A."""
        before, after = self.before, self.after
        if is_infra_failure(after) or (is_infra_failure(before) and (only_new or not after.failed)):
            return False
        fails = is_broken(before, after) if only_new else after.failed
        return fails or (is_lost(before, after) and not may_lack) or self.speed is Speed.SLOWER

    @property
    def errors(self) -> tuple[float, float] | None:
        return errors_of(self.before, self.after)

    @property
    def accuracy_moved(self) -> bool:
        errors = self.errors
        return errors is not None and max(errors) > _ACCURACY_STEP * min(errors)


@dataclass(frozen=True)
class Comparison:
    names: tuple[str, str]
    platform: Platform
    pairs: Sequence[Pair]
    first_platform: Platform | None = None
    """A's, if its backend or its package is not B's. What only A supports is then not lost."""

    def exit_code(self, only_new: bool) -> int:
        """Raises `CannotRun` in place of a 0 that would rest on too little."""
        records = [record for pair in self.pairs for record in (pair.after, pair.before)]
        require_patch_reached(records)
        if any(pair.is_bad(only_new, may_lack=bool(self.first_platform)) for pair in self.pairs):
            return 1
        require_judged(records)
        return 0


def compare(
    sessions: Sequence[Session], names: tuple[str, str], suite: Suite, given: Sequence[Subject]
) -> Comparison:
    """Without `given`, the benchmarks are timed and the sweeps checked. Nothing is recorded."""
    first, second = sessions
    a, b = first.platform, second.platform
    suite = second.suite_for_kernels(suite)
    scale = min(a.scale, b.scale, key=list(Scale).index)
    timed = suite.jobs(given) if given else suite.benchmarks(scale, Role.CHECKED)
    swept = [] if given else suite.default(scale)
    with exclusive():
        pairs = paired(first, second, distinct([*swept, *timed]), timed)
    alike = (a.backend, a.package) == (b.backend, b.package)
    return Comparison(names, b, pairs, None if alike else a)


def paired(first: Session, second: Session, jobs: list[Job], timed: list[Job]) -> list[Pair]:
    """Check all `jobs` on both sides, and time those of `timed` that both get right."""
    before, after = check_on_each((first, second), jobs)
    pairs = {}
    for job in jobs:
        a, b = before[job.key], after[job.key]
        pairs[job] = Pair(first.recheck(job, a, b), second.recheck(job, b, a), job in timed)

    right = [job for job in timed if pairs[job].is_right]
    if any(pair.before.failed or pair.after.failed for pair in pairs.values()):
        first.restart()  # or one side would be timed on a heap that the other has not had
        second.restart()
    with progress.track("timing", len(right)) as advance:
        found = time_paired(first, second, right, ALPHA / max(len(right), 1), advance)
    pairs |= {job: replace(pairs[job], ratio=ratio) for job, ratio in found.ratios.items()}
    for job, crash in found.crashes.items():
        pairs[job] = Pair(*crash.amend(pairs[job].before, pairs[job].after), timed=True)
    return list(pairs.values())
