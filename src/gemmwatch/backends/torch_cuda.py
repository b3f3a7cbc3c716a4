"""torch on CUDA and ROCm."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from gemmwatch.backends.device import Function, Launch, Mode, Tensor
from gemmwatch.backends.torch_cuda_start import start_gpu
from gemmwatch.backends.torch_device import TorchDevice
from gemmwatch.devices.gpus import Hardware, amd_as_probed
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import Platform, Scale

_REDUCTIONS = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")
_NARROW_SUMS = (*_REDUCTIONS, "allow_fp16_accumulation")
_FLAGS = (*_NARROW_SUMS, "fp32_precision")
_FLUSH_BYTES = 256 << 20  # several times any L2, and long enough to hide the next launch
_NAME_LENGTH = 200  # a CUTLASS kernel's name runs to thousands of characters
_DRIVER_FILES = (Path("/proc/driver/nvidia/version"), Path("/sys/module/amdgpu/version"))


class TorchCuda(TorchDevice):
    name = "torch-cuda"
    type = "cuda"
    scale = Scale.SERVER
    cache = "cold L2"

    def __init__(self) -> None:
        self._properties = start_gpu()
        self.memory = self._properties.total_memory
        self.capability = 0 if torch.version.hip else self._properties.major
        self.architecture = self._properties.gcnArchName if torch.version.hip else ""
        super().__init__()

    def describe(self) -> Platform:
        matmul = torch.backends.cuda.matmul
        flags = {name: str(getattr(matmul, name)) for name in _FLAGS if hasattr(matmul, name)}
        runtime = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
        texts = (path.read_text() for path in _DRIVER_FILES if path.exists())
        version = re.search(r"\d+\.\d+(\.\d+)?", " ".join(texts))
        driver = f"{version[0]}, {runtime}" if version else runtime
        name = self._properties.name
        if torch.version.hip:  # features follow the architecture, as in gfx942:sramecc+:xnack-
            name = str(amd_as_probed(Hardware(name, self._properties.gcnArchName.split(":")[0])))
        return self._describe(name, driver, flags)

    def contract(self, dtype: Dtype, gradient: str = "") -> Contract:
        return self.arithmetic.torch_cuda(dtype, gradient)

    def strict(self, dtype: Dtype) -> Mode | None:
        names = [*_REDUCTIONS, *self._chosen.keys() & _NARROW_SUMS]
        return None if dtype is Dtype.FP32 else Mode(turned_off, {"names": names})

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    @cached_property
    def _flush(self) -> Tensor:
        return torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device=self.type)

    def time(self, launch: Launch, number: int) -> float:
        spans = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(number)]
        for start, end in spans:
            self._flush.zero_()
            start.record()
            launch()
            end.record()
        self.synchronize()
        return float(sum(start.elapsed_time(end) for start, end in spans)) / number / 1000

    def profile(self, launch: Launch) -> tuple[str, ...]:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            launch()
            self.synchronize()
        launched = (e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA)
        return tuple(dict.fromkeys(event.name[:_NAME_LENGTH] for event in launched))


def turned_off(function: Function, names: list[str]) -> Function:
    def call() -> Any:
        matmul = torch.backends.cuda.matmul
        before = {name: getattr(matmul, name) for name in names}
        try:
            for name in names:
                setattr(matmul, name, False)
            return function()
        finally:
            for name, value in before.items():
                setattr(matmul, name, value)

    return call
