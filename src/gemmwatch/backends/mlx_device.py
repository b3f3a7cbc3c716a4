"""MLX on its default device: Metal on a Mac, otherwise the CPU."""

import os
import platform
import re

import mlx.core as mx
import numpy as np

from gemmwatch.backends import mlx_metal, mlx_tensors
from gemmwatch.backends.device import Device, Function, Launch, Tensor, Tensors
from gemmwatch.backends.kernel import bound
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

    def __init__(self) -> None:
        super().__init__()
        self.version = tuple(map(int, re.findall(r"\d+", mx.__version__)[:3]))
        self.on_cpu = mx.default_device() == mx.cpu
        self.on_metal = not self.on_cpu and mx.metal.is_available()
        self.scale = Scale.CPU if self.on_cpu else Scale.LAPTOP
        self._info = (
            {} if self.on_cpu else (getattr(mx, "device_info", None) or mx.metal.device_info)()
        )
        self.architecture: str = self._info.get("architecture", "")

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
        if self.on_cpu:
            return Contract()
        # Apple's GPUs have TF32 from generation 17, the M5; all of NVIDIA's that MLX runs on do.
        accelerated = not 0 < mlx_metal.generation(self.architecture) < 17
        # db is a plain sum, so it passes through no matrix unit.
        tf32 = accelerated and os.environ.get("MLX_ENABLE_TF32") != "0" and gradient != "db"
        bits = 11 if tf32 else 24
        return Contract(operand_bits=bits, flushes=dtype is not Dtype.FP16, truncates=accelerated)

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
        return lambda: evaluated(launch())

    def synchronize(self) -> None:
        """Every call evaluates its results."""
