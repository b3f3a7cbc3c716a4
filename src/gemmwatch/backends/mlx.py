"""MLX on its default device: Metal on a Mac, otherwise the CPU."""

import os
import platform
import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import mlx.core as mx
import numpy as np

from gemmwatch.backends import mlx_calls as calls
from gemmwatch.backends import mlx_limits as limits
from gemmwatch.backends import mlx_metal
from gemmwatch.backends.base import Backend, Call, Tensor, Tensors
from gemmwatch.devices import machine
from gemmwatch.ops.cases import (
    NVFP4,
    Case,
    Form,
    Gemm,
    GroupedMM,
    Linear,
    Operands,
    Quantize,
)
from gemmwatch.ops.layouts import View
from gemmwatch.oracle import nvfp4
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Array, Dtype
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Platform, Scale

_BF16 = Dtype.BF16.info.storage
_VERSION = tuple(map(int, re.findall(r"\d+", mx.__version__)[:3]))

Tree = TypeVar("Tree")
Kernel = Callable[[Tensors], Tensor]


class Mlx(Backend):
    name = "mlx"
    package = "mlx"

    def __init__(self) -> None:
        super().__init__()
        self._on_cpu = mx.default_device() == mx.cpu
        self._on_metal = not self._on_cpu and mx.metal.is_available()
        self.scale = Scale.CPU if self._on_cpu else Scale.LAPTOP
        self._info = (
            {} if self._on_cpu else (getattr(mx, "device_info", None) or mx.metal.device_info)()
        )

    def describe(self) -> Platform:
        threads = os.environ.get("OMP_NUM_THREADS", "")
        return self._platform(
            {"default_device": "cpu" if self._on_cpu else "gpu"},
            version=mx.__version__,
            commit=mx.__version__.partition("+")[2],  # only a build from source has one
            device=self._info.get("device_name") or machine.processor(),
            driver=f"macOS {platform.mac_ver()[0]}" if mx.metal.is_available() else "",
            threads=int(threads) if threads.isdigit() else None,
        )

    def require(self, case: Case) -> None:
        limits.require(case, limits.Build(_VERSION, self._on_cpu, self._on_metal))

    def refusals(self, case: Case) -> dict[str, str]:
        return limits.refusals(case)

    def contract(self, case: Case) -> Contract:
        if self._on_cpu:
            return Contract()
        # Apple's GPUs have TF32 from generation 17, the M5; all of NVIDIA's that MLX runs on do.
        accelerated = not 0 < mlx_metal.generation(self._info.get("architecture", "")) < 17
        tf32 = accelerated and os.environ.get("MLX_ENABLE_TF32") != "0"
        return Contract(
            operand_bits=11 if tf32 else 24,
            flushes=case.dtype is not Dtype.FP16,
            truncates=accelerated,
            partials=self._partials(case, "y"),
        )

    def gradient_contract(self, case: Case, output: str) -> Contract:
        plain = super().gradient_contract(case, output)
        return replace(plain, partials=self._partials(case, output))

    def _partials(self, case: Case, output: str) -> int:
        """Only Metal's kernels split a quantised product."""
        if not self._on_metal:
            return 0
        return mlx_metal.partials(case, output, _VERSION, self._info["architecture"])

    def upload(self, array: Array) -> Tensor:
        if array.dtype != _BF16:
            return mx.array(array)
        return _evaluated(mx.array(array.view(np.uint16)).view(mx.bfloat16))

    def view(self, memory: Tensor, view: View) -> Tensor:
        return _evaluated(mx.as_strided(memory, view.shape, view.strides, view.offset))

    def overwrite(self, memory: Tensor, array: Array) -> None:
        # MLX has no in-place update that its views would see, so this writes to the buffer.
        self.download(memory)[...] = array

    def download(self, tensor: Tensor) -> Array:
        if tensor.dtype != mx.bfloat16:
            return np.asarray(memoryview(_evaluated(tensor)))
        return np.asarray(memoryview(_evaluated(tensor.view(mx.uint16)))).view(_BF16)

    def poison(self, sizes: list[int]) -> None:
        mx.clear_cache()
        held = [mx.array(np.full(size, 0xFF, np.uint8)) for size in sizes]
        held.clear()

    def forward(self, case: Gemm, tensors: Tensors) -> Call:
        output, kernel = case.outputs[0], _kernel(case, tensors)
        return lambda: _evaluated({output: kernel(tensors)})

    def backward(self, case: Gemm, tensors: Tensors) -> tuple[Tensor, Call]:
        kernel, primals = _kernel(case, tensors), [tensors[name] for name in case.gradients]

        def layer(*values: Tensor) -> Tensor:
            return kernel({**tensors, **dict(zip(case.gradients, values, strict=True))})

        def gradients() -> Tensors:
            # y is lazy, and no gradient of a product needs it, so this runs no forward kernel.
            found = mx.vjp(layer, primals, [tensors["dy"]])[1]
            return _evaluated(dict(zip(case.outputs[1:], found, strict=True)))

        return _evaluated(kernel(tensors)), gradients

    def quantize(self, case: Quantize, tensors: Tensors) -> Call:
        amaxes = _amaxes(tensors, global_scale="x_global")
        return lambda: _evaluated(calls.quantize(tensors["x"], **amaxes))

    def synchronize(self) -> None:
        """Every call evaluates its results."""


def _kernel(case: Gemm, tensors: Tensors) -> Kernel:
    if isinstance(case, Linear):
        return lambda t: calls.linear(t["x"], t["w"], t.get("b"))
    both = isinstance(case, NVFP4) and case.quantized is Operands.XW
    amaxes = _amaxes(tensors, global_scale_x="x_global", global_scale_w="w_global")
    if both and not case.grouped:
        return lambda t: calls.qqmm(t["x"], t["w_codes"], t["w_scales"], **amaxes)
    if not case.grouped:
        return lambda t: calls.quantized_matmul(t["x"], t["w_codes"], t["w_scales"])
    if isinstance(case, GroupedMM) and case.form is Form.WGRAD:
        ends = np.cumsum(case.m)
        segments = mx.array(np.stack([ends - case.m, ends], axis=1).astype(np.uint32))
        return lambda t: calls.segmented_mm(t["x"], t["dy"], segments)
    groups = np.repeat(np.arange(len(case.m), dtype=np.uint32), case.m)
    if isinstance(case, GroupedMM) and case.shuffled:
        order = np.argsort(Rng("routing").below(1 << 30, groups.shape), kind="stable")
        there, back, ids = (mx.array(a) for a in (order, np.argsort(order), groups[order]))
        return lambda t: calls.gather_mm(t["x"][there], t["w"], ids, in_order=False)[back]
    ids = mx.array(groups)
    if both:
        return lambda t: calls.gather_qqmm(t["x"], t["w_codes"], t["w_scales"], ids, **amaxes)
    if isinstance(case, NVFP4):
        # gather_qmm alone takes a global scale for each expert.
        each = {}
        if case.global_scale:
            each["global_scale"] = _evaluated(mx.repeat(amaxes["global_scale_w"], len(case.m)))
        return lambda t: calls.gather_qmm(t["x"], t["w_codes"], t["w_scales"], ids, **each)
    return lambda t: calls.gather_mm(t["x"], t["w"], ids, in_order=True)


def _amaxes(tensors: Tensors, **sources: str) -> dict[str, Tensor]:
    """MLX's global scale is the amax itself."""
    given = {keyword: name for keyword, name in sources.items() if name in tensors}
    return _evaluated({keyword: tensors[name] * nvfp4.LARGEST for keyword, name in given.items()})


def _evaluated(tree: Tree) -> Tree:
    mx.eval(tree)
    return tree
