"""Run git and uv so that they end with us, never prompt, and show no credentials."""

import re
import subprocess
import textwrap
from collections.abc import Mapping
from pathlib import Path

from gemmwatch.privacy import scrub, without_secrets
from gemmwatch.process import Child, signal_name

_SUMMARY_CHARACTERS = 500  # five lines of a terminal
_TELLING = re.compile(r"(error|fatal|cause|caused by):|×|╰─▶", re.IGNORECASE)
# As the C library, uv, git and compilers word them.
_CIRCUMSTANCES = {
    "the disk is full": "No space left on device|Disk quota exceeded",
    "memory ran out, or the install was killed": "Cannot allocate memory|memory exhausted"
    "|Killed signal terminated|unable to execute command: Killed"
    r"|(killed by |signal: \d+ \()SIG(KILL|TERM)",
    "a server did not answer": r"error sending request|network timeout|operation timed out"
    r"|error reading a body|HTTP status server error|429 Too Many|fatal: unable to access"
    r"|RPC failed|Could not read from remote repository",
}


class ProgramFailed(Exception):
    """Holds all that the program printed."""

    @property
    def circumstance(self) -> str:
        """What went wrong around the program, if the fault is not in what it was given."""
        found = (name for name, signs in _CIRCUMSTANCES.items() if re.search(signs, str(self)))
        return next(found, "")

    @property
    def summary(self) -> str:
        """The first errors that it printed, on one line and without the folders of their files."""
        lines = str(self).splitlines()
        text = " ".join(filter(_TELLING.search, lines)) or " ".join(lines)
        return textwrap.shorten(scrub(text), _SUMMARY_CHARACTERS, placeholder=" [...]").rstrip(".")


def run_program(
    command: list[str], folder: Path, variables: Mapping[str, str], timeout: float | None = None
) -> str:
    """Returns its standard output."""
    pipe = subprocess.PIPE
    child = Child(command, cwd=folder, env=variables, stdout=pipe, stderr=pipe)
    try:
        out, err = (
            text.decode(errors="replace") for text in child.process.communicate(None, timeout)
        )
    except subprocess.TimeoutExpired:
        raise ProgramFailed(f"no answer in {timeout} s") from None
    finally:
        child.kill()
    if (code := child.process.returncode) < 0:
        err += f"\nerror: {Path(command[0]).name} was killed by {signal_name(-code)}"
    if code:
        raise ProgramFailed(without_secrets(out + err))
    return str(out).strip()
