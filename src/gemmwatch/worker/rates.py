"""Measure what the device can reach: operations, bytes and launches in a second.

On a CPU, NumPy's own BLAS does it. The library adds its plain product, which may use
instructions for narrow types that NumPy lacks.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gemmwatch.backends.backend import Backend
from gemmwatch.backends.device import Device, Launch
from gemmwatch.devices import machine
from gemmwatch.devices.datasheets import datasheet
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import Scale

# The best of several tries counts, as a disturbance only ever slows. Each takes about a
# millisecond, so that some fit between two interruptions even on a busy machine.
_TRIES, _LIBRARY_TRIES = 6, 3
_SIDE = 320  # large enough for a BLAS's peak
_STREAMED_BYTES = 1 << 25  # by each thread in one try
_SIDES = [128 << step for step in range(7)]
_SATURATING_SECONDS = 0.002  # a product that takes this long fills any device
_LAUNCHES = 20


def arithmetic(backend: Backend, dtype: Dtype, with_library: bool) -> float:
    """Any narrow type can be widened to fp32, so its peak is at least that of fp32."""
    device = backend.device
    sheet = datasheet(device.describe().device)
    rates = [1e12 * (sheet.fp32 if dtype is Dtype.FP32 else sheet.half)]
    if device.scale is Scale.CPU:
        square = np.ones((_SIDE, _SIDE), np.float32)
        rates.append(_threaded(device, 2 * _SIDE**3, lambda _: square @ square))
    if with_library:
        rates.append(_plain_product(backend, dtype))
    return max(rates)


def bandwidth(backend: Backend, size: int) -> float:
    """In going over `size` bytes again and again."""
    device = backend.device
    if device.scale is not Scale.CPU:
        seconds = _best(device, doubling(device, size // 8), 4)
        return max(size / seconds, 1e9 * datasheet(device.describe().device).gb_per_s)
    threads = _threads(device)
    shares = np.ones((threads, 2, size // 8 // threads), np.float32)
    passes = max(_STREAMED_BYTES // shares[0].nbytes, 1)

    def stream(thread: int) -> None:
        """Many dot products in one call, so that it does not need Python's lock in between."""
        row, column = shares[thread, :1], shares[thread, 1:].T
        np.matmul(np.broadcast_to(row, (passes, *row.shape)), column)

    return _threaded(device, passes * shares[0].nbytes, stream)


def launches(backend: Backend) -> float:
    """Of the least work that the framework can be asked for."""
    return 1 / _best(backend.device, doubling(backend.device, 1), _LAUNCHES)


def doubling(device: Device, elements: int) -> Launch:
    """A call that reads and writes this many fp32 values."""
    return device.forward(lambda x: x + x, {"x": device.upload(np.ones(elements, np.float32))})


def _plain_product(backend: Backend, dtype: Dtype) -> float:
    device, rates = backend.device, []
    tile = np.random.default_rng(0).standard_normal((_SIDES[0],) * 2).astype(dtype.info.storage)
    for side in _SIDES:
        values = np.tile(tile, (side // len(tile),) * 2)
        operands = {name: device.upload(values) for name in "ab"}
        launch, waits = device.forward(backend.matmul, operands), []
        for _ in range(_LIBRARY_TRIES):
            start = time.monotonic()
            rates.append(2 * side**3 / device.time(launch, 1))
            waits.append(time.monotonic() - start)
        if min(waits) > _SATURATING_SECONDS:  # not by the device's timer, which may miss work
            break
    return max(rates)


def _best(device: Device, launch: Launch, number: int) -> float:
    return min(device.time(launch, number) for _ in range(_TRIES))


def _threads(device: Device) -> int:
    return min(device.describe().threads or machine.cores(), machine.cores())


def _threaded(device: Device, work: int, task: Callable[[int], object]) -> float:
    """The rate when each of the host's threads does `work`. The worker's BLAS has only one."""

    def seconds(thread: int) -> float:
        start = time.monotonic()
        task(thread)
        return time.monotonic() - start

    def rate(thread: int) -> float:
        return work / min(seconds(thread) for _ in range(_TRIES))

    with ThreadPoolExecutor(_threads(device)) as pool:
        return sum(pool.map(rate, range(_threads(device))))
