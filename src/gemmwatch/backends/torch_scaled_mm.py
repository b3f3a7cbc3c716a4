"""NVFP4, MXFP4 and MXFP8 on matrix units, through torch's `scaled_mm` and its grouped form."""

from typing import Any

import torch
import torch.nn.functional as F

from gemmwatch.backends.device import Tensor
from gemmwatch.backends.torch_fp8 import as_matrix
from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import Layout
from gemmwatch.ops.options import Operands
from gemmwatch.oracle.formats import Dtype

_BLACKWELL = 10
_K_STEP = 32  # cuBLAS wants rows of 16 bytes, and a byte holds two codes
_N_STEP = 16
_MOST_GROUPS = 1024  # the grouped kernel prepares its groups in one thread block


def is_native(case: Case, capability: int, version: Any) -> bool:
    """Whether torch `version` has an NVFP4 kernel for `case` at this major compute capability."""
    if case.grouped:
        has_kernel = (
            capability == _BLACKWELL
            and version >= (2, 10)
            and case.dtype is Dtype.BF16
            and len(case.m) <= _MOST_GROUPS
        )
    else:
        has_kernel = capability >= _BLACKWELL and version >= (2, 8)
    return bool(
        has_kernel
        and case.op == "nvfp4"
        and case.quantized is Operands.XW
        and case.x is case.w is Layout.CONTIGUOUS
        and min(case.rows, case.n, case.k) > 0
        and case.k % _K_STEP == 0
        and case.n % _N_STEP == 0
    )


def swizzled(
    x_codes: Tensor,
    x_scales: Tensor,
    w_codes: Tensor,
    w_scales: Tensor,
    x_type: str,
    w_type: str,
    scale_type: str,
    swizzles: bool,
    x_global: Tensor | None = None,
    w_global: Tensor | None = None,
) -> dict[str, Any]:
    """The operands as a model holds them. Each list has the block scales, and a global one."""
    x, w = (as_matrix(each.view(torch.uint8)) for each in (x_codes, w_codes))
    x_blocks, w_blocks = (
        (swizzle(each) if swizzles else as_matrix(each)).view(getattr(torch, scale_type))
        for each in (x_scales, w_scales)
    )
    return {
        "x": x.view(getattr(torch, x_type)),
        "w": w.view(getattr(torch, w_type)),
        "x_levels": [x_blocks] + ([] if x_global is None else [x_global]),
        "w_levels": [w_blocks] + ([] if w_global is None else [w_global]),
    }


def swizzle(scales: Tensor) -> Tensor:
    """Padded with zeros to tiles of 128 by 4, in the order that cuBLAS reads."""
    matrix = as_matrix(scales)
    rows, columns = matrix.shape
    padded = F.pad(matrix, (0, -columns % 4, 0, -rows % 128))
    tiles = padded.view(-1, 4, 32, padded.shape[1] // 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).contiguous().view(-1)


def block_recipe(format: str) -> list[Any]:
    if format == "nvfp4":
        return [F.ScalingType.BlockWise1x16, F.ScalingType.TensorWise]
    return [F.ScalingType.BlockWise1x32]


def scaled_mm(
    x: Tensor,
    x_levels: list[Tensor],
    w: Tensor,
    w_levels: list[Tensor],
    format: str,
    swizzles: bool,
    dtype: str,
    shape: tuple[int, ...],
) -> Tensor:
    levels, out = len(x_levels), getattr(torch, dtype)
    if hasattr(F, "scaled_mm"):  # from torch 2.10
        recipe, plain = block_recipe(format)[:levels], F.SwizzleType.NO_SWIZZLE
        order = [F.SwizzleType.SWIZZLE_32_4_4 if swizzles else plain, plain][:levels]
        y = F.scaled_mm(
            x, w.t(), x_levels, recipe, w_levels, recipe, order, order, output_dtype=out
        )
    elif levels == 1:
        y = torch._scaled_mm(x, w.t(), x_levels[0], w_levels[0], out_dtype=out)
    else:  # this call takes no global scale, and a half type could not hold the unscaled product
        y = torch._scaled_mm(x, w.t(), x_levels[0], w_levels[0], out_dtype=torch.float32)
        y = y.mul_(x_levels[1] * w_levels[1]).to(out)
    return y.view(shape)


def swizzled_by_group(
    x_codes: Tensor,
    x_scales: Tensor,
    w_codes: Tensor,
    w_scales: Tensor,
    sizes: list[int],
    x_type: str,
    scale_type: str,
    x_global: Tensor = 1.0,
    w_global: Tensor = 1.0,
) -> dict[str, Any]:
    """Each group's scales are padded and swizzled apart. NVFP4 needs a global scale for each."""
    x_blocks = torch.cat([swizzle(part) for part in x_scales.split(sizes) if len(part)])
    w_blocks = torch.stack([swizzle(part) for part in w_scales])
    blocks, scale = x_scales.shape[1], getattr(torch, scale_type)
    ones = torch.ones(len(sizes), dtype=torch.float32, device=x_scales.device)
    return {
        "x": x_codes.view(torch.uint8).view(getattr(torch, x_type)),
        "w": w_codes.view(torch.uint8).view(getattr(torch, x_type)),
        "x_levels": [x_blocks.view(-1, blocks + -blocks % 4).view(scale), ones * x_global],
        "w_levels": [w_blocks.view(scale), ones * w_global],
    }


def scaled_grouped_mm(
    x: Tensor, x_levels: list[Tensor], w: Tensor, w_levels: list[Tensor], ends: Tensor, format: str
) -> Tensor:
    recipe, order = block_recipe(format), F.SwizzleType.SWIZZLE_32_4_4
    x_scales, w_scales = x_levels[: len(recipe)], w_levels[: len(recipe)]
    return F.scaled_grouped_mm(
        x, w.transpose(-2, -1), x_scales, recipe, w_scales, recipe, order, order, offs=ends
    )
