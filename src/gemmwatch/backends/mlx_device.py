"""MLX on its default device: Metal on a Mac, CUDA if it was built for it, or the CPU."""

import os
import platform
import re
from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from gemmwatch.backends import mlx_modes, mlx_tensors
from gemmwatch.backends.arithmetic import Arithmetic
from gemmwatch.backends.device import Device, Function, Launch, Tensor, Tensors
from gemmwatch.backends.kernel import bound
from gemmwatch.backends.mlx_queue import Queue
from gemmwatch.backends.mlx_tensors import evaluated
from gemmwatch.devices import machine
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Array, Dtype
from gemmwatch.records.record import Platform, Scale

_BF16 = Dtype.BF16.info.storage


class Mlx(Device):
    name = "mlx"
    package = "mlx"
    tensors = mlx_tensors
    word = "uint32"
    modes = mlx_modes.MODES

    def __init__(self) -> None:
        super().__init__()
        self.version = tuple(map(int, re.findall(r"\d+", mx.__version__)[:3]))
        self.on_cpu = mx.default_device() == mx.cpu
        self.on_metal = not self.on_cpu and mx.metal.is_available()
        self.on_cuda = not (self.on_cpu or self.on_metal)
        self.scale = Scale.CPU if self.on_cpu else Scale.LAPTOP if self.on_metal else Scale.SERVER
        self._info = self._device_info()
        self.architecture: str = self._info.get("architecture", "")
        self.memory = self._info.get("total_memory")  # only CUDA gives it
        self._queue: Queue | None = None

    def _device_info(self) -> dict[str, Any]:
        if self.on_cpu:
            return {}
        if hasattr(mx, "device_info"):  # from 0.30.4
            return dict(mx.device_info())
        return dict(mx.metal.device_info()) if self.on_metal else {"device_name": "NVIDIA GPU"}

    def describe(self) -> Platform:
        threads = os.environ.get("OMP_NUM_THREADS", "")
        return self._platform(
            {"default_device": "cpu" if self.on_cpu else "gpu"},
            version=mx.__version__,
            commit=mx.__version__.partition("+")[2],  # only a build from source has one
            device=self._info.get("device_name") or machine.processor(),
            driver=f"macOS {platform.mac_ver()[0]}" if mx.metal.is_available() else "",
            threads=int(threads) if threads.isdigit() else None,
        )

    def refusals(self, dtype: Dtype, elements: int) -> dict[str, str]:
        return {"greater than the maximum allowed buffer size": "too large for one Metal buffer"}

    def contract(self, dtype: Dtype, gradient: str = "") -> Contract:
        facts = Arithmetic(os.environ, architecture=self.architecture, version=self.version)
        on_gpu = facts.mlx_metal if self.on_metal else facts.mlx_cuda
        return (facts.mlx_cpu if self.on_cpu else on_gpu)(dtype, gradient)

    def upload(self, array: Array) -> Tensor:
        if array.dtype != _BF16:
            return mx.array(array)
        return evaluated(mx.array(array.view(np.uint16)).view(mx.bfloat16))

    def overwrite(self, memory: Tensor, array: Array) -> None:
        # MLX has no in-place update that its views would see, so this writes to the buffer.
        self.download(memory)[...] = array

    def download(self, tensor: Tensor) -> Array:
        if tensor.dtype != mx.bfloat16:
            return np.asarray(memoryview(evaluated(tensor)))
        return np.asarray(memoryview(evaluated(tensor.view(mx.uint16)))).view(_BF16)

    def poison(self, sizes: list[int]) -> None:
        mx.clear_cache()
        held = [mx.array(np.full(size, 0xFF, np.uint8)) for size in sizes]
        held.clear()

    def forward(self, function: Function, arguments: Tensors) -> Launch:
        launch = bound(function, arguments)
        return lambda: self._finish(launch())

    def backward(
        self, function: Function, arguments: Tensors, names: Sequence[str], dy: Tensor
    ) -> tuple[Tensor, Launch]:
        return mlx_tensors.backward(function, arguments, names, dy, self._finish)

    def _finish(self, results: Any) -> Any:
        if self._queue:
            self._queue.add(results)
        else:
            mx.eval(results)
        return results

    def synchronize(self) -> None:
        if self._queue:
            self._queue.wait()

    def time(self, launch: Launch, number: int) -> float:
        """On Metal, evaluating each call by itself would time the round trip to the GPU."""
        self._queue = Queue() if self.on_metal else None
        try:
            return super().time(launch, number)
        finally:
            self._queue = None
