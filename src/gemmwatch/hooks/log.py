"""The file through which watched processes tell gemmwatch what they see.

It has one JSON object on each line:

    {"library", "version"}          a process imported this framework
    {"process", "flops", "hidden"}  its FLOPs so far by kind of call, and the kinds out of reach
    {"unseen"}                      products that are out of reach, and whose FLOPs are not known
    {"generated"}                   a compiler wrote this kernel for a product

`trace` adds these:

    {"call"}                        a forward call is about to be made
    {"call", "dy", "grads", "done"} its backward pass is about to run, or has given these gradients
    {"call", "implied"}             a call that the backward pass of another case will make
    {"note"}                        calls that are left out of the case file
"""

import json
from contextlib import suppress

_MOST_LINES = 10_000  # of one process


class Log:
    def __init__(self, path: str) -> None:
        self._path = path
        self._written: set[str] = set()

    def write(self, **event: object) -> None:
        """Each event once."""
        full = len(self._written) >= _MOST_LINES
        overflow = f"all that a process did after its first {_MOST_LINES:,} distinct events"
        line = json.dumps({"unseen": overflow} if full else event)
        if line not in self._written:
            self._written.add(line)
            self.append(line)

    def append(self, line: str) -> None:
        """It is one appending write, so processes can share the file and be killed."""
        # A process may outlive gemmwatch, and with it the file's folder.
        with suppress(OSError), open(self._path, "ab", buffering=0) as file:  # noqa: PTH123
            file.write(f"{line}\n".encode())
