"""Time a case: Gaussian inputs, unpoisoned memory, warm calls."""

import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gemmwatch.backends.base import Backend, Call, Tensors
from gemmwatch.ops.cases import Case, Gemm, Pass, Quantize
from gemmwatch.ops.ids import seed_of
from gemmwatch.ops.probe import Probe
from gemmwatch.ops.quantize_probes import QuantizeProbes
from gemmwatch.ops.real_probes import RealProbes
from gemmwatch.oracle.draws import Draws
from gemmwatch.results.records import Scale, Timing
from gemmwatch.worker.caller import Loaded, inference
from gemmwatch.worker.heap import settle_heap, stir_heap
from gemmwatch.worker.sampling import Pace, is_enough, median_interval

_CPU_PACE = Pace(warm=0.005, sample=0.002, settled=0.04, budget=0.1)
_GPU_PACE = Pace(warm=0.02, sample=0.004, settled=0.1, budget=0.5)
_TURN_SECONDS = 0.0004  # short, so that both workers of a pair meet the same disturbances
_TURN_WARM_SECONDS = 0.002
_COPIED_BYTES = 1 << 25
_MOST_COPIES = 6
_SAMPLES_PER_COPY = 6  # even, as each side leads in one of two pairs


def time_case(backend: Backend, case: Case, beat: Callable[[], None]) -> Timing:
    return time_call(backend, case, timed_call(backend, case), beat)


def time_call(backend: Backend, case: Case, call: Call, beat: Callable[[], None]) -> Timing:
    kernels = backend.kernels(call)  # first, so that any trace a profiler leaves is on every case
    pace = _CPU_PACE if backend.scale is Scale.CPU else _GPU_PACE
    number = _warm_up(backend, call, pace.warm, pace.sample)
    samples: list[float] = []
    start = time.perf_counter()
    while not is_enough(samples, time.perf_counter() - start, pace):
        beat()
        samples.append(float(f"{backend.time(call, number):.5g}"))
    median = statistics.median(samples)
    low, high = median_interval(samples)
    return Timing(
        samples=tuple(samples),
        number=number,
        median=median,
        low=low,
        high=high,
        cache=backend.cache,
        tflops=float(f"{case.flops / median / 1e12:.4g}"),
        gb_per_s=float(f"{case.bytes_moved / median / 1e9:.4g}"),
        kernels=kernels,
    )


class Sampler:
    """Short samples of some cases, called one after another, to be taken in turn with others.

    Where operands lie in memory can move a kernel's time by a few per cent for as long as they
    stay there. So the samples go round several copies.
    """

    def __init__(self, backend: Backend, cases: Sequence[Case], beat: Callable[[], None]) -> None:
        self._backend, self._taken = backend, 0
        probes = [_probe(backend, case) for case in cases]
        moved = max(sum(case.bytes_moved for case in cases), 1)
        copies = min(max(_COPIED_BYTES // moved, 1), _MOST_COPIES)
        self._calls = [_in_turn([_call(backend, each) for each in probes]) for _ in range(copies)]
        beat()
        self.number = _warm_up(backend, self._calls[0], _TURN_WARM_SECONDS, _TURN_SECONDS)

    def sample(self, number: int) -> float:
        turn, place = divmod(self._taken, _SAMPLES_PER_COPY)
        self._taken += 1
        call = self._calls[turn % len(self._calls)]
        stir_heap()
        with _on_first_core():
            if place == 0 or number > 1:  # a short call would feel what the other worker evicted
                call()
            return self._backend.time(call, number)


def _in_turn(calls: list[Call]) -> Call:
    def loop() -> Tensors:
        for call in calls:
            call()
        return {}

    return loop if len(calls) > 1 else calls[0]


@contextmanager
def _on_first_core() -> Iterator[None]:
    """Left alone, each worker keeps to a core of its own, and cores are not equally fast.

    Only this thread moves: the library started its own while warming up.
    """
    if sys.platform != "linux":
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def timed_call(backend: Backend, case: Case) -> Call:
    return _call(backend, _probe(backend, case))


def timed_operands(backend: Backend, case: Case) -> Tensors:
    return Loaded(backend, _probe(backend, case)).tensors


def _probe(backend: Backend, case: Case) -> Probe:
    draws = Draws(seed_of(case))
    if isinstance(case, Quantize):
        return QuantizeProbes(case, draws).gaussian()
    assert isinstance(case, Gemm)
    return RealProbes(case, backend.contract(case), draws).gaussian()


def _call(backend: Backend, probe: Probe) -> Call:
    settle_heap()
    case, tensors = probe.case, Loaded(backend, probe).tensors
    if isinstance(case, Gemm) and case.time is Pass.BACKWARD:
        return backend.backward(case, tensors)[1]
    return inference(backend, case, tensors)


def _warm_up(backend: Backend, call: Call, seconds: float, sample_seconds: float) -> int:
    """Call until warm, and return how many calls make a sample."""
    call()
    number, warm = 1, time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        backend.time(call, number)
        end = time.perf_counter()
        number = math.ceil(number * sample_seconds / (end - start))
        if end > warm:
            return number
