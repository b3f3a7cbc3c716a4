"""The worker's side of the pipe: one JSON object per line, each way.

It sends {"platform"} or {"error"} once. Then it answers each request, with a {"beat"} now and then
while it works:

    {"id", "calls"}            {"record", "tainted"}   check a case
    {..., "derive": false}                             and make no call at any other size
    {"turn"}                   {"timing"} or {"error"} time it for a turn; null if it needs more
    {"patch"}                  {"error"}               apply a workaround; the error may be empty
    {"traits"}                 {"traits"}              what the adapter knows of a case
    {"load", "slot"}           {"number"}              get cases ready for sampling; 0 if it cannot
    {"sample", "slot"}         {"seconds"}             time that many calls of them
"""

import faulthandler
import gc
import json
import os
import resource
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gemmwatch import machine
from gemmwatch.backends.base import Backend, declining
from gemmwatch.backends.opening import open_backend
from gemmwatch.errors import CannotRun, Unsupported
from gemmwatch.ops.cases import Case, steps_of
from gemmwatch.ops.ids import parse_id
from gemmwatch.results.records import Record, Status, to_json
from gemmwatch.worker.caller import Caller
from gemmwatch.worker.checking import check
from gemmwatch.worker.pairing import Sampler
from gemmwatch.worker.patching import Patch, apply_patch
from gemmwatch.worker.timing import Timer

_BEAT_SECONDS = 0.25
_SHOWN_FRAMES = 3  # the library's end of a traceback; the rest is ours


def serve(requests_fd: int, replies_fd: int, backend_name: str | None) -> None:
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    np.seterr(all="ignore")  # NaN and overflow are what some probes are made of
    replies, last_sent = os.fdopen(replies_fd, "w"), time.monotonic()

    def send(**message: Any) -> None:
        nonlocal last_sent
        print(json.dumps(message), file=replies, flush=True)
        last_sent = time.monotonic()

    def beat() -> None:
        if time.monotonic() - last_sent > _BEAT_SECONDS:
            send(beat=True)

    try:
        backend = open_backend(backend_name)
    except CannotRun as error:
        send(error=str(error))
        return
    send(platform=to_json(backend.describe()))
    gc.freeze()  # or each full collection walks the whole framework
    gc.enable()
    patch = Patch()
    samplers: dict[int, Sampler] = {}
    timers: dict[str, Timer] = {}
    for request in map(json.loads, os.fdopen(requests_fd)):
        if "patch" in request:
            try:
                patch = apply_patch(Path(request["patch"]))
                send(error="")
            except (Exception, SystemExit) as error:
                send(error=_summary(error))
        elif "traits" in request:
            send(traits=to_json(backend.traits(steps_of(parse_id(request["traits"]))[-1])))
        elif "load" in request:
            samplers.pop(request["slot"], None)
            try:
                cases = [steps_of(parse_id(id))[-1] for id in request["load"]]
                _require(backend, cases)
                with declining(backend, cases[0]):
                    samplers[request["slot"]] = Sampler(backend, cases, beat)
                send(number=samplers[request["slot"]].number)
            except Unsupported:
                send(number=0)
        elif "sample" in request:
            send(seconds=samplers[request["slot"]].sample(request["sample"]))
        elif "turn" in request:
            send(**_turn(backend, timers, request["turn"], beat))
        else:
            samplers.clear()
            asked = request["id"], request["calls"]
            record, tainted = measure(backend, *asked, beat, request["derive"], patch)
            send(record=to_json(record), tainted=tainted)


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
    record = Record(id, Status.OK, emulated=any(map(backend.emulates, steps)))
    try:
        _require(backend, steps)
    except Unsupported as reason:
        return replace(record, status=Status.UNSUPPORTED, reason=str(reason)), False
    try:
        caller = Caller(backend, beat, derive)
        for step, case in enumerate(steps):
            with declining(backend, case), patch.watched():
                found = check(caller, replace(case, calls=max(case.calls, calls)))
            faults = (*record.faults, *(replace(fault, step=step) for fault in found.faults))
            total = record.calls + found.calls
            record = replace(found, id=id, faults=faults, calls=total, emulated=record.emulated)
        record = replace(record, bypassed=patch.idle)
        if record.faults:
            return replace(record, status=Status.WRONG), False
    except Unsupported as reason:
        return replace(
            record, status=Status.UNSUPPORTED, reason=str(reason)
        ), not backend.survives_errors()
    except Exception as error:
        traceback.print_exc(limit=-_SHOWN_FRAMES)
        crashed = replace(record, status=Status.CRASHED, reason=_summary(error))
        return crashed, not backend.survives_errors()
    return record, False


def _turn(
    backend: Backend, timers: dict[str, Timer], id: str, beat: Callable[[], None]
) -> dict[str, Any]:
    try:
        if id not in timers:
            timers[id] = Timer(backend, steps_of(parse_id(id))[-1], beat)
        if (timing := timers[id].turn()) is None:
            return {"timing": None}
    except Exception as error:
        traceback.print_exc(limit=-_SHOWN_FRAMES)
        return {"error": _summary(error)}
    del timers[id]
    return {"timing": to_json(timing)}


def _require(backend: Backend, cases: Sequence[Case]) -> None:
    for case in cases:
        machine.require_memory(case, machine.memory())
        backend.require(case)


def _summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]
