"""Notice, while a case is timed, that the machine is not as it should be."""

import statistics
import time
from collections.abc import Callable
from functools import cache

import numpy as np

from gemmwatch.backends.device import Device
from gemmwatch.devices.load import Usage
from gemmwatch.devices.power import on_battery
from gemmwatch.devices.throttling import open_monitor
from gemmwatch.records.record import Disturbance, Scale
from gemmwatch.worker.rates import doubling

_WIDEST = 0.25  # the half-width of an interval, over its median; a CPU's speed shifts by this much
_SIDE = 96  # of the CPU's reference product, which takes 30 µs and stays within L2
_GPU_ELEMENTS = 1 << 24  # beyond a GPU's caches

_gpu_monitor = cache(open_monitor)


class DisturbanceMonitor:
    """Covers one case, from its first sample to its last."""

    def __init__(self, device: Device) -> None:
        self._is_throttled = _gpu_monitor() if device.scale is Scale.SERVER else None
        self._kernel = _reference_kernel(device)
        self._references: list[float] = []
        self._start = Usage.now()

    def sample_reference(self) -> None:
        self._references.append(self._kernel())

    @property
    def reference(self) -> float:
        """Only the controller knows what is usual on this machine, so it judges this."""
        return float(f"{statistics.median(self._references):.4g}")

    def finding(self, median: float, low: float, high: float) -> Disturbance | None:
        """To be asked straight after the last sample, while a GPU still shows its state."""
        crowded = Usage.now().was_crowded_since(self._start)
        if self._is_throttled and self._is_throttled():
            return Disturbance.THROTTLED
        if on_battery():
            return Disturbance.BATTERY
        if crowded:
            return Disturbance.LOAD
        return Disturbance.SCATTER if high - low > 2 * _WIDEST * median else None


@cache
def _reference_kernel(device: Device) -> Callable[[], float]:
    """Gives its seconds. It is none of the library's GEMMs, so a slow build does not slow it."""
    if device.scale is not Scale.CPU:
        launch = doubling(device, _GPU_ELEMENTS)
        return lambda: device.time(launch, 1)
    a, b, product = np.ones((3, _SIDE, _SIDE), np.float32)

    def multiply() -> float:
        start = time.monotonic()
        np.matmul(a, b, product)
        return time.monotonic() - start

    return lambda: min(multiply(), multiply())
