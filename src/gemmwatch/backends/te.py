"""TransformerEngine, NVIDIA's and ROCm's. Memory, poisoning and the timer are torch's."""

import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from importlib import import_module

import torch
from torch.utils.weak import WeakIdKeyDictionary

from gemmwatch.backends import te_calls as calls
from gemmwatch.backends import te_limits as limits
from gemmwatch.backends.base import Call, Tensor, Tensors
from gemmwatch.backends.torch_cuda import TorchCuda
from gemmwatch.backends.torch_scaled_mm import DTYPES
from gemmwatch.devices import machine
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import NVFP4, Case, Gemm, Linear, Quantize, Recipe
from gemmwatch.oracle import nvfp4
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Array, Dtype
from gemmwatch.records.record import Platform

_NO_ALGORITHM = ("Unable to find suitable cuBLAS GEMM", "Unable to find any suitable algorithms")


class TransformerEngine(TorchCuda):
    name = "te"
    package = "transformer_engine"

    def __init__(self) -> None:
        super().__init__()
        try:
            import_module("transformer_engine.pytorch")
        except Exception as error:  # a missing core, extension or library each has its own type
            summary = f"{type(error).__name__}: {error}".splitlines()[0]
            raise Unsupported(f"transformer_engine.pytorch does not import ({summary})") from error
        self._version: str = import_module("transformer_engine").__version__
        self._layers = WeakIdKeyDictionary()

    def describe(self) -> Platform:
        found = super().describe()
        commit = re.search(r"\+(?:.*\.)?([0-9a-f]{7,40})$", self._version)
        return replace(
            found,
            version=self._version,
            commit=commit[1] if commit else "",
            driver=f"{found.driver}, torch {found.version}",
        )

    def require(self, case: Case) -> None:
        if limits.uses_nvfp4(case):
            self._require_nvfp4(case)
        limits.require_form(case)
        machine.require_memory(case, self._properties.total_memory, on_device=True)

    def _require_nvfp4(self, case: Case) -> None:
        available, reason = calls.nvfp4_support()
        if not available:
            raise Unsupported(reason)
        limits.require_standard_quantizer(os.environ)
        if not isinstance(case, Linear) and self._is_amd("gfx94"):
            raise Unsupported("gfx942 stores scales as E4M3 FNUZ, which is not NVFP4's format")
        if isinstance(case, Linear) and case.recipe is Recipe.NVFP4_DEFAULT and case.gradients:
            # A device error would enforce this, and ruin the process.
            release = tuple(map(int, re.findall(r"\d+", self._version)[:2]))
            if not torch.version.hip and self._properties.major != 10 and release < (2, 20):
                raise Unsupported("before 2.20, stochastic rounding needs compute capability 10")

    def refusals(self, case: Case) -> dict[str, str]:
        if not self.is_portable(case):
            meaning = "the BLAS library has no kernel for these rows, which are not aligned"
            return dict.fromkeys(_NO_ALGORITHM, meaning)
        return {}

    def is_portable(self, case: Case) -> bool:
        return not isinstance(case, Gemm) or limits.is_aligned(case)

    def emulates(self, case: Case) -> bool:
        """gfx942 and gfx950 expand both operands to bf16."""
        return isinstance(case, Gemm) and limits.uses_nvfp4(case) and self._is_amd("gfx9")

    def contract(self, case: Case) -> Contract:
        # The same BLAS library as torch's, but with none of torch's switches.
        tf32 = not torch.version.hip and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
        fp4 = limits.uses_nvfp4(case)
        plain = self._blas_contract(case, tf32 and case.dtype is Dtype.FP32 and not fp4)
        return replace(plain, floors_scales=False, truncates=plain.truncates or fp4)

    def gradient_contract(self, case: Case, output: str) -> Contract:
        """db may come from the epilogue of dw's product."""
        if case.dtype is Dtype.FP16 and self._is_amd("gfx90a"):
            # ROCm's fork goes through bf16 with rocBLAS, and flushes with hipBLASLt.
            return replace(self.contract(case), operand_bits=Dtype.BF16.info.precision)
        return self.contract(case)

    def strict(self, case: Case) -> AbstractContextManager[None] | None:
        return None

    def download(self, tensor: Tensor) -> Array:
        """GroupedLinear gives one dw per group, and stacking them is no part of its time."""
        if isinstance(tensor, tuple):
            tensor = torch.stack(tensor)
        return super().download(tensor)

    def forward(self, case: Gemm, tensors: Tensors) -> Call:
        if isinstance(case, NVFP4):
            return _product(case, tensors)
        apply, x = self._apply(case, tensors), tensors["x"]

        def infer() -> Tensors:
            with torch.no_grad():
                return {"y": apply(x)}

        return infer

    def backward(self, case: Gemm, tensors: Tensors) -> tuple[Tensor, Call]:
        layer, x = self._layer(case, tensors), tensors["x"].detach()
        names = [f"weight{group}" for group in range(len(case.m))] if case.grouped else ["weight"]
        leaves = {"x": [x], "w": [getattr(layer, name) for name in names]}
        if "b" in tensors:
            leaves["b"] = [layer.bias]
        for name, group in leaves.items():
            for leaf in group:
                leaf.requires_grad_(name in case.gradients)
        apply = self._apply(case, tensors)
        gradients = _Gradients(case, lambda: apply(x), leaves, tensors["dy"])
        return gradients.stock(1), gradients

    def quantize(self, case: Quantize, tensors: Tensors) -> Call:
        """It works out the global scale itself, and probes give the same one."""
        quantizer = calls.nvfp4_quantizer()
        return lambda: calls.quantize(quantizer, tensors["x"])

    def time(self, call: Call, number: int) -> float:
        if isinstance(call, _Gradients):
            call.stock(number)
        return super().time(call, number)

    def kernels(self, call: Call) -> tuple[str, ...]:
        if isinstance(call, _Gradients):
            call.stock(1)
            self.synchronize()
        return super().kernels(call)

    def _layer(self, case: Gemm, tensors: Tensors) -> calls.Layer:
        """One module for as long as its tensors live.

        Some faults need a new module, and stale state needs an old one.
        """
        w = tensors["w"]
        if w not in self._layers:
            grouped = case.grouped
            layer = calls.grouped_layer(w) if grouped else calls.linear_layer(w, tensors.get("b"))
            self._layers[w] = layer
        return self._layers[w]

    def _apply(self, case: Gemm, tensors: Tensors) -> Callable[[Tensor], Tensor]:
        layer = self._layer(case, tensors)
        if not isinstance(case, Linear):
            return lambda x: layer(x, list(case.m))
        if case.recipe is Recipe.NONE:
            return lambda x: layer(x)
        recipe = calls.nvfp4_recipe(plain=case.recipe is Recipe.NVFP4)

        def quantized(x: Tensor) -> Tensor:
            with calls.quantizing(recipe):
                return layer(x)

        return quantized


class _Gradients:
    """The backward pass. It frees what the forward pass saved, so each call needs its own."""

    def __init__(
        self, case: Gemm, forward: Callable[[], Tensor], leaves: dict[str, list[Tensor]], dy: Tensor
    ) -> None:
        self._case, self._forward, self._dy = case, forward, dy
        self._leaves = [leaf for name in case.gradients for leaf in leaves[name]]
        self._stocked: list[Tensor] = []

    def stock(self, calls: int) -> Tensor:
        """Run the forward passes of the next `calls` now, and return the y of the first."""
        while len(self._stocked) < calls:
            self._stocked.append(self._forward())
        return self._stocked[-1]

    def __call__(self) -> Tensors:
        case, y = self._case, self.stock(1)
        self._stocked.pop()
        if not y.requires_grad:
            return dict.fromkeys(case.outputs[1:])
        found = torch.autograd.grad(y, self._leaves, self._dy, allow_unused=True)
        if case.grouped and "w" in case.gradients:
            weights = found[-len(case.m) :]
            whole = all(weight is not None for weight in weights)
            found = (*found[: -len(case.m)], weights if whole else None)
        return dict(zip(case.outputs[1:], found, strict=True))


def _product(case: NVFP4, tensors: Tensors) -> Call:
    """TransformerEngine's global scale is the amax itself, and its GEMM does the swizzling."""
    dtype, shape, workspace = DTYPES[case.dtype], case.shape("y"), calls.gemm_workspace()
    x, w = (
        calls.nvfp4_tensor(
            tensors[f"{name}_codes"],
            tensors[f"{name}_scales"],
            tensors.get(f"{name}_global", 1.0) * nvfp4.LARGEST,
            dtype,
        )
        for name in "xw"
    )
    return lambda: {"y": calls.gemm(x, w, dtype, **workspace).view(shape)}
