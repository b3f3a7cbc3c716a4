"""Failures that say nothing of the build, because the machine may have caused them."""

import re

from gemmwatch.records.record import Record, Status

SENT = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGUSR1", "SIGUSR2")
"""Signals that users, schedulers and the OOM killer send. A faulty kernel raises others."""

# How Python, the C library, OpenMP and the frameworks say that a resource has run out.
_EXHAUSTED = re.compile(
    r"^\w*MemoryError\b|can't allocate memory|Cannot allocate memory|Unable to allocate"
    r"|(error|failed): out of memory|_ALLOC_FAILED|No space left on device|Disk quota exceeded"
    r"|failed to map segment|Too many open files|can't start new thread|Thread creation failed"
)


class CommandBufferAborted(Exception):
    """The GPU dropped queued work, and the library did not say so."""


# As MPS and Metal print it, and as MLX raises it.
_ABORTED = re.compile(
    r"command buffer exited with error status|Execution of the command buffer was aborted"
    rf"|Command buffer execution failed|\b{CommandBufferAborted.__name__}\b"
)
# Metal's causes that are a kernel's own. The rest are its watchdog, memory and other programs.
_KERNEL_FAULT = re.compile(r"CallbackError(PageFault|Hang)|GPU (Address Fault|Hang) Error")


def tells_of_abort(output: str) -> bool:
    """Whether Metal dropped a command buffer. Results and times then mean nothing."""
    return bool(_ABORTED.search(output))


def tells_of_gpu_trouble(output: str) -> bool:
    """Whether Metal dropped a command buffer, and does not blame a kernel in it."""
    return tells_of_abort(output) and not _KERNEL_FAULT.search(output)


def tells_of_exhaustion(message: str) -> bool:
    """Whether a library's message says that memory, disk space, files or threads ran out."""
    return bool(_EXHAUSTED.search(message))


def is_infra_failure(record: Record) -> bool:
    """Such a record is shown once. It is never stored, and no build is blamed for it."""
    return record.status is Status.CRASHED and record.infra
