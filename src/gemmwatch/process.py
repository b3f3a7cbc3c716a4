"""Child processes that cannot outlive this one."""

import contextlib
import os
import signal
import subprocess
from typing import Any

# Reading ends when this process does, however it dies. A child stuck in a kernel could not
# notice that itself.
_GUARD = 'read -r line; kill -s KILL -- "-$0"'


def signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


class Child:
    """A process group of its own, so that Ctrl-C reaches only us and we decide what ends."""

    def __init__(self, command: list[str], **options: Any) -> None:
        self.process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, start_new_session=True, **options
        )
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def kill(self) -> None:
        """End it, with all that it started."""
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS, for a zombie
            os.killpg(self.process.pid, signal.SIGKILL)
        self._guard.kill()
        for process in (self.process, self._guard):
            with process:  # closes its pipes and waits
                pass
