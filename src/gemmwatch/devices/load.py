"""Whether other programs are taking the cores. Only Linux says; elsewhere nothing is noticed."""

import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gemmwatch.devices import machine

_TICK_SECONDS = 0.01  # the unit of /proc/stat
_OTHERS_CORES = 0.2  # the controller and a system's daemons stay well under this
_WAITED_SHARE = 0.05  # waiting for a core adds about as much to a kernel's time
_GLANCE_SECONDS = 0.1


@dataclass(frozen=True)
class Usage:
    """Running totals, in seconds."""

    clock: float
    busy: float
    """Of the cores that this process may use, whoever used them."""
    own: float
    waited: float
    """By this process's threads, while they were ready to run."""

    @classmethod
    def now(cls) -> "Usage":
        return cls(time.monotonic(), _busy(), time.process_time(), _waited())

    def was_crowded_since(self, start: "Usage") -> bool:
        """Load that leaves us our cores is no harm, and our threads also wait for each other."""
        own = self.own - start.own
        others = self.busy - start.busy - own
        least = max(_OTHERS_CORES * (self.clock - start.clock), 3 * _TICK_SECONDS)
        return others > least and self.waited - start.waited > _WAITED_SHARE * own


def has_free_cores(wanted: int) -> bool:
    """Looks for a tenth of a second."""
    start, before = time.monotonic(), _busy()
    time.sleep(_GLANCE_SECONDS)
    taken = (_busy() - before) / (time.monotonic() - start)
    return taken <= max(machine.cores() - wanted, 0) + _OTHERS_CORES


def _busy() -> float:
    """Time that the host has stolen from a virtual machine counts."""
    if sys.platform != "linux":
        return 0
    allowed = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    # user, nice and system; then, after idle and iowait, irq, softirq and steal
    ticks = (int(each) for row in rows if row[0] in allowed for each in row[1:4] + row[6:9])
    return sum(ticks) * _TICK_SECONDS


def _waited() -> float:
    nanoseconds = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # a thread may end at any time
            nanoseconds += int(path.read_text().split()[1])
    return nanoseconds / 1e9
