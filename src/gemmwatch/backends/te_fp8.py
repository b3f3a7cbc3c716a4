"""TransformerEngine's FP8 and MXFP8 quantisers, and its tensors made from given codes."""

from typing import Any

import torch

from gemmwatch.backends.device import Tensor
from gemmwatch.backends.torch_fp8 import as_matrix


def fp8_quantizer(x_type: str, x_block: tuple[int, int]) -> dict[str, Any]:
    """For blocks of these rows and columns, where 0 is all. On an MI300 either type is FNUZ."""
    import transformer_engine_torch as tex  # type: ignore[import-not-found]
    from transformer_engine.pytorch.tensor import (
        float8_blockwise_tensor,
        float8_tensor,
        mxfp8_tensor,
    )

    codes = tex.DType.kFloat8E5M2 if "e5m2" in x_type else tex.DType.kFloat8E4M3
    usage = {"rowwise": True, "columnwise": False}
    if x_block == (1, 32):
        return {"quantizer": mxfp8_tensor.MXFP8Quantizer(codes, **usage)}
    if x_block == (0, 0):
        return {"quantizer": float8_tensor.Float8CurrentScalingQuantizer(codes, "cuda", **usage)}
    by_block = float8_blockwise_tensor.Float8BlockQuantizer
    return {"quantizer": by_block(codes, **usage, block_scaling_dim=1 if x_block[0] == 1 else 2)}


def parts_of(quantized: Any, block: tuple[int, int], shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Views of a tensor's scales, as a matrix of `shape` without its padding, and of its codes."""
    if block == (0, 0):
        return quantized._scale_inv.view(1, 1), quantized._data
    scales = quantized._rowwise_scale_inv
    scales = scales.t() if block == (1, 128) else scales
    return scales[: torch.Size(shape[:-1]).numel(), : shape[-1]], quantized._rowwise_data


def fp8_quantize(
    x: Tensor, quantizer: Any, x_block: tuple[int, int], shape: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    scales, codes = parts_of(quantizer(x), x_block, shape)
    return scales.reshape(shape), codes


def fp8_tensor(codes: Tensor, scales: Tensor, type: str, block: tuple[int, int], dtype: str) -> Any:
    """A quantised matrix with a copy of `codes`. The padding of its scales is zero."""
    codes, quantizer = as_matrix(codes.view(torch.uint8)), fp8_quantizer(type, block)["quantizer"]
    made = quantizer.make_empty(codes.shape, dtype=getattr(torch, dtype), device=codes.device)
    if block != (0, 0):
        made._rowwise_scale_inv.zero_()
    own_scales, own_codes = parts_of(made, block, scales.shape)
    own_scales.copy_(as_matrix(scales))
    own_codes.copy_(codes)
    return made


def fp8_gemm_operands(
    x_codes: Tensor,
    x_scales: Tensor,
    x_type: str,
    x_block: tuple[int, int],
    w_codes: Tensor,
    w_scales: Tensor,
    w_type: str,
    w_block: tuple[int, int],
    dtype: str,
    fast_accum: bool,
) -> dict[str, Any]:
    return {
        "x": fp8_tensor(x_codes, x_scales, x_type, x_block, dtype),
        "w": fp8_tensor(w_codes, w_scales, w_type, w_block, dtype),
        "options": gemm_options() | {"use_split_accumulator": not fast_accum},
    }


def gemm_options() -> dict[str, Any]:
    """`general_gemm` needs a workspace until 2.9, the last version to offer one here."""
    import transformer_engine.pytorch.module.base as base

    return {"workspace": base.get_workspace()} if hasattr(base, "get_workspace") else {}
