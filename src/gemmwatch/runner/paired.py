"""Time cases on two live builds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gemmwatch.devices.cores import quiet_core
from gemmwatch.records.record import Record
from gemmwatch.runner.session import Session, unpaused_clock
from gemmwatch.runner.worker import WorkerDied
from gemmwatch.stats.ratios import (
    MOST_REPLICATES,
    PairedSamples,
    Ratio,
    interleave,
    is_settled,
    pooled,
    shows_ratio,
)
from gemmwatch.suite.jobs import Job


@dataclass(frozen=True)
class TimingCrash:
    """Timing makes far more calls than a check, so it may be the first to meet a rare fault."""

    of_second: bool
    died: WorkerDied

    def amend(self, first: Record, second: Record) -> tuple[Record, Record]:
        """The two sides' records of the case, with the crash in that of its side."""
        if self.of_second:
            return first, self.died.amend(second)
        return self.died.amend(first), second


@dataclass(frozen=True)
class PairedTimes:
    """A case that a library declines to time is in neither."""

    ratios: dict[Job, Ratio]
    crashes: dict[Job, TimingCrash]


def time_paired(
    first: Session,
    second: Session,
    jobs: Sequence[Job],
    alpha: float,
    advance: Callable[[str], None] = lambda id: None,
    counterpart: Callable[[Job], Job] = lambda job: job,
    tries: int = MOST_REPLICATES,
) -> PairedTimes:
    """`alpha` is that of each change. The second session takes the job's `counterpart`.

    Luck can make one process slower at a case for as long as it lives, so whatever is not settled
    is timed again in new ones, up to `tries` times in all.
    """
    replicates: dict[Job, list[PairedSamples]] = {job: [] for job in jobs}
    crashes: dict[Job, TimingCrash] = {}
    remaining = list(jobs)
    for number in range(tries):
        if number and remaining:
            _restart(first, second)
        for job in list(remaining):
            try:
                replicate = _replicate(first, job, second, counterpart(job), alpha)
            except WorkerDied as died:
                crashes[job] = TimingCrash(first.alive, died)
                _restart(first, second)
                if died.infra:
                    continue
                replicate = []
            replicates[job] = [*replicates[job], replicate] if replicate else []
            if not replicate or is_settled(replicates[job], alpha):
                remaining.remove(job)
                advance(job.id)
    ratios = {job: pooled(taken, alpha) for job, taken in replicates.items() if taken}
    return PairedTimes(ratios, {job: crash for job, crash in crashes.items() if job not in ratios})


def _restart(*sessions: Session) -> None:
    for session in sessions:
        session.restart()


def _replicate(
    first: Session, job: Job, second: Session, other: Job, alpha: float
) -> PairedSamples:
    one, another = first.load(job), second.load(other)
    if not (one and another):
        return []
    number, core = min(one.number, another.number), quiet_core()
    one, another = (replace(side, number=number, core=core) for side in (one, another))
    return interleave(one, another, unpaused_clock(one, another), partial(shows_ratio, alpha))
