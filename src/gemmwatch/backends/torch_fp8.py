"""FP8 with fp32 scales for each tensor, row or block, through torch's `scaled_mm`."""

from typing import Any

import torch
import torch.nn.functional as F

from gemmwatch.backends.device import Tensor


def as_matrix(tensor: Tensor) -> Tensor:
    return tensor.reshape(tensor.shape[:-1].numel(), tensor.shape[-1])


def fp8_operands(
    x_codes: Tensor,
    x_scales: Tensor,
    w_codes: Tensor,
    w_scales: Tensor,
    x_type: str,
    w_type: str,
    scales: str,
) -> dict[str, Any]:
    """The operands as a model holds them, and the scales as cuBLAS wants them."""
    dense = torch.contiguous_format  # torch checks the strides of axes of length 1 too
    x_scale, w_scale = (each.clone(memory_format=dense) for each in (as_matrix(x_scales), w_scales))
    if scales == "tensor":
        x_scale, w_scale = x_scale.view(()), w_scale.view(())
    elif scales == "row":
        w_scale = w_scale.view(*w_scale.shape[:-2], 1, w_scale.shape[-2])
    else:  # both by columns, and those of w padded to a multiple of four blocks
        x_scale = x_scale.t().clone(memory_format=dense).t()
        w_scale = F.pad(w_scale, (0, -w_scale.shape[1] % 4)).t()
    x, w = as_matrix(x_codes).view(getattr(torch, x_type)), w_codes.view(getattr(torch, w_type))
    return {"x": x, "x_scale": x_scale, "w": w, "w_scale": w_scale}


def scaled_mm(
    x: Tensor,
    x_scale: Tensor,
    w: Tensor,
    w_scale: Tensor,
    dtype: str,
    fast_accum: bool,
    shape: tuple[int, ...],
) -> Tensor:
    """The call that tells the kind of scales from their shapes, which torchao and vLLM make."""
    out = getattr(torch, dtype)
    y = torch._scaled_mm(x, w.t(), x_scale, w_scale, out_dtype=out, use_fast_accum=fast_accum)
    return y.view(shape)


def scaled_mm_by_recipe(
    x: Tensor,
    x_scale: Tensor,
    w: Tensor,
    w_scale: Tensor,
    scales: str,
    dtype: str,
    fast_accum: bool,
    shape: tuple[int, ...],
) -> Tensor:
    kinds = F.ScalingType
    x_recipe, w_recipe = {
        "tensor": (kinds.TensorWise, kinds.TensorWise),
        "row": (kinds.RowWise, kinds.RowWise),
        "block": (kinds.BlockWise1x128, kinds.BlockWise128x128),
    }[scales]
    options = {"output_dtype": getattr(torch, dtype), "use_fast_accum": fast_accum}
    return F.scaled_mm(x, w.t(), x_scale, x_recipe, w_scale, w_recipe, **options).view(shape)


def scaled_grouped_mm(
    x: Tensor, x_scale: Tensor, w: Tensor, w_scale: Tensor, ends: Tensor, fast_accum: bool
) -> Tensor:
    options = {"offs": ends, "out_dtype": torch.bfloat16, "use_fast_accum": fast_accum}
    scales = x_scale.squeeze(1), w_scale.squeeze(1)
    return torch._scaled_grouped_mm(x, w.transpose(-2, -1), *scales, **options)
