"""torch on the CPU."""

import torch

from gemmwatch.backends.torch_device import TorchDevice
from gemmwatch.devices import machine
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import Platform, Scale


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
        return self.arithmetic.torch_cpu(dtype, gradient)

    def synchronize(self) -> None:
        """Calls on the CPU return when they are done."""
