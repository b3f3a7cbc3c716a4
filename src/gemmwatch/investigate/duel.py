"""Time cases on two live builds."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from gemmwatch.measure.ratios import SITTINGS, Ratio, Sitting, interleave, is_settled, pooled
from gemmwatch.measure.session import Session
from gemmwatch.measure.worker import Lost
from gemmwatch.suite.jobs import Job


def duel(
    first: Session,
    second: Session,
    jobs: Sequence[Job],
    doubt: float,
    advance: Callable[[str], None] = lambda id: None,
    counterpart: Callable[[Job], Job] = lambda job: job,
) -> dict[Job, Ratio]:
    """Each job's ratio, unless a worker crashed on it. `doubt` is that of each interval.

    The second session takes the job's `counterpart`.
    Luck can make one process slower at a case for as long as it lives, so whatever is not settled
    is timed again in new ones.
    """
    sittings: dict[Job, list[Sitting]] = {job: [] for job in jobs}
    remaining = list(jobs)
    for number in range(SITTINGS):
        if number and remaining:
            first.restart()
            second.restart()
        for job in list(remaining):
            try:
                sittings[job].append(_sit(first, job, second, counterpart(job), doubt))
            except Lost:
                del sittings[job]
            if job not in sittings or is_settled(sittings[job], doubt):
                remaining.remove(job)
                advance(job.id)
    return {job: pooled(taken, doubt) for job, taken in sittings.items()}


def _sit(first: Session, job: Job, second: Session, other: Job, doubt: float) -> Sitting:
    one, another = first.load(job), second.load(other)
    if not (one and another):
        raise Lost("it cannot be timed")
    number = min(one.number, another.number)
    one, another = replace(one, number=number), replace(another, number=number)
    return interleave(one, another, time.perf_counter, doubt)
