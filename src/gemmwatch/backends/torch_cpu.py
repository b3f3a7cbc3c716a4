"""torch on the CPU."""

import os

import torch

from gemmwatch.backends.torch_base import TorchBackend
from gemmwatch.devices import machine
from gemmwatch.ops.cases import NVFP4, Case
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import Platform, Scale

_OPERAND_BITS = {"bf16": 8, "tf32": 11}
_MATH_MODES = ("ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE")


class TorchCpu(TorchBackend):
    name = "torch-cpu"
    device = "cpu"
    scale = Scale.CPU

    def describe(self) -> Platform:
        flags = {
            "cpu_capability": torch.backends.cpu.get_cpu_capability(),
            "mkldnn": str(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled),
        }
        return self._describe(machine.processor(), "", flags)

    def contract(self, case: Case) -> Contract:
        modes = [self._chosen.get("fp32_precision", ""), *(os.getenv(v, "") for v in _MATH_MODES)]
        # The emulator multiplies fp16 in fp32 if there is a global scale.
        in_fp32 = case.dtype is Dtype.FP32 or (isinstance(case, NVFP4) and case.global_scale)
        bits = min(_OPERAND_BITS.get(mode.lower(), 24) for mode in modes) if in_fp32 else 24
        # The bf16 dot-product instructions of x86 and Arm flush subnormals whatever the mode.
        flushes = case.dtype is Dtype.BF16 or (case.dtype is Dtype.FP32 and bits < 24)
        return Contract(operand_bits=bits, flushes=flushes, floors_scales=True)

    def synchronize(self) -> None:
        """Calls on the CPU return when they are done."""
