"""Run commands as a user does, and time them."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Ran:
    seconds: float
    output: str
    peak_bytes: int
    """Of the largest process."""


def timed(
    *command: object, cwd: Path = ROOT, accept: tuple[int, ...] = (0,), **variables: str
) -> Ran:
    start, pipes = time.perf_counter(), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    words = [*map(str, command)]
    with subprocess.Popen(
        words, cwd=cwd, env=os.environ | variables, text=True, **pipes
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.perf_counter() - start
    if process.returncode not in accept:
        raise SystemExit(f"{command} gave {process.returncode}:\n{output}")
    return Ran(seconds, output, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


GEMMWATCH = (sys.executable, "-m", "gemmwatch")
