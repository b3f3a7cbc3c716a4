"""Deaths of a worker that say nothing of the build, because the machine may have caused them."""

import re

from gemmwatch.results.records import Record, Status

SENT = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGUSR1", "SIGUSR2")
"""By users, schedulers and the OOM killer. A faulty kernel raises other signals."""

_SIGNS = re.compile(
    rf"^killed by ({'|'.join(SENT)})\b"
    r"|^\w*MemoryError\b|can't allocate memory|Cannot allocate memory|Unable to allocate"
    r"|error: out of memory|_ALLOC_FAILED|No space left on device|Disk quota exceeded"
)


def is_interference(reason: str) -> bool:
    return bool(_SIGNS.search(reason))


def is_void(record: Record) -> bool:
    """Such a record is shown once. It is never stored, and no build is blamed for it."""
    return record.status is Status.CRASHED and is_interference(record.reason)
