"""torch on the CPU."""

import os

import torch

from gemmwatch.backends.torch_device import TorchDevice
from gemmwatch.devices import machine
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import Platform, Scale

_OPERAND_BITS = {"bf16": 8, "tf32": 11}
_MATH_MODES = ("ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE")


class TorchCpu(TorchDevice):
    name = "torch-cpu"
    type = "cpu"
    scale = Scale.CPU

    def describe(self) -> Platform:
        flags = {
            "cpu_capability": torch.backends.cpu.get_cpu_capability(),
            "mkldnn": str(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled),
        }
        return self._describe(machine.processor(), "", flags)

    def contract(self, dtype: Dtype, gradient: str = "") -> Contract:
        modes = [self._chosen.get("fp32_precision", ""), *(os.getenv(v, "") for v in _MATH_MODES)]
        narrowed = dtype is Dtype.FP32
        bits = min(_OPERAND_BITS.get(mode.lower(), 24) for mode in modes) if narrowed else 24
        # The bf16 dot-product instructions of x86 and Arm flush subnormals whatever the mode.
        flushes = dtype is Dtype.BF16 or bits < 24
        # db is a plain sum, so it passes through no matrix unit.
        return Contract(operand_bits=24 if gradient == "db" else bits, flushes=flushes)

    def synchronize(self) -> None:
        """Calls on the CPU return when they are done."""
