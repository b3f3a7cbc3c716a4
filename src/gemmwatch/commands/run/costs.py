"""What a workaround costs: its time over that of the stock kernel, timed side by side."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gemmwatch.records.record import Key, Record, Role, TimeRatio
from gemmwatch.runner.paired import time_paired
from gemmwatch.runner.session import Session
from gemmwatch.stats.ratios import ALPHA
from gemmwatch.suite.jobs import Job


def with_costs(
    session: Session, jobs: Sequence[Job], known: dict[Key, Record], keep: Callable[[Record], None]
) -> dict[Key, Record]:
    """The records, of jobs under one workaround, that have gained a cost. Each is stored anew.

    A wrong kernel is timed too, since its time is what the user gives up.
    """
    patched = {
        replace(job, workaround=None): job
        for job in jobs
        if job.workaround and job.role is Role.TIMED and known[job.key].returned
    }
    stock = [job for job in patched if job.key not in known or known[job.key].returned]
    if not stock:
        return {}
    session.restart()  # a faulty kernel may have damaged the worker
    with session.sibling() as other:
        # No alarm rests on a cost, so the few per cent of a process's luck do not matter.
        found = time_paired(other, session, stock, ALPHA, counterpart=patched.__getitem__, tries=1)
    records = [
        replace(known[patched[job].key], cost=TimeRatio.of(ratio.value, ratio.low, ratio.high))
        for job, ratio in found.ratios.items()
    ]
    for record in records:
        keep(record)
    return {record.key: record for record in records}
