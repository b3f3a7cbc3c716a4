"""The file through which traced processes tell `gemmwatch trace` what they see.

It has one JSON object on each line:

    {"torch"}                       a process imported this version
    {"call"}                        a forward call is about to be made
    {"call", "dy", "grads", "done"} its backward pass is about to run, or has given these gradients
    {"note"}                        calls that are left out
"""

import json
import os
from contextlib import suppress

VARIABLE = "GEMMWATCH_TRACE_LOG"
ALIGNMENT = 16  # bytes, against which addresses are logged
_MOST_LINES = 10_000  # of one process

_PATH = os.environ.get(VARIABLE, os.devnull)
_written: "set[str]" = set()


def write(**event: object) -> None:
    """Each event once. It is one appending write, so processes can share the file and be killed."""
    full = len(_written) >= _MOST_LINES
    overflow = {"note": f"all that a process did after its first {_MOST_LINES:,} distinct events"}
    line = json.dumps(overflow if full else event)
    if line not in _written:
        _written.add(line)
        # A process may outlive the trace, and with it the file's folder.
        with suppress(OSError), open(_PATH, "ab", buffering=0) as file:  # noqa: PTH123
            file.write(f"{line}\n".encode())


def note(what: str) -> None:
    write(note=what)
