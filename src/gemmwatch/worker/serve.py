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
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gemmwatch.backends.backend import Backend
from gemmwatch.backends.declared import DeclaredKernels
from gemmwatch.backends.importing import from_home, load_kernel
from gemmwatch.backends.names import BACKENDS
from gemmwatch.backends.opening import open_backend
from gemmwatch.checks import upstream
from gemmwatch.checks.caller import Caller
from gemmwatch.checks.first_product import first_product
from gemmwatch.checks.scan import Scanned
from gemmwatch.checks.transcript import Transcript, Wanted, neighbours, transcribe
from gemmwatch.devices.heap import keep_heap, settle_heap
from gemmwatch.errors import CannotRun, Unsupported, summary
from gemmwatch.ops.cases import Case
from gemmwatch.ops.ids import last_case
from gemmwatch.records.record import Record, Timing
from gemmwatch.worker import rates
from gemmwatch.worker.installation import installation
from gemmwatch.worker.measuring import allowance_for, measure, require, scan_case, traceback_of
from gemmwatch.worker.pairing import Sampler
from gemmwatch.worker.patching import Patch, apply_patch
from gemmwatch.worker.pipe import Greeting, Start, decode, encode
from gemmwatch.worker.ranked_caller import caller_for, end_ranks
from gemmwatch.worker.timing import Timer

_BEAT_SECONDS = 0.25
_REUSED_ELEMENTS = 1 << 23  # in fp32, the 32 MiB up to which malloc reuses memory by itself
_BYTES_PER_ELEMENT = 12  # a scan holds about three copies of its tensors, in fp32 at most
_HUGE_ELEMENTS = 1 << 31  # past three tensors of the largest budget


def serve(requests_fd: int, replies_fd: int, start: Start) -> None:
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
        functions = [(load_kernel(*origin), origin) for origin in start.kernels]
        declared = DeclaredKernels(functions, start.backend) if functions else None
        backend = declared.backend if declared else open_backend(start.backend)
        greeting = _greeting(backend)
        send(value=_with_kernels(greeting, declared, start) if declared else greeting)
    except CannotRun as error:
        send(error=str(error))
        return
    gc.freeze()  # or each full collection walks the whole framework
    gc.enable()
    handler = RequestHandler(backend, beat, declared)
    for request in map(decode, os.fdopen(requests_fd, "rb")):
        try:
            send(value=getattr(handler, request["method"])(*request["arguments"]))
        except (Exception, SystemExit) as error:
            print(traceback_of(error), file=sys.stderr, flush=True)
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


def _with_kernels(greeting: Greeting, declared: DeclaredKernels, start: Start) -> Greeting:
    """The platform names the kernels, and its version is that of the package that is tracked."""
    platform = greeting.platform
    switches = platform.switches | {"kernels": ", ".join(each.name for each in declared.domains)}
    if start.package:
        package, distribution = start.package
        switches[platform.package] = platform.version
        platform = replace(
            platform, package=package, version=metadata.version(distribution), commit=""
        )
    limits = [(domain.name, domain.limits) for domain in declared.domains]
    return Greeting(replace(platform, switches=switches), [], greeting.first_product, limits)


def _prepare_heap(case: Case) -> None:
    """A huge case gives its memory back, or the next would seem not to fit under `ulimit -v`."""
    if case.elements < _HUGE_ELEMENTS:
        keep_heap(_BYTES_PER_ELEMENT * case.elements)
    else:
        settle_heap()


class RequestHandler:
    """What stays in the worker from one request to the next."""

    def __init__(
        self, backend: Backend, beat: Callable[[], None], declared: DeclaredKernels | None = None
    ) -> None:
        self._declared = declared
        self._backend, self._beat, self._patch = backend, beat, Patch()
        self._samplers: dict[int, Sampler] = {}
        self._timers: dict[str, Timer] = {}

    installation = staticmethod(installation)

    def patch(self, path: str) -> None:
        self._patch = apply_patch(Path(path), self._backend.device.describe)

    def check(self, id: str, calls: int, derive: bool) -> tuple[Record, bool]:
        self._samplers.clear()
        if (case := last_case(id)).elements >= _REUSED_ELEMENTS:
            _prepare_heap(case)
        record, unfit = measure(self._backend, id, calls, self._beat, derive, self._patch)
        if record.stderr:  # the controller reads it together with what the library has printed
            print(record.stderr, file=sys.stderr, flush=True)
        return record, unfit

    def refusals(self, place: int, cases: Sequence[Case]) -> list[str]:
        assert self._declared
        return self._declared.refusals(place, cases)

    def allowance(self, ids: Sequence[str]) -> str | None:
        assert self._declared
        return allowance_for(self._declared, ids, self._beat)

    def scan(self, case: Case) -> tuple[Record, Scanned | None]:
        self._samplers.clear()
        end_ranks()  # the scan comes after the sweeps, and needs the most memory
        _prepare_heap(case)
        return scan_case(self._backend, case, self._beat, self._patch)

    def is_portable(self, case: Case) -> bool:
        return self._backend.kernel(case).is_portable(case)

    def transcribe(self, case: Case, wanted: Wanted) -> Transcript:
        found = transcribe(self._caller(case), case, wanted)
        if not self._patch.path:
            return found
        start = [
            f"patch = os.path.expanduser({from_home(str(self._patch.path))!r})  # the workaround",
            "sys.path.append(os.path.dirname(patch))",
            "patched = runpy.run_path(patch)",
        ]
        imports = found.imports | {"import os", "import runpy"}
        return replace(found, imports=imports, start=start + found.start)

    def neighbours(self, case: Case, wanted: Wanted) -> dict[str, bool]:
        return neighbours(self._caller(case), case, wanted)

    def entry_point(self, case: Case, wanted: Wanted) -> str:
        return upstream.entry_point(self._caller(case), case, wanted)

    def sum_of_ones(self, case: Case, wanted: Wanted) -> tuple[float, float] | None:
        return upstream.sum_of_ones(self._caller(case), case, wanted)

    def _caller(self, case: Case) -> Caller:
        return caller_for(case, self._backend, self._beat, False, self._patch)

    def rate(self, case: Case, name: str, *arguments: object) -> float:
        """From the function of that name in `rates`."""
        return float(getattr(rates, name)(self._backend, *arguments))

    def sample(self, slot: int, number: int, anew: bool, core: int | None) -> float:
        return self._samplers[slot].sample(number, anew, core)

    def load(self, cases: Sequence[Case], slot: int) -> int:
        """Get cases ready for `sample`. Gives the calls in a sample, or 0 if it cannot run them."""
        self._samplers.pop(slot, None)
        if cases[0].ranks > 1:
            return 0
        try:
            require(self._backend, cases)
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
