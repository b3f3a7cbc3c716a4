"""The state of glibc's malloc, for checking and for timing."""

import ctypes
import mmap
import os
import platform
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_PERTURB = -1, -3, -4, -6
_USUAL_MMAP_MAX = 1 << 16
_ALL_BITS_SET = 0x100  # malloc fills with the complement of the low byte; 0 would turn it off
_USERS_FILL = int(fill) if (fill := os.environ.get("MALLOC_PERTURB_", "")).isdigit() else 0
_LARGEST_REUSED = (32 << 20) - (1 << 16)
_STIRRED_BLOCKS = 100
_STIRRED_SIZES = [round(2 ** (step / 16)) for step in range(4 * 16, 17 * 16)]  # 16 B to 128 KiB
_held: list[object] = [None] * (8 * _STIRRED_BLOCKS)
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_mallopt = _glibc.mallopt if _glibc else None
_LEAST_GROWTH = 384 << 20  # bytes between two trims, so that faulting them in again costs little
_STATM = Path("/proc/self/statm")
_resident_after_trim = 0


@contextmanager
def poisoned_heap() -> Iterator[None]:
    """Hand out NaN, so that unwritten results show at every size."""
    if _mallopt is None:
        yield
        return
    _mallopt(_M_PERTURB, _ALL_BITS_SET)
    try:
        yield
    finally:
        _mallopt(_M_PERTURB, _USERS_FILL)


def keep_heap(needed: int) -> None:
    """Reuse freed memory of any size, since fresh pages cost ten times what filling them does.

    A library's caches leave small blocks between the large ones, and then the heap keeps growing.
    So its free pages go back once it has grown by more than the bytes that the next case needs.
    glibc cannot tell what was set before, so this is for a process of our own.
    """
    global _resident_after_trim
    if not _glibc:
        return
    _glibc.mallopt(_M_MMAP_MAX, 0)
    _glibc.mallopt(_M_TRIM_THRESHOLD, -1)
    if _resident() - _resident_after_trim > _LEAST_GROWTH + needed:
        _glibc.malloc_trim(0)
        _resident_after_trim = _resident()


def _resident() -> int:
    return int(_STATM.read_bytes().split()[1]) * mmap.PAGESIZE


def settle_heap() -> None:
    """Put malloc in the state of a program that has run for a while, whatever ran here before.

    It maps fresh pages for any block larger than the largest freed so far, up to 32 MiB, and
    faulting them in can take longer than the kernel.
    """
    if _mallopt:
        _mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)
        _mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        _mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_REUSED)


def stir_heap() -> None:
    """Swap some blocks that are held for others of random sizes, so that free lists change.

    Left alone, a library's own allocations repeat exactly from call to call. What they happen to
    be then moves a short kernel's time by up to 10%, for as long as nothing else allocates.
    """
    for size in random.choices(_STIRRED_SIZES, k=_STIRRED_BLOCKS):
        _held[random.randrange(len(_held))] = np.empty(size, np.uint8)
