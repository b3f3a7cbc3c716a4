"""torch's products. A row's name covers every overload of the op, and its in-place form."""

from __future__ import annotations

import math
from typing import Any

from .library import Row, Tensor, attention, dense, unseen


def _by_rows(given: dict[str, Any], y: Tensor) -> int:
    """Each element of x meets a row of w, whether the products are then added up or not."""
    return int(2 * math.prod(given["x"].shape) * given["w"].shape[-1])


def scaled(given: dict[str, Any], y: Tensor) -> int:
    return _by_rows(given, y) * (2 if "_x2" in str(given["x"].dtype) else 1)


def _attention_gradients(given: dict[str, Any], y: object) -> int:
    return 2 * attention(given, y)


def _of_x(given: dict[str, Any], y: Tensor) -> int:
    return int(2 * math.prod(y.shape) * given["dy"].shape[-1])


def _of_w(given: dict[str, Any], y: Tensor) -> int:
    return int(2 * math.prod(y.shape) * math.prod(given["dy"].shape[:-1]))


_ATTENTION = [
    f"_scaled_dot_product_{name}"
    for name in (
        "flash_attention",
        "flash_attention_for_cpu",
        "efficient_attention",
        "cudnn_attention",
        "fused_attention_overrideable",
    )
]

ROWS = [
    Row("linear", "linear", "x w b"),
    Row("mm", "matmul", "x w"),
    Row("bmm", "matmul", "x w"),
    Row("mv", "matmul", "x w"),
    Row("dot", "matmul", "x w"),
    Row("vdot", "matmul", "x w"),
    Row("addmm", "matmul", "b x w"),
    Row("addmv", "matmul", "b x w"),
    Row("baddbmm", "matmul", "b x w"),
    Row("addbmm", "matmul", "b x w", _by_rows),
    Row("_grouped_mm", "grouped_mm", "x w ends b", _by_rows),
    Row("_int_mm", "int_mm", "x w"),
    Row("_weight_int8pack_mm", "int8_weights", "x w w_scales"),
    Row("_weight_int4pack_mm_for_cpu", "int4_weights", "x w group w_scales"),
    Row("_weight_int4pack_mm", "int4_weights", "x w group w_scales"),
    Row("_scaled_mm", "scaled_mm", "x w x_scales w_scales b", scaled),
    Row(
        "_scaled_mm_v2",
        "scaled_mm",
        "x w x_scales x_recipe x_swizzle w_scales w_recipe w_swizzle b",
        scaled,
    ),
    Row("_scaled_grouped_mm", "scaled_mm", "x w x_scales w_scales ends b", scaled),
    Row(
        "_scaled_grouped_mm_v2",
        "scaled_mm",
        "x w x_scales x_recipe x_swizzle w_scales w_recipe w_swizzle ends b",
        scaled,
    ),
    *unseen("attention", " ".join(_ATTENTION), "q k v", attention),
    *unseen("attention", "_scaled_dot_product_attention_math_for_mps", "q k v", attention),
    *unseen(
        "attention",
        " ".join(f"{op}_backward" for op in _ATTENTION),
        "dy q k v",
        _attention_gradients,
    ),
    *unseen("products with a fused activation", "_addmm_activation", "b x", dense),
    *unseen(
        "oneDNN's and MKL's packed linears",
        "mkldnn::_linear_pointwise mkl::_mkl_linear onednn::qlinear_pointwise",
        "x",
        dense,
    ),
    *unseen(
        "other quantised linears",
        "quantized::linear quantized::linear_relu quantized::linear_dynamic "
        "quantized::linear_dynamic_fp16 _dyn_quant_matmul_4bit _mixed_dtypes_linear "
        "_weight_int4pack_mm_with_scales_and_zeros",
        "x",
        dense,
    ),
    *unseen("convolutions", "convolution"),
    *unseen("fused recurrent layers", "mkldnn_rnn_layer _cudnn_rnn miopen_rnn _lstm_mps"),
]

# MPS computes all of a linear layer's gradients in one call.
LINEAR_GRADIENTS = {
    "dx": Row("linear_backward", "linear", "x dy w", _of_x),
    "dw": Row("linear_backward", "linear", "x dy w", _of_w),
}
