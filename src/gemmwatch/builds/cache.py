"""The cache of environments, wheels and clones, and its size limit."""

import errno
import fcntl
import hashlib
import math
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from gemmwatch import progress
from gemmwatch.errors import CannotRun

_DEFAULT_GB = 50
# Wheels have a share of their own. An expired nightly cannot be fetched again, so it should
# outlast its environment, which is several times its size.
_WHEEL_SHARE = 0.5
_UNWRITABLE = (errno.EACCES, errno.EDQUOT, errno.ENOSPC, errno.EROFS)

Files = dict[int, int]
"""Bytes by inode: environments share files through hard links."""


def cache_folder() -> Path:
    return Path(os.environ.get("GEMMWATCH_CACHE") or user_cache_path("gemmwatch")).absolute()


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]


def limit() -> float:
    """The most that the cache may hold, in bytes."""
    text = os.environ.get("GEMMWATCH_CACHE_GB") or str(_DEFAULT_GB)
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes >= 0:
        raise CannotRun(f"GEMMWATCH_CACHE_GB should be a number such as 50, not {text!r}")
    return gigabytes * 1e9


def hold(entry: Path, used: bool = True) -> BinaryIO:
    """Keeps an entry from eviction until the result is closed or this process ends."""
    lock = _open(entry, "use")
    fcntl.flock(lock, fcntl.LOCK_SH)
    if used:
        os.utime(lock.fileno())
    return lock


@contextmanager
def changing(entry: Path, used: bool = True) -> Iterator[None]:
    """Hold an entry, and be the only one to write in it."""
    with hold(entry, used), _open(entry, "write") as lock, _writing(entry):
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _writing(entry: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        raise CannotRun(
            f"cannot fill the cache, at {error.filename or entry}: {error.strerror}; "
            "GEMMWATCH_CACHE can name another folder"
        ) from None


def trim() -> None:
    """Evict the entries that were used longest ago, until the rest fit or all are held."""
    root = cache_folder()
    wheels = {entry: _files(entry) for entry in root.glob("wheels/[!.]*")}
    others = [*root.glob("environments/[!.]*"), *root.glob("clones/[!.]*"), *root.glob("uv/[!.]*")]
    others += root.glob("compiled/[!.]*")
    taken = _evict(wheels, limit() * _WHEEL_SHARE)
    _evict({entry: _files(entry) for entry in others}, limit() - taken)


def _evict(entries: dict[Path, Files], room: float) -> int:
    """Returns the bytes that are left."""
    links = Counter(inode for files in entries.values() for inode in files)
    sizes = {inode: size for files in entries.values() for inode, size in files.items()}
    total = sum(sizes.values())
    for entry in sorted(entries, key=_last_used):
        if total > room and _remove(entry):
            progress.say(
                f"Removed {entry.parent.name}/{entry.name} to keep the cache within its limit"
            )
            links.subtract(entries[entry].keys())
            total -= sum(size for inode, size in entries[entry].items() if not links[inode])
    return total


def _remove(entry: Path) -> bool:
    with _open(entry, "use") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Renamed first, so that half of an entry is never taken for a whole one.
            doomed = entry.rename(entry.with_name(f"removed-{os.urandom(4).hex()}"))
        except (BlockingIOError, FileNotFoundError):
            return False
        os.utime(lock.fileno())
    shutil.rmtree(doomed, ignore_errors=True)
    return True


def _lock_path(entry: Path, purpose: str) -> Path:
    return entry.parent / ".locks" / f"{entry.name}.{purpose}"


def _open(entry: Path, purpose: str) -> BinaryIO:
    path = _lock_path(entry, purpose)
    with _writing(entry):
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("ab+")


def _last_used(entry: Path) -> float:
    path = _lock_path(entry, "use")
    return path.stat().st_mtime if path.exists() else 0


def _files(entry: Path) -> Files:
    found = {}
    for folder, _, names in os.walk(entry):
        for name in names:
            try:
                status = os.lstat(f"{folder}/{name}")
            except FileNotFoundError:  # another run is at work there
                continue
            found[status.st_ino] = status.st_size
    return found
