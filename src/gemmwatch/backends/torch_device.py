"""What torch does alike on every device."""

import os
from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np
import torch

from gemmwatch.backends import torch_modes, torch_state, torch_tensors
from gemmwatch.backends.arithmetic import Arithmetic
from gemmwatch.backends.device import Device, Function, Launch, ModeSupport, Tensor, Tensors
from gemmwatch.backends.kernel import bound, need
from gemmwatch.backends.process_state import without_customization
from gemmwatch.ops.options import ModeName
from gemmwatch.oracle.formats import Array, Dtype
from gemmwatch.records.record import Platform

_BF16 = Dtype.BF16.info.storage


class TorchDevice(Device):
    package = "torch"
    tensors = torch_tensors
    word = "int32"
    capability = 0
    """The major compute capability, if it is a GPU of NVIDIA's."""
    architecture = ""
    """If it is a GPU of AMD's."""

    def __init__(self) -> None:
        found = torch_state.modes(self.type)
        self._scopes = torch_state.reset(self.type)
        if torch_state.modes(self.type) != found:
            self.reset = partial(torch_state.reset, self.type)
        super().__init__()
        self._lossy = torch_state.lossy_settings(self.type)
        own = without_customization(torch_state.lossy_settings, self.type) if self._lossy else {}
        # Only these are allowed for: if torch's own default changed, users must hear of it.
        self._chosen = dict(self._lossy.items() - own.items())

    @property
    def family(self) -> str:
        """Whose kernels it has: cpu, cuda or mps."""
        return self.name.removeprefix("torch-")

    def is_amd(self, *families: str) -> bool:
        return self.architecture.startswith(families)

    @property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic(os.environ, self._chosen, self.architecture, capability=self.capability)

    def _describe(self, device: str, driver: str, flags: dict[str, str]) -> Platform:
        flags = flags | self._lossy
        return self._platform(
            flags | {"deterministic": str(torch.are_deterministic_algorithms_enabled())},
            version=str(torch.__version__),
            commit=torch.version.git_version,
            device=device,
            driver=driver,
            threads=torch.get_num_threads(),
        )

    @cached_property
    def modes(self) -> Mapping[ModeName, ModeSupport]:
        return torch_modes.modes(self)

    def require_ranks(self, ranks: int) -> None:
        need(self.type in ("cpu", "cuda"), f"torch has no collectives on {self.type.upper()}")
        need(torch.distributed.is_available(), "this torch was built without torch.distributed")
        need(torch.__version__ >= (2, 5), "torch has DTensor from 2.5")
        found = torch.cuda.device_count() if self.type == "cuda" else ranks
        need(found >= ranks, f"{ranks} ranks need {ranks} GPUs, and this machine shows {found}")

    def survives_errors(self) -> bool:
        """An error on a GPU can be sticky, and then every later call raises it too."""
        try:
            self.synchronize()
        except RuntimeError:
            return False
        return True

    def upload(self, array: Array) -> Tensor:
        source = _as_tensor(array)  # whose strides are 0 if it is empty, unlike a user's tensor
        return torch.empty(source.shape, dtype=source.dtype, device=self.type).copy_(source)

    def overwrite(self, memory: Tensor, array: Array) -> None:
        torch_tensors.assign(memory, _as_tensor(array))

    def download(self, tensor: Tensor) -> Array:
        tensor = tensor.detach().cpu()
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.view(torch.int16).numpy()).view(_BF16)
        return np.asarray(tensor.numpy())

    def poison(self, sizes: list[int]) -> None:
        # Held together, so that each takes a block of its own.
        held = [torch.full((size,), 0xFF, dtype=torch.uint8, device=self.type) for size in sizes]
        held.clear()

    def forward(self, function: Function, arguments: Tensors) -> Launch:
        for argument in arguments.values():
            if isinstance(argument, torch.Tensor):
                argument.requires_grad_(False)  # a backward pass may have come first
        return bound(function, arguments)


def _as_tensor(array: Array) -> Tensor:
    """torch takes neither bf16 from NumPy nor, before 2.3, uint32."""
    if array.dtype == _BF16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array.view(np.int32) if array.dtype == np.uint32 else array)
