"""One rank of a group. It makes the calls that its worker asks for, and judges nothing."""

import faulthandler
import gc
import resource
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from gemmwatch.backends.opening import open_backend
from gemmwatch.checks.caller import Caller, Loaded, Result
from gemmwatch.ops.probe import Probe
from gemmwatch.worker.patching import Patch, apply_patch
from gemmwatch.worker.pipe import SHOWN_FRAMES


class Rank:
    def __init__(self) -> None:
        self._loaded: dict[int, Loaded] = {}
        self._result: Result | None = None
        self._overwritten: Callable[[], list[str]] = list

    def start(self, backend: str, address: str, patch: Path | None) -> None:
        self._caller = Caller(open_backend(backend), lambda: None)
        device = self._caller.backend.device
        device.tensors.join(device.type, address)
        self._patch = apply_patch(patch, device.describe) if patch else Patch()
        gc.freeze()
        gc.enable()

    def load(self, key: int, probe: Probe, guarded: bool, dropped: list[int]) -> None:
        for old in dropped:
            del self._loaded[old]
        self._loaded[key] = self._caller.load(probe, guarded)

    def update(self, key: int, probe: Probe) -> None:
        self._loaded[key].update(probe)

    def digest(self, key: int) -> str:
        return self._loaded[key].digest()

    def call(self, key: int, training: bool, strict: bool) -> tuple[Result, bool]:
        """The result without its tensors, and whether the patch has still had no effect."""
        self._result = None
        with self._patch.watched():
            self._result = self._caller.call(self._loaded[key], training, strict)
        return Result({}, self._result.arrays, self._result.changed_inputs), self._patch.idle

    def watch(self) -> None:
        assert self._result
        self._overwritten = self._caller.watch(self._result)

    def overwritten(self) -> list[str]:
        found, self._overwritten = self._overwritten(), list
        return found


def serve_rank(descriptor: int) -> None:
    """Each reply is a value and None, or None and an exception's name, text and traceback."""
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    worker, rank = Connection(descriptor), Rank()
    while True:
        method, arguments = worker.recv()
        try:
            worker.send((getattr(rank, method)(*arguments), None))
        except (Exception, SystemExit) as error:
            frames = traceback.format_exc(limit=-SHOWN_FRAMES)
            worker.send((None, (type(error).__name__, str(error), frames)))
