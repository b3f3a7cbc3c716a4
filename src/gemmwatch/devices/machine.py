"""Facts about this computer that need no framework."""

import math
import os
import platform
import re
import resource
import subprocess
import sys
import zlib
from functools import cache
from pathlib import Path

from gemmwatch.errors import TooLarge
from gemmwatch.ops.cases import Case

_CPU_INFO = Path("/proc/cpuinfo")
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


@cache
def processor() -> str:
    """The CPU's name, which on Apple silicon is the GPU's too."""
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    named = re.search(r"^model name\s*:\s*(.+)$", _CPU_INFO.read_text(), re.MULTILINE)
    return named[1].strip() if named else f"{platform.machine()} CPU"


def instruction_set() -> str:
    """A digest of the CPU's features, which a virtual machine's CPU name does not settle."""
    listed = platform.machine()
    if sys.platform == "linux":
        found = re.search(r"^(?:flags|Features)\s*:(.*)", _CPU_INFO.read_text(), re.MULTILINE)
        listed += " ".join(sorted(found[1].split())) if found else ""
    return f"{zlib.crc32(listed.encode()):08x}"


def machine_name(device: str) -> str:
    """`apple-m5` for "Apple M5"."""
    plain = re.sub(r"\((r|tm|gfx\w+)\)|\bcpu\b|\bprocessor\b|@.*", " ", device.lower())
    return "-".join(re.findall(r"[a-z0-9]+", plain))


def cores() -> int:
    """Those that this process may use."""
    if sys.platform == "darwin":
        return os.cpu_count() or 1
    return len(os.sched_getaffinity(0))


@cache
def memory() -> int:
    """The bytes that a process here can have, within its container and its `ulimit -v`."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if _CGROUP_LIMIT.exists() and (text := _CGROUP_LIMIT.read_text().strip()).isdigit():
        limits.append(int(text))
    if (soft := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(soft)
    return min(limits)


def address_space_left(pid: int) -> float:
    """The bytes that `ulimit -v` and `ulimit -d` leave this process or a child of it."""
    left = math.inf
    for limit, column in ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5)):  # of statm
        soft = resource.getrlimit(limit)[0]
        if sys.platform == "linux" and soft != resource.RLIM_INFINITY:
            pages = int(Path(f"/proc/{pid}/statm").read_text().split()[column])
            left = min(left, soft - pages * resource.getpagesize())
    return left


def require_memory(
    case: Case, available: float, on_device: bool = False, scanned: bool = False
) -> None:
    """Refuse a case that would not fit in the host's memory, or in a device's own."""
    size = case.dtype.info.itemsize
    if not case.quantizes:
        # The library holds operands, poison and temporaries. The oracle holds float32 operands,
        # their upload and their read-back, but not in a scan. A backward pass doubles both.
        per_element = 3 * size if on_device or scanned else 4 * size + 4
        per_element *= 2 if case.gradients else 1
    else:
        per_element = 32 if on_device else 96  # quantisers and their judge work element by element
    needed = case.elements * per_element * (1 if on_device else case.ranks)
    if needed > available:
        place = "the device" if on_device else "this machine"
        wanted, had = (f"{amount / 1e9:,.1f} GB" for amount in (needed, available))
        raise TooLarge(f"needs about {wanted} of memory, and {place} has {had}")
