"""The jobs of a kernel in the order in which they run, generated no sooner than needed."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from gemmwatch.records.record import Scale
from gemmwatch.suite.jobs import Job
from gemmwatch.suite.kernel_suite import KernelSuite
from gemmwatch.suite.ordering import most_telling_first

_OPENING_JOBS = 150  # they take less time than generating the whole sweep does


def planned(suite: KernelSuite, scale: Scale, slow: bool = False) -> Iterator[Job]:
    with _uncollected():
        opening = most_telling_first(suite.opening(scale), slow)[:_OPENING_JOBS]
    yield from opening
    with _uncollected():
        done = {(job.subject, job.role) for job in opening}
        rest = most_telling_first(suite.unrecorded(scale), slow)
    yield from (job for job in rest if (job.subject, job.role) not in done)


@contextmanager
def _uncollected() -> Iterator[None]:
    """Making thousands of objects would have the collector walk the whole framework, often."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
