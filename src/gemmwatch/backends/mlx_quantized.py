"""The other ways to call MLX's products of a quantised w, and the arguments that name a format."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx

from gemmwatch.backends.device import Tensor
from gemmwatch.backends.kernel import Kernel
from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import Entry

Options = dict[str, Any]


def options_of(case: Case) -> Options:
    """Up to 0.29.3, MXFP4 had the affine mode's defaults for bits and group_size."""
    format = case.block_format
    sizes = {"bits": format.element.bits, "group_size": format.block}
    return {"mode": format.name} | (sizes if format.name in ("affine", "mxfp4") else {})


def untransposed_quantized_matmul(
    dy: Tensor, w_codes: Tensor, w_scales: Tensor, options: Options, w_biases: Tensor = None
) -> Tensor:
    return mx.quantized_matmul(dy, w_codes, w_scales, w_biases, transpose=False, **options)


def untransposed_gather_qmm(
    dy: Tensor,
    w_codes: Tensor,
    w_scales: Tensor,
    ids: Tensor,
    options: Options,
    w_biases: Tensor = None,
) -> Tensor:
    options = {"rhs_indices": ids, "transpose": False, "sorted_indices": True, **options}
    return mx.gather_qmm(mx.expand_dims(dy, 1), w_codes, w_scales, w_biases, **options).squeeze(1)


def batched_quantized_matmul(
    x: Tensor, w_codes: Tensor, w_scales: Tensor, options: Options, w_biases: Tensor = None
) -> Tensor:
    batch = x.reshape(len(w_codes), len(x) // len(w_codes), x.shape[1])
    return mx.quantized_matmul(batch, w_codes, w_scales, w_biases, **options).flatten(0, 1)


def broadcast_quantized_matmul(
    x: Tensor, w_codes: Tensor, w_scales: Tensor, options: Options, w_biases: Tensor = None
) -> Tensor:
    """As attention does with a quantised cache whose heads are shared."""
    batch = x.reshape(len(w_codes), 2, len(x) // len(w_codes) // 2, x.shape[1])
    weights = [
        mx.expand_dims(part, 1) for part in (w_codes, w_scales, w_biases) if part is not None
    ]
    return mx.quantized_matmul(batch, *weights, **options).flatten(0, 2)


def kernels(kernel: Callable[..., Kernel]) -> list[Kernel]:
    return [
        kernel(untransposed_gather_qmm, lambda case: case.entry is Entry.DGRAD and case.grouped),
        kernel(untransposed_quantized_matmul, lambda case: case.entry is Entry.DGRAD),
        kernel(batched_quantized_matmul, lambda case: case.entry is Entry.BATCHED),
        kernel(broadcast_quantized_matmul, lambda case: case.entry is Entry.BROADCAST),
    ]
