"""Give two workers' threads the same places among the cores, which only Linux allows.

Left alone, each worker keeps to a core of its own, and cores are not equally fast.
"""

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gemmwatch.devices import machine

_TICK_SECONDS = 0.012  # idle time is given in whole hundredths


def quiet_core() -> int | None:
    """The first that nothing else is running on, or failing that the first."""
    if sys.platform != "linux":
        return None
    cores = sorted(os.sched_getaffinity(0))
    if not _other_tasks():
        return cores[0]
    before = _idle_ticks()
    time.sleep(_TICK_SECONDS)
    idle = _idle_ticks() - before
    return max(cores, key=lambda core: f"cpu{core}" in idle)


def move_to(core: int | None) -> None:
    """This thread is not held there, since any that the library started from it would be too."""
    if sys.platform == "linux" and core is not None:
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {core} & allowed or allowed)
        os.sched_setaffinity(0, allowed)


@contextmanager
def others_off(core: int | None) -> Iterator[None]:
    """The other threads that run meanwhile do so elsewhere, and tend to stay there.

    A thread may wake where it last ran, even behind its caller and beside an idle core, and a
    kernel then takes a third longer. On a busy machine the threads are left alone, as the
    scheduler would bring them back at a different moment in each worker.
    """
    if sys.platform != "linux" or core is None or 2 * _other_tasks() >= machine.cores():
        yield
        return
    masks: dict[int, set[int]] = {}
    threads = {int(task.name) for task in Path("/proc/self/task").iterdir()}
    for thread in threads - {threading.get_native_id()}:
        with suppress(ProcessLookupError):  # it may end at any time
            masks[thread] = own = os.sched_getaffinity(thread)
            os.sched_setaffinity(thread, own - {core} or own)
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


def _idle_ticks() -> Counter[str]:
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    return Counter({row[0]: int(row[4]) for row in rows if row[0].startswith("cpu")})
