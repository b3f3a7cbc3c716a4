"""Failures that say nothing of the build, because the machine may have caused them."""

import re

from gemmwatch.records.record import Record, Status

SENT = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGUSR1", "SIGUSR2")
"""Signals that users, schedulers and the OOM killer send. A faulty kernel raises others."""

# How Python, the C library, OpenMP and the frameworks say that a resource has run out.
_EXHAUSTED = re.compile(
    r"^\w*MemoryError\b|can't allocate memory|Cannot allocate memory|Unable to allocate"
    r"|error: out of memory|_ALLOC_FAILED|No space left on device|Disk quota exceeded"
    r"|failed to map segment|Too many open files|can't start new thread|Thread creation failed"
)


def tells_of_exhaustion(message: str) -> bool:
    """Whether a library's message says that memory, disk space, files or threads ran out."""
    return bool(_EXHAUSTED.search(message))


def is_infra_failure(record: Record) -> bool:
    """Such a record is shown once. It is never stored, and no build is blamed for it."""
    return record.status is Status.CRASHED and record.infra
