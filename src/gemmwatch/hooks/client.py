"""Hand a call to the judge, which runs where NumPy is, and serve it what it asks for.

The program waits meanwhile, so that nothing it computes can change. Each message is JSON:

    program: {"python", "variables"}                     once; the judge answers {"all"}
    program: {"call", "result", "facts", ...}            a call has been made
    judge:   {"window"}, and a file descriptor           use this much shared memory from now on
    judge:   {"read"}                                    copy these parts of tensors into it
    judge:   {"ask": "changed" | "place" | "save", ...}  something is wrong with the call
    judge:   {"judged", "seconds"}                       the end; false if such calls cannot be

No value passes through a file.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from mmap import mmap
from multiprocessing import connection, reduction
from typing import Any

from .library import Opaque, Tensor
from .observer import Observer, Site, after_fork, flattened
from .places import place_of
from .tracer import indices_of


class Client:
    def __init__(self, observer: Observer) -> None:
        self._address, self.wants_all = observer.watch.judge, False
        self._connection: Any = None
        self._lock = threading.Lock()
        self._is_gone, self._judges_seconds = False, 0.0
        observer.watch.undo.callback(self._close)
        after_fork(self._start_anew)

    def cpu_seconds(self) -> float:
        """Of this thread and of the judge, so far."""
        return time.thread_time() + self._judges_seconds

    def submit(
        self, site: Site, given: dict[str, Any], result: Tensor, versions: object, moment: Any
    ) -> bool:
        """Whether calls like this one can be judged."""
        library = site.hook.library
        message = {
            "call": site.text,
            "indices": indices_of(site, given, as_sizes=False),
            "result": library.describe(result),
            "facts": library.facts(given),
            "backward": library.in_backward(),
            **moment,
        }
        every = (pair for item in given.items() for pair in flattened(*item, library))
        tensors = {name: value for name, value in every if name in site.call["tensors"]}
        with self._lock:
            if self._is_gone:
                return False
            try:
                return self._serve(site, {**tensors, "y": result}, versions, message)
            except (ConnectionError, EOFError, FileNotFoundError):
                self._is_gone = True  # the program has outlived the audit
                raise Opaque("calls after the connection to the judge was lost") from None
            except BaseException:  # such as Ctrl-C, in the middle of an exchange
                self._close()
                raise

    def _serve(
        self, site: Site, tensors: dict[str, Tensor], versions: object, message: Any
    ) -> bool:
        library = site.hook.library
        if self._connection is None:
            self._connection = connection.Client(self._address)
            hello = {"python": sys.executable, "variables": dict(os.environ)}
            self.wants_all = self._exchange(hello)["all"]
        while "judged" not in (request := self._exchange(message)):
            message = None
            if "window" in request:
                with open(reduction.recv_handle(self._connection), "r+b") as memory:  # noqa: PTH123
                    self._window = mmap(memory.fileno(), request["window"])
            if "read" in request:
                parts = [(tensors[name], steps, offset) for name, steps, offset in request["read"]]
                library.copy(parts, self._window)
            elif request["ask"] == "changed":
                message = library.versions(tensors) != versions
            elif request["ask"] == "place":
                message = place_of(library, tensors)
            else:
                message = _save(site, tensors, request["path"])
        self._judges_seconds += request["seconds"]
        return bool(request["judged"])

    def _exchange(self, message: object) -> Any:
        self._connection.send_bytes(json.dumps(message).encode())
        return json.loads(self._connection.recv_bytes())

    def _close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None

    def _start_anew(self) -> None:
        self._lock = threading.Lock()
        self._close()


def _save(site: Site, tensors: dict[str, Tensor], path: str) -> dict[str, str]:
    library = site.hook.library
    given = {name: repr(value) for name, value in site.call["options"].items()}
    given.update({name: f"t[{name!r}]" for name in tensors if name != "y"})
    try:
        call = library.spell(site.call["op"], given, site.hook.names)
        return {**library.save(tensors, path), "call": call}
    except (OSError, RuntimeError) as error:  # a full disk must not lose the finding
        return {"error": str(error)}
