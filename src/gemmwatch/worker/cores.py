"""Put two workers' threads on the same cores, which on Linux they would not be by themselves."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def move_to_first_core() -> None:
    """Left alone, each worker keeps to a core of its own, and cores are not equally fast.

    The thread is not held there, since any that the library started from it would be too.
    """
    if sys.platform == "linux":
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [min(allowed)])
        os.sched_setaffinity(0, allowed)


@contextmanager
def others_off_first_core() -> Iterator[None]:
    """The other threads that run meanwhile do so elsewhere, and tend to stay there.

    A thread wakes where it last ran, even behind its caller and beside an idle core; that costs a
    kernel a third of its speed for up to a second. On a busy machine they are left alone, as the
    scheduler would bring them back at a different moment in each worker.
    """
    masks = {}
    if sys.platform == "linux" and 2 * _other_tasks() < len(allowed := os.sched_getaffinity(0)):
        for thread in {*map(int, os.listdir("/proc/self/task"))} - {threading.get_native_id()}:
            with suppress(ProcessLookupError):  # a thread may end at any time
                masks[thread] = own = os.sched_getaffinity(thread)
                os.sched_setaffinity(thread, own - {min(allowed)} or own)
    try:
        yield
    finally:
        for thread, own in masks.items():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread, own)


def _other_tasks() -> int:
    """How many are running or waiting for a core at this moment, in the whole system."""
    running, _ = Path("/proc/loadavg").read_text().split()[3].split("/")
    return int(running) - 1
