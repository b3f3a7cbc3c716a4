"""Time cases on two live builds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gemmwatch.devices.cores import quiet_core
from gemmwatch.records.record import Record
from gemmwatch.runner.session import Session, unpaused_clock
from gemmwatch.runner.worker import WorkerDied
from gemmwatch.stats.ratios import SITTINGS, PairedSamples, Ratio, interleave, is_settled, pooled
from gemmwatch.suite.jobs import Job


@dataclass(frozen=True)
class Crash:
    """Timing makes far more calls than a check, so it may be the first to meet a rare fault."""

    of_second: bool
    lost: WorkerDied

    def amend(self, first: Record, second: Record) -> tuple[Record, Record]:
        """The two sides' records of the case, with the crash in that of its side."""
        if self.of_second:
            return first, self.lost.amend(second)
        return self.lost.amend(first), second


@dataclass(frozen=True)
class PairedTimes:
    """A case that a library declines to time is in neither."""

    ratios: dict[Job, Ratio]
    crashes: dict[Job, Crash]


def time_paired(
    first: Session,
    second: Session,
    jobs: Sequence[Job],
    alpha: float,
    advance: Callable[[str], None] = lambda id: None,
    counterpart: Callable[[Job], Job] = lambda job: job,
) -> PairedTimes:
    """`alpha` is that of each change. The second session takes the job's `counterpart`.

    Luck can make one process slower at a case for as long as it lives, so whatever is not settled
    is timed again in new ones.
    """
    sittings: dict[Job, list[PairedSamples]] = {job: [] for job in jobs}
    crashes: dict[Job, Crash] = {}
    remaining = list(jobs)
    for number in range(SITTINGS):
        if number and remaining:
            _restart(first, second)
        for job in list(remaining):
            try:
                sitting = _sit(first, job, second, counterpart(job), alpha)
            except WorkerDied as lost:
                crashes[job] = Crash(first.alive, lost)
                _restart(first, second)
                if lost.infra:
                    continue
                sitting = []
            sittings[job] = [*sittings[job], sitting] if sitting else []
            if not sitting or is_settled(sittings[job], alpha):
                remaining.remove(job)
                advance(job.id)
    ratios = {job: pooled(taken, alpha) for job, taken in sittings.items() if taken}
    return PairedTimes(ratios, {job: crash for job, crash in crashes.items() if job not in ratios})


def _restart(*sessions: Session) -> None:
    for session in sessions:
        session.restart()


def _sit(first: Session, job: Job, second: Session, other: Job, alpha: float) -> PairedSamples:
    one, another = first.load(job), second.load(other)
    if not (one and another):
        return []
    number, core = min(one.number, another.number), quiet_core()
    one, another = (replace(side, number=number, core=core) for side in (one, another))
    return interleave(one, another, unpaused_clock(one, another), alpha)
