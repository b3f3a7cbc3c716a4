"""Let one run at a time measure on this computer, whoever starts it and wherever it records."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from gemmwatch import progress

# Not under TMPDIR, which differs between users and jobs.
_LOCK = "/tmp/gemmwatch-timing.lock"


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    """The file is opened to read, as Linux refuses O_CREAT on another user's file in /tmp."""
    path = os.environ.get("GEMMWATCH_LOCK") or _LOCK
    with contextlib.suppress(FileExistsError):
        created = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDONLY)
        os.fchmod(created, 0o444)
        os.close(created)
    with open(path, "rb") as lock:  # noqa: PTH123
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.say("Waiting for another gemmwatch run to finish")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
