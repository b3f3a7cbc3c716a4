"""Time a case: Gaussian inputs, unpoisoned memory, warm calls."""

import math
import statistics
import time
from collections.abc import Callable

from gemmwatch.backends.backend import Backend
from gemmwatch.backends.device import Launch
from gemmwatch.checks.caller import Loaded
from gemmwatch.devices.heap import settle_heap
from gemmwatch.ops.cases import Case
from gemmwatch.ops.ids import seed_of
from gemmwatch.ops.options import Pass
from gemmwatch.ops.probe import Probe
from gemmwatch.ops.quantize_probes import QuantizeProbes
from gemmwatch.ops.real_probes import RealProbes
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Scale, Timing
from gemmwatch.stats.stopping import TimingConfig, is_enough, median_interval
from gemmwatch.worker.disturbance import DisturbanceMonitor

CONFIGS = {
    Scale.CPU: TimingConfig(warm=0.002, sample=0.002, settled=0.04, budget=0.1),
    # Metal is timed on the host's clock, so a sample holds one synchronisation of 0.2 ms, here
    # 0.5% of it. After a pause, the GPU was seen to need 50 ms of work to regain its clock speed.
    Scale.LAPTOP: TimingConfig(warm=0.2, sample=0.04, settled=0.8, budget=1.2),
    Scale.SERVER: TimingConfig(warm=0.02, sample=0.004, settled=0.1, budget=0.5),
}
_QUICK_SECONDS = 0.01  # a longer call is not worth warming up again for each sample
_REFILLING_CALLS = 5  # a large cache keeps operands only once it has seen them a few times


class Timer:
    """Times a case in rounds, between which other cases may have theirs."""

    def __init__(self, backend: Backend, case: Case, beat: Callable[[], None]) -> None:
        self._backend, self._case, self._beat = backend, case, beat
        self._call = timed_call(backend, timed_probe(backend, case))
        # First, so that any trace a profiler leaves is on every case.
        self._kernels = backend.device.profile(self._call)
        self._monitor = DisturbanceMonitor(backend.device)
        self._config = CONFIGS[backend.device.scale]
        self._number, seconds = warm_up(backend, self._call, self._config.warm, self._config.sample)
        self._shares = backend.device.scale is Scale.CPU and seconds < _QUICK_SECONDS
        self._samples: list[float] = []
        self._starts: list[float] = []
        self._spent = 0.0

    def sample_round(self) -> Timing | None:
        """None while it needs more rounds. On a GPU, or for a slow call, it needs only one."""
        while True:
            self._sample()
            # The first round may have come long before the others.
            spanned = time.perf_counter() - self._starts[:2][-1]
            if is_enough(self._samples, self._spent, spanned, self._config):
                return self._timing()
            if self._shares:
                return None

    def _sample(self) -> None:
        start, number = time.perf_counter(), self._number
        self._starts.append(start)
        self._beat()
        self._monitor.sample_reference()
        if self._shares:
            # After other work, a kernel is 5% slow for a millisecond and 1% for the next.
            self._backend.device.time(self._call, max(number, min(number + 1, _REFILLING_CALLS)))
        self._samples.append(float(f"{self._backend.device.time(self._call, number):.5g}"))
        self._spent += time.perf_counter() - start

    def _timing(self) -> Timing:
        median = statistics.median(self._samples)
        low, high = median_interval(self._samples)
        return Timing(
            samples=tuple(self._samples),
            number=self._number,
            median=median,
            low=low,
            high=high,
            cache=self._backend.device.cache,
            tflops=float(f"{self._case.flops / median / 1e12:.4g}"),
            gb_per_s=float(f"{self._case.bytes_moved / median / 1e9:.4g}"),
            kernels=self._kernels,
            reference=self._monitor.reference,
            disturbed=self._monitor.finding(median, low, high),
        )


def timed_probe(backend: Backend, case: Case) -> Probe:
    rng = Rng(seed_of(case))
    if case.quantizes:
        return QuantizeProbes(case, rng).gaussian()
    return RealProbes(case, backend.contracts(case)[case.outputs[0]], rng).gaussian()


def timed_call(backend: Backend, probe: Probe) -> Launch:
    settle_heap()
    case, tensors = probe.case, Loaded(backend, probe).tensors
    if case.time is Pass.BACKWARD:
        return backend.backward(case, tensors)[1]
    return backend.forward(case, tensors)


def warm_up(backend: Backend, call: Launch, seconds: float, sample: float) -> tuple[int, float]:
    """Launch until warm. Gives how many calls last `sample` seconds, and the seconds of one."""
    call()
    number, warm = 1, time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        backend.device.time(call, number)
        end = time.perf_counter()
        each = (end - start) / number
        number = math.ceil(sample / each)
        if end > warm:
            return number, each
