"""torch on CUDA and ROCm."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch

from gemmwatch.backends import torch_scaled_mm
from gemmwatch.backends.base import Call, Tensor, Tensors
from gemmwatch.backends.torch_base import TorchBackend
from gemmwatch.backends.torch_cuda_start import start_gpu
from gemmwatch.devices import machine
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import NVFP4, Case, Gemm
from gemmwatch.ops.layouts import Layout
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import Platform, Scale

_REDUCTIONS = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")
_NARROW_SUMS = (*_REDUCTIONS, "allow_fp16_accumulation")
_FLAGS = (*_NARROW_SUMS, "fp32_precision")
_TF32_BITS, _BF16_BITS = 11, 8
_SPLIT_OPERANDS = (
    "hipBLASLt emulates TF32 with two bf16 parts of each operand, and inf - inf is NaN"
)
_PARTIALS = 64
_FLUSH_BYTES = 256 << 20  # several times any L2, and long enough to hide the next launch
_NAME_LENGTH = 200  # a CUTLASS kernel's name runs to thousands of characters
_MOST_GROUPS = 1023  # the grouped kernel prepares its groups in one thread block
_DRIVER_FILES = (Path("/proc/driver/nvidia/version"), Path("/sys/module/amdgpu/version"))


class TorchCuda(TorchBackend):
    name = "torch-cuda"
    device = "cuda"
    scale = Scale.SERVER
    cache = "cold L2"

    def __init__(self) -> None:
        self._properties = start_gpu()
        super().__init__()

    def describe(self) -> Platform:
        matmul = torch.backends.cuda.matmul
        flags = {name: str(getattr(matmul, name)) for name in _FLAGS if hasattr(matmul, name)}
        runtime = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
        texts = (path.read_text() for path in _DRIVER_FILES if path.exists())
        version = re.search(r"\d+\.\d+(\.\d+)?", " ".join(texts))
        driver = f"{version[0]}, {runtime}" if version else runtime
        return self._describe(self._properties.name, driver, flags)

    def require(self, case: Case) -> None:
        super().require(case)
        machine.require_memory(case, self._properties.total_memory, on_device=True)
        if isinstance(case, Gemm) and case.grouped and self._has_grouped_kernel(case):
            if len(case.m) > _MOST_GROUPS:
                raise Unsupported(f"the grouped kernel takes at most {_MOST_GROUPS} groups")
            # A device assert would enforce this, and ruin the process.
            if Layout.TRANSPOSED in (case.x, case.dy) and any(size % 8 for size in case.m):
                raise Unsupported("groups along a contiguous axis must be multiples of 8")

    def _has_grouped_kernel(self, case: Case) -> bool:
        """Otherwise torch loops over `mm`."""
        hopper_or_blackwell = not torch.version.hip and self._properties.major in (9, 10)
        return hopper_or_blackwell and case.dtype is Dtype.BF16

    def _is_native(self, case: Case) -> bool:
        major, minor = map(int, torch.__version__.split(".")[:2])
        rocm = bool(torch.version.hip)
        return torch_scaled_mm.is_native(case, self._properties.major, rocm, (major, minor))

    def emulates(self, case: Case) -> bool:
        return super().emulates(case) and not self._is_native(case)

    def _kernel(self, case: Gemm, tensors: Tensors) -> Callable[[], Tensor]:
        if isinstance(case, NVFP4) and self._is_native(case):
            return torch_scaled_mm.prepare(case, tensors)
        return super()._kernel(case, tensors)

    def _is_amd(self, *families: str) -> bool:
        return bool(torch.version.hip) and self._properties.gcnArchName.startswith(families)

    def contract(self, case: Case) -> Contract:
        forced = os.environ.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1"
        contract = self._blas_contract(case, tf32=forced or "fp32_precision" in self._chosen)
        if case.dtype is not Dtype.FP16:
            return contract
        if self._is_amd("gfx90a") and os.environ.get("ROCBLAS_INTERNAL_FP16_ALT_IMPL") == "1":
            # It may still flush, since hipBLASLt does not read the variable.
            contract = replace(contract, operand_bits=_BF16_BITS)
        return replace(contract, narrow_accumulator="allow_fp16_accumulation" in self._chosen)

    def _blas_contract(self, case: Case, tf32: bool) -> Contract:
        half = case.dtype is not Dtype.FP32
        split = tf32 and not half and self._is_amd("gfx95", "gfx125")
        return Contract(
            operand_bits=_TF32_BITS if tf32 else 24,
            # TF32 keeps the top bits of a subnormal, so often none.
            flushes=self._is_amd("gfx90a") if half else tf32,
            truncates=half or tf32 or bool(torch.version.hip) or self._is_native(case),
            partials=_PARTIALS if half else 0,
            floors_scales=True,
            nan_for_infinity=_SPLIT_OPERANDS if split else "",
        )

    def gradient_contract(self, case: Case, output: str) -> Contract:
        if output == "db":  # torch's own sum, in fp32
            return Contract()
        alternate = os.environ.get("ROCBLAS_INTERNAL_FP16_ALT_IMPL") != "0"
        if alternate and case.dtype is Dtype.FP16 and self._is_amd("gfx90a"):
            # The backward pass goes through bf16 so that it does not flush fp16's subnormals.
            return replace(self.contract(case), operand_bits=_BF16_BITS, flushes=False)
        return self.contract(case)

    def strict(self, case: Case) -> AbstractContextManager[None] | None:
        if case.dtype is Dtype.FP32:
            return None
        return _turned_off([*_REDUCTIONS, *self._chosen.keys() & _NARROW_SUMS])

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    @cached_property
    def _flush(self) -> Tensor:
        return torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device=self.device)

    def time(self, call: Call, number: int) -> float:
        spans = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(number)]
        for start, end in spans:
            self._flush.zero_()
            start.record()
            call()
            end.record()
        self.synchronize()
        return float(sum(start.elapsed_time(end) for start, end in spans)) / number / 1000

    def kernels(self, call: Call) -> tuple[str, ...]:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            call()
            self.synchronize()
        launched = (e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA)
        return tuple(dict.fromkeys(event.name[:_NAME_LENGTH] for event in launched))


@contextmanager
def _turned_off(names: list[str]) -> Iterator[None]:
    matmul = torch.backends.cuda.matmul
    before = {name: getattr(matmul, name) for name in names}
    for name in names:
        setattr(matmul, name, False)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(matmul, name, value)
