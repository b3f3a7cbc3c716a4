"""Time cases in rounds, so that no case's samples all fall in one passing state of the machine."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gemmwatch.ops.cases import Case
from gemmwatch.records.record import Record, Role
from gemmwatch.runner.cliffs import with_cliff
from gemmwatch.runner.session import Session, needs_round
from gemmwatch.suite.jobs import Job

# Of one batch. Its operands are in memory together, and a kill loses the cases not yet timed.
_MOST_CASES = 64
_MOST_ELEMENTS = 1 << 26


def time_in_rounds(session: Session, jobs: Sequence[Job]) -> Iterator[Record]:
    """The record of each timed job. One that needs no rounds does not wait for the others."""
    for batch in batches(jobs):
        records = {}
        for job in batch:
            if needs_round(record := _begin(session, job)):
                records[job] = record
            else:
                yield with_cliff(session, job, record)
        while waiting := [job for job, record in records.items() if needs_round(record)]:
            for job in waiting:
                records[job] = session.time(job, records[job])
        for job, record in records.items():
            yield with_cliff(session, job, record)


def _begin(session: Session, job: Job) -> Record:
    """Its check and its first round. A sequence is timed at once, in the state that it leaves."""
    if not isinstance(job.subject, Case):
        return session.measure(job)
    record = job.stamp(session.measure(replace(job, role=Role.CHECKED)))
    return session.time(job, record) if needs_round(record) else record


def batches(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """In order, and of even sizes where memory allows."""
    batch: list[Job] = []
    for job in jobs:
        full = len(batch) >= len(jobs) / math.ceil(len(jobs) / _MOST_CASES)
        if batch and (full or sum(each.elements for each in (*batch, job)) > _MOST_ELEMENTS):
            yield batch
            batch = []
        batch.append(job)
    if batch:
        yield batch
