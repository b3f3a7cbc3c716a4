"""torch on Metal."""

import platform
import re
from functools import cached_property

import torch

from gemmwatch.backends.torch_device import TorchDevice
from gemmwatch.devices import gpus, machine
from gemmwatch.errors import Unsupported
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import Platform, Scale

_NO_BF16 = {
    "BFloat16 is not supported on MPS": "this torch has no bf16 on MPS",
    "BFloat16 is only supported on MacOS 14": "bf16 on MPS needs macOS 14",
    "bfloat16 type is supported on MacOS 14": "bf16 on MPS needs macOS 14",
}
_TOO_LARGE = ("dims larger than INT_MAX", "Invalid buffer size", "MPS backend out of memory")
_LARGE_FROM = 1 << 30  # elements; a smaller case that runs out of memory has met a leak


class TorchMps(TorchDevice):
    name = "torch-mps"
    type = "mps"
    scale = Scale.LAPTOP

    def __init__(self) -> None:
        if not torch.backends.mps.is_available():
            raise Unsupported(f"torch {torch.__version__} finds no Metal device; try torch-cpu")
        super().__init__()

    @cached_property
    def _gpu(self) -> str:
        if hasattr(torch.backends.mps, "get_name"):  # from torch 2.9
            return str(torch.backends.mps.get_name())
        try:
            return gpus.metal().name
        except Unsupported:  # a name is not worth a failed run
            return machine.processor()

    def describe(self) -> Platform:
        return self._describe(self._gpu, f"macOS {platform.mac_ver()[0]}", {})

    def refusals(self, dtype: Dtype, elements: int) -> dict[str, str]:
        large = _TOO_LARGE if elements >= _LARGE_FROM else ()
        known = dict.fromkeys(large, "too large for this Metal device")
        return known | _NO_BF16 if dtype is Dtype.BF16 else known

    def contract(self, dtype: Dtype, gradient: str = "") -> Contract:
        # From the M5, products run on matrix units whose adders Apple does not document.
        chip = re.match(r"Apple M(\d+)", self._gpu)
        return Contract(
            flushes=dtype is not Dtype.FP16,
            truncates=chip is not None and int(chip[1]) >= 5,
        )

    def synchronize(self) -> None:
        """Timing stays on the host's clock: MPS events can hang."""
        torch.mps.synchronize()
