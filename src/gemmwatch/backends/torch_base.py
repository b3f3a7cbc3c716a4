"""What torch does alike on every device."""

from collections.abc import Callable
from functools import cached_property, partial
from importlib.util import find_spec
from typing import ClassVar

import numpy as np
import torch

from gemmwatch.backends import torch_calls as calls
from gemmwatch.backends import torch_state
from gemmwatch.backends.base import Backend, Call, OneOutput, Tensor, Tensors
from gemmwatch.backends.process_state import without_customization
from gemmwatch.backends.torch_nvfp4 import Nvfp4Emulator
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import NVFP4, Case, Form, Gemm, GroupedMM, Linear, Quantize, Recipe
from gemmwatch.ops.layouts import Layout, View, view_of
from gemmwatch.oracle.formats import Array, Dtype
from gemmwatch.records.record import Platform

_BF16 = Dtype.BF16.info.storage
_ALIGNMENT = 16  # bytes, for the strides of a grouped operand
_BAD_IMPORT = ("No module named", "cannot import name")
_MISALIGNED = ("should be multiple of 16 bytes", "Invalid strides/sizes", "aligned to 16 bytes")


class TorchBackend(Backend):
    package = "torch"
    device: ClassVar[str]

    def __init__(self) -> None:
        found = torch_state.modes(self.device)
        self._scopes = torch_state.reset(self.device)
        self.was_reset = torch_state.modes(self.device) != found
        super().__init__()
        self._lossy = torch_state.lossy_settings(self.device)
        own = without_customization(torch_state.lossy_settings, self.device) if self._lossy else {}
        # Only these are allowed for: if torch's own default changed, users must hear of it.
        self._chosen = dict(self._lossy.items() - own.items())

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

    def require(self, case: Case) -> None:
        if isinstance(case, Linear) and case.recipe is not Recipe.NONE:
            raise Unsupported("only TransformerEngine's linear takes a recipe")
        if isinstance(case, GroupedMM) and case.shuffled:
            raise Unsupported("torch's grouped_mm takes rows sorted by group")
        if case.grouped and calls.grouped_mm_entry() is None:
            raise Unsupported("torch has grouped_mm from 2.8")
        if case.grouped and torch.__version__ < (2, 9) and not self._has_grouped_kernel(case):
            raise Unsupported("before 2.9, torch has grouped_mm only for bf16 on Hopper")
        if isinstance(case, Quantize):
            if find_spec("torchao") is None:
                raise Unsupported("torch's NVFP4 quantiser is in torchao, which is not installed")
            if case.dtype is Dtype.FP16 or case.x not in (Layout.CONTIGUOUS, Layout.OFFSET):
                raise Unsupported("torchao quantises only contiguous fp32 and bf16")
            if not case.elements:
                raise Unsupported("torchao does not quantise empty tensors")

    def _has_grouped_kernel(self, case: Case) -> bool:
        return False

    def refusals(self, case: Case) -> dict[str, str]:
        if isinstance(case, Quantize):
            return dict.fromkeys(_BAD_IMPORT, "this torchao does not import with this torch")
        if not self.is_portable(case):
            return dict.fromkeys(_MISALIGNED, "grouped_mm needs rows aligned to 16 bytes")
        return {}

    def is_portable(self, case: Case) -> bool:
        return not (isinstance(case, Gemm) and case.grouped) or _aligned(case)

    def survives_errors(self) -> bool:
        """An error on a GPU can be sticky, and then every later call raises it too."""
        try:
            self.synchronize()
        except RuntimeError:
            return False
        return True

    def emulates(self, case: Case) -> bool:
        return isinstance(case, NVFP4)

    def upload(self, array: Array) -> Tensor:
        source = _as_tensor(array)  # whose strides are 0 if it is empty, unlike a user's tensor
        return torch.empty(source.shape, dtype=source.dtype, device=self.device).copy_(source)

    def view(self, memory: Tensor, view: View) -> Tensor:
        return memory.as_strided(view.shape, view.strides, view.offset)

    def overwrite(self, memory: Tensor, array: Array) -> None:
        with torch.no_grad():
            memory.copy_(_as_tensor(array))

    def download(self, tensor: Tensor) -> Array:
        tensor = tensor.detach().cpu()
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.view(torch.int16).numpy()).view(_BF16)
        return np.asarray(tensor.numpy())

    def poison(self, sizes: list[int]) -> None:
        # Held together, so that each takes a block of its own.
        held = [torch.full((size,), 0xFF, dtype=torch.uint8, device=self.device) for size in sizes]
        held.clear()

    def forward(self, case: Gemm, tensors: Tensors) -> Call:
        for name in case.gradients:
            tensors[name].requires_grad_(False)
        return OneOutput(case.outputs[0], self._kernel(case, tensors))

    def backward(self, case: Gemm, tensors: Tensors) -> tuple[Tensor, Call]:
        leaves = [tensors[name].requires_grad_() for name in case.gradients]
        y, dy, names = self._kernel(case, tensors)(), tensors["dy"], case.outputs[1:]

        def gradients() -> Tensors:
            if not y.requires_grad:
                return dict.fromkeys(names)
            found = torch.autograd.grad(y, leaves, dy, retain_graph=True, allow_unused=True)
            return dict(zip(names, found, strict=True))

        return y, gradients

    def quantize(self, case: Quantize, tensors: Tensors) -> Call:
        return lambda: calls.torchao_quantize(tensors["x"], tensors.get("x_global"))

    def _kernel(self, case: Gemm, tensors: Tensors) -> Callable[[], Tensor]:
        if isinstance(case, NVFP4):
            return lambda: self._emulator.multiply(case, tensors)
        x, w, b, ends = (tensors.get(name) for name in ("x", "w", "b", "ends"))
        if not isinstance(case, GroupedMM):
            return partial(torch.nn.functional.linear, x, w, b)  # `calls.linear` would add 0.1 µs
        if case.form is Form.WGRAD:
            return lambda: calls.grouped_wgrad(x, tensors["dy"], ends)
        return lambda: calls.grouped_mm(x, w, ends)

    @cached_property
    def _emulator(self) -> Nvfp4Emulator:
        return Nvfp4Emulator(self.device)


def _as_tensor(array: Array) -> Tensor:
    """torch takes neither bf16 from NumPy nor, before 2.3, uint32."""
    if array.dtype == _BF16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array.view(np.int32) if array.dtype == np.uint32 else array)


def _aligned(case: Gemm) -> bool:
    """Whether grouped_mm must accept the operands, and those of its own backward pass.

    One of the last two strides must be 1 and the other a multiple of 16 bytes, as must the address.
    """
    step = _ALIGNMENT // case.dtype.info.itemsize
    if not (case.n and case.k):
        return False
    for name, layout in case.layouts.items():
        view = view_of(layout, case.shape(name))
        inner, outer = sorted(view.strides[-2:])
        if inner != 1 or outer % step or view.offset % step:
            return False
    return True
