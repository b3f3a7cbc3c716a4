"""The worker's side of the pipe.

It sends a `Greeting` or an error once. Then each request names a method of `RequestHandler`, and
the reply holds its value, or the exception that it raised. A beat tells that it is still at work.
"""

import faulthandler
import gc
import os
import resource
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gemmwatch.backends.backend import Backend
from gemmwatch.backends.names import BACKENDS
from gemmwatch.backends.opening import open_backend
from gemmwatch.checks.caller import Caller
from gemmwatch.checks.checking import check_of
from gemmwatch.checks.first_product import first_product
from gemmwatch.checks.scan import Scanned, scan
from gemmwatch.checks.transcript import Transcript, Wanted, neighbours, transcribe
from gemmwatch.devices import machine
from gemmwatch.devices.heap import keep_heap
from gemmwatch.errors import CannotRun, TooLarge, Unsupported, summary
from gemmwatch.ops.cases import Case, steps_of
from gemmwatch.ops.ids import format_id, last_case, parse_id
from gemmwatch.records.record import Crash, Depth, Record, Status, Timing
from gemmwatch.worker.installation import installation
from gemmwatch.worker.pairing import Sampler
from gemmwatch.worker.patching import Patch, apply_patch
from gemmwatch.worker.pipe import SHOWN_FRAMES, Greeting, decode, encode
from gemmwatch.worker.rank_group import RankFailed
from gemmwatch.worker.ranked_caller import caller_for
from gemmwatch.worker.timing import Timer

_BEAT_SECONDS = 0.25


def serve(requests_fd: int, replies_fd: int, backend_name: str | None) -> None:
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    np.seterr(all="ignore")  # NaN and overflow are what some probes are made of
    replies, last_sent = os.fdopen(replies_fd, "wb"), time.monotonic()

    def send(**message: Any) -> None:
        nonlocal last_sent
        replies.write(encode(message))
        replies.flush()
        last_sent = time.monotonic()

    def beat() -> None:
        if time.monotonic() - last_sent > _BEAT_SECONDS:
            send(beat=True)

    try:
        backend = open_backend(backend_name)
        send(value=_greeting(backend))
    except CannotRun as error:
        send(error=str(error))
        return
    gc.freeze()  # or each full collection walks the whole framework
    gc.enable()
    handler = RequestHandler(backend, beat)
    for request in map(decode, os.fdopen(requests_fd, "rb")):
        try:
            send(value=getattr(handler, request["method"])(*request["arguments"]))
        except (Exception, SystemExit) as error:
            _print_traceback(error)
            send(crash=summary(error))


def _greeting(backend: Backend) -> Greeting:
    platform = backend.device.describe()
    try:
        product = first_product(backend)
    except Exception as error:
        raise CannotRun(
            f"{backend.device.name} finds {platform.device}, but cannot run a product on it: "
            f"{summary(error)}"
        ) from error
    own = BACKENDS[backend.device.name].framework
    # The last backend of a framework is the one that needs no GPU.
    others = {
        adapter.framework: name
        for name, adapter in BACKENDS.items()
        if adapter.automatic and adapter.framework != own and find_spec(adapter.framework)
    }
    return Greeting(platform, list(others.values()), product)


class RequestHandler:
    """What stays in the worker from one request to the next."""

    def __init__(self, backend: Backend, beat: Callable[[], None]) -> None:
        self._backend, self._beat, self._patch = backend, beat, Patch()
        self._samplers: dict[int, Sampler] = {}
        self._timers: dict[str, Timer] = {}

    installation = staticmethod(installation)

    def patch(self, path: str) -> None:
        self._patch = apply_patch(Path(path), self._backend.device.describe)

    def check(self, id: str, calls: int, derive: bool) -> tuple[Record, bool]:
        self._samplers.clear()
        return measure(self._backend, id, calls, self._beat, derive, self._patch)

    def scan(self, case: Case) -> tuple[Record, Scanned | None]:
        self._samplers.clear()
        keep_heap()
        return scan_case(self._backend, case, self._beat, self._patch)

    def is_portable(self, case: Case) -> bool:
        return self._backend.kernel(case).is_portable(case)

    def transcribe(self, case: Case, wanted: Wanted) -> Transcript:
        return transcribe(self._caller(case), case, wanted)

    def neighbours(self, case: Case, wanted: Wanted) -> dict[str, bool]:
        return neighbours(self._caller(case), case, wanted)

    def _caller(self, case: Case) -> Caller:
        return caller_for(case, self._backend, self._beat, False, self._patch)

    def sample(self, slot: int, number: int, anew: bool, core: int | None) -> float:
        return self._samplers[slot].sample(number, anew, core)

    def load(self, cases: Sequence[Case], slot: int) -> int:
        """Get cases ready for `sample`. Gives the calls in a sample, or 0 if it cannot run them."""
        self._samplers.pop(slot, None)
        if cases[0].ranks > 1:
            return 0
        try:
            _require(self._backend, cases)
            with self._backend.declining(cases[0]):
                self._samplers[slot] = Sampler(self._backend, cases, self._beat)
        except Unsupported:
            return 0
        return self._samplers[slot].number

    def sample_round(self, id: str) -> Timing | None:
        if id not in self._timers:
            self._timers[id] = Timer(self._backend, last_case(id), self._beat)
        if timing := self._timers[id].sample_round():
            del self._timers[id]
        return timing


def measure(
    backend: Backend,
    id: str,
    calls: int,
    beat: Callable[[], None],
    derive: bool = True,
    patch: Patch | None = None,
) -> tuple[Record, bool]:
    """The record of a case or a sequence, and whether it has left the worker unfit."""
    steps, patch = steps_of(parse_id(id)), patch or Patch()
    record = Record(id, Status.OK)
    try:
        record = replace(record, emulated=any(backend.kernel(case).emulated for case in steps))
        _require(backend, steps)
    except Unsupported as reason:
        return _unsupported(record, reason), False
    try:
        for step, case in enumerate(steps):
            caller = caller_for(case, backend, beat, derive, patch)
            with backend.declining(case), patch.watched():
                found = check_of(caller, replace(case, calls=max(case.calls, calls))).run()
            faults = (*record.faults, *(replace(fault, step=step) for fault in found.faults))
            total = record.calls + found.calls
            record = replace(found, id=id, faults=faults, calls=total, emulated=record.emulated)
        record = replace(record, bypassed=patch.idle)
        if record.faults:
            return replace(record, status=Status.WRONG), False
    except Unsupported as reason:
        return _unsupported(record, reason), not backend.device.survives_errors()
    except Exception as error:
        _print_traceback(error)
        crashed = replace(record, status=Status.CRASHED, crash=Crash.RAISED, reason=summary(error))
        return crashed, not backend.device.survives_errors()
    return record, False


def scan_case(
    backend: Backend, case: Case, beat: Callable[[], None], patch: Patch | None = None
) -> tuple[Record, Scanned | None]:
    """The record that stands if no output looks wrong. A crash is raised."""
    record, patch = Record(format_id(case), Status.OK, depth=Depth.SCAN, calls=1), patch or Patch()
    try:
        emulated = backend.kernel(case).emulated
        _require(backend, [case], scanned=True)
        with backend.declining(case), patch.watched():
            found = scan(Caller(backend, beat), case)
    except Unsupported as reason:
        depth = Depth.NONE if isinstance(reason, TooLarge) else Depth.FULL
        return Record(record.id, Status.UNSUPPORTED, depth=depth, reason=str(reason)), None
    return replace(record, emulated=emulated, bypassed=patch.idle), found


def _unsupported(record: Record, reason: Unsupported) -> Record:
    infra = isinstance(reason, TooLarge)
    return replace(record, status=Status.UNSUPPORTED, reason=str(reason), infra=infra)


def _require(backend: Backend, cases: Sequence[Case], scanned: bool = False) -> None:
    available = min(machine.memory(), machine.address_space_left(os.getpid()))
    for case in cases:
        machine.require_memory(case, available, scanned=scanned)
        backend.require(case)


def _print_traceback(error: BaseException) -> None:
    own = traceback.format_exc(limit=-SHOWN_FRAMES)
    print(error.report if isinstance(error, RankFailed) else own, file=sys.stderr, flush=True)
