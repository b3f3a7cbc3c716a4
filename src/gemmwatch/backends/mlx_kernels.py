"""MLX's kernels. Entry points are looked up at each call, so that patches apply."""

from dataclasses import replace
from functools import partial
from typing import Any

import mlx.core as mx
import numpy as np

from gemmwatch.backends import mlx_gather, mlx_matmul, mlx_metal, mlx_quantized
from gemmwatch.backends import mlx_limits as limits
from gemmwatch.backends.device import Tensor
from gemmwatch.backends.kernel import Kernel
from gemmwatch.backends.mlx_device import Mlx
from gemmwatch.backends.mlx_quantized import Options
from gemmwatch.backends.mlx_tensors import evaluated
from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import Entry, Form, Operands
from gemmwatch.oracle.contract import Contract

Amaxes = dict[str, Tensor] | None


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return mx.matmul(a, b)


def linear(x: Tensor, w: Tensor, b: Tensor | None = None) -> Tensor:
    """As `mlx.nn.Linear` does it."""
    return mx.matmul(x, w.T) if b is None else mx.addmm(b, x, w.T)


def gather_mm(x: Tensor, w: Tensor, ids: Tensor) -> Tensor:
    rows = mx.expand_dims(x, 1)
    return mx.gather_mm(rows, w.swapaxes(1, 2), rhs_indices=ids, sorted_indices=True).squeeze(1)


def segmented_mm(x: Tensor, dy: Tensor, segments: Tensor) -> Tensor:
    return mx.segmented_mm(dy.T, x, segments)


def quantized_matmul(
    x: Tensor, w_codes: Tensor, w_scales: Tensor, options: Options, w_biases: Tensor = None
) -> Tensor:
    return mx.quantized_matmul(x, w_codes, w_scales, biases=w_biases, transpose=True, **options)


def qqmm(
    x: Tensor, w_codes: Tensor, w_scales: Tensor, options: Options, amaxes: Amaxes = None
) -> Tensor:
    return mx.qqmm(x, w_codes, w_scales, **options, **amaxes or {})


def gather_qmm(
    x: Tensor,
    w_codes: Tensor,
    w_scales: Tensor,
    ids: Tensor,
    options: Options,
    w_biases: Tensor = None,
    amaxes: Amaxes = None,
) -> Tensor:
    options = {"rhs_indices": ids, "sorted_indices": True, **options, **(amaxes or {})}
    rows = mx.expand_dims(x, 1)
    return mx.gather_qmm(rows, w_codes, w_scales, biases=w_biases, **options).squeeze(1)


def gather_qqmm(
    x: Tensor,
    w_codes: Tensor,
    w_scales: Tensor,
    ids: Tensor,
    options: Options,
    amaxes: Amaxes = None,
) -> Tensor:
    options = {"rhs_indices": ids, "sorted_indices": True, **options, **(amaxes or {})}
    return mx.gather_qqmm(mx.expand_dims(x, 1), w_codes, w_scales, **options).squeeze(1)


def quantize(x: Tensor, options: Options, amaxes: Amaxes = None) -> tuple[Tensor, ...]:
    codes, scales, *biases = mx.quantize(x, **options, **amaxes or {})
    return scales, codes, *biases


def amax(x_global: Tensor, largest: float) -> Any:
    """MLX's global scale is the amax itself."""
    return evaluated({"amaxes": {"global_scale": x_global * largest}})


def amax_of_both(x_global: Tensor, w_global: Tensor, largest: float) -> Any:
    """MLX's global scale is the amax itself."""
    scales = {"global_scale_x": x_global * largest, "global_scale_w": w_global * largest}
    return evaluated({"amaxes": scales})


def amax_of_each_expert(w_global: Tensor, w_codes: Tensor, largest: float) -> Any:
    """MLX's global scale is the amax itself."""
    return evaluated({"amaxes": {"global_scale": mx.repeat(w_global * largest, len(w_codes))}})


def kernels(device: Mlx) -> list[Kernel]:
    def on_metal(case: Case, output: str, usual: Contract) -> Contract:
        if case.quantized is not Operands.W or not device.on_metal:
            return usual
        return mlx_metal.quantized_contract(
            case, output, usual, device.version, device.architecture
        )

    def in_matrix_units(case: Case, output: str, usual: Contract) -> Contract:
        """Blackwell's block-scaled units truncate, whatever the format of the result."""
        return replace(usual, truncates=True) if device.on_cuda else usual

    kernel = partial(
        Kernel,
        require=partial(limits.require, device),
        refusals=limits.refusals,
        contract=on_metal,
        constants=_constants,
    )
    indexed = partial(kernel, constants=mlx_gather.constants, takes=mlx_gather.OPTIONS)
    both, is_indexed = Operands.XW, mlx_gather.is_indexed
    return [
        kernel(linear, lambda case: case.op == "linear", takes=("n=vector",)),
        *mlx_matmul.kernels(),
        kernel(
            mlx_gather.experts_on_the_left,
            lambda case: case.entry is Entry.TRANSPOSED,
            takes=("entry=transposed",),
        ),
        indexed(
            mlx_gather.indexed_gather_mm,
            lambda case: is_indexed(case) and not case.quantized,
            takes=(*mlx_gather.OPTIONS, "entry=batched"),
        ),
        indexed(
            mlx_gather.indexed_gather_qmm,
            lambda case: is_indexed(case) and case.quantized is both,
            prepare=amax_of_both,
        ),
        indexed(mlx_gather.indexed_gather_qmm, is_indexed, prepare=amax_of_each_expert),
        kernel(segmented_mm, lambda case: case.form is Form.WGRAD),
        kernel(gather_mm, lambda case: case.op == "grouped_mm"),
        *mlx_quantized.kernels(kernel),
        kernel(quantize, lambda case: case.quantizes, prepare=amax),
        kernel(
            gather_qqmm, lambda case: case.grouped and case.quantized is both, prepare=amax_of_both
        ),
        kernel(gather_qmm, lambda case: case.grouped, prepare=amax_of_each_expert),
        kernel(
            qqmm,
            lambda case: case.quantized is both,
            prepare=amax_of_both,
            contract=in_matrix_units,
        ),
        kernel(quantized_matmul, lambda case: case.quantized is Operands.W),
    ]


def _constants(case: Case) -> dict[str, Any]:
    found: dict[str, Any] = {"largest": case.block_format.largest} if case.global_scale else {}
    if case.quantized or case.quantizes:
        found["options"] = mlx_quantized.options_of(case)
    if case.form is Form.WGRAD:
        ends = np.cumsum(case.m)
        found["segments"] = np.stack([ends - case.m, ends], axis=1).astype(np.uint32)
    elif case.grouped:
        found["ids"] = np.repeat(np.arange(len(case.m), dtype=np.uint32), case.m)
    return found
