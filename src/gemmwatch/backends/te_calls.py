"""The calls that users of TransformerEngine make, from 2.8 on and in ROCm's fork.

Each imports what it needs: importing TransformerEngine raises where it cannot run, and entry
points are looked up late, so that patches apply.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch

from gemmwatch.backends.base import Tensor

Layer = Any


def linear_layer(w: Tensor, b: Tensor | None = None) -> Layer:
    """A new module whose parameters are the memory of `w` and `b`."""
    import transformer_engine.pytorch as te

    n, k = w.shape
    layer = te.Linear(k, n, bias=b is not None, params_dtype=w.dtype, device=w.device)
    layer.weight.data = w
    if b is not None:
        layer.bias.data = b
    return layer


def grouped_layer(w: Tensor) -> Layer:
    """A new module whose parameters are the memory of `w`."""
    import transformer_engine.pytorch as te

    groups, n, k = w.shape
    layer = te.GroupedLinear(groups, k, n, bias=False, params_dtype=w.dtype, device=w.device)
    for group, weight in enumerate(w):
        getattr(layer, f"weight{group}").data = weight
    return layer


def nvfp4_support() -> tuple[bool, str]:
    """Whether this version has NVFP4 on this device, and if not, why."""
    import transformer_engine.pytorch as te

    if hasattr(te, "is_nvfp4_available"):  # from 2.9
        available, reason = te.is_nvfp4_available(return_reason=True)
        return available, reason
    import transformer_engine.pytorch.fp8 as fp8

    if hasattr(fp8, "check_nvfp4_support"):
        available, reason = fp8.check_nvfp4_support()
        return available, reason
    return False, "TransformerEngine has NVFP4 from 2.8"


def nvfp4_recipe(plain: bool) -> Any:
    """All three switches are given, since their defaults come from the environment."""
    from transformer_engine.common.recipe import NVFP4BlockScaling

    return NVFP4BlockScaling(
        disable_rht=plain, disable_stochastic_rounding=plain, disable_2d_quantization=plain
    )


def quantizing(recipe: Any) -> AbstractContextManager[Any]:
    import transformer_engine.pytorch as te

    scope: AbstractContextManager[Any] = (
        te.autocast(enabled=True, recipe=recipe)
        if hasattr(te, "autocast")  # from 2.9
        else te.fp8_autocast(enabled=True, fp8_recipe=recipe)
    )
    return scope


def nvfp4_quantizer() -> Any:
    from transformer_engine.pytorch.tensor.nvfp4_tensor import NVFP4Quantizer

    return NVFP4Quantizer(rowwise=True, columnwise=False)


def quantize(quantizer: Any, x: Tensor) -> dict[str, Tensor]:
    """Scales come padded to tiles of 128 by 4, and unswizzled."""
    result = quantizer(x)
    leading, k = x.shape[:-1], x.shape[-1]
    scales = result._rowwise_scale_inv[: leading.numel(), : k // 16]
    return {"scales": scales.unflatten(0, leading), "codes": result._rowwise_data}


def nvfp4_tensor(codes: Tensor, scales: Tensor, amax: Tensor | float, dtype: torch.dtype) -> Any:
    """A quantised matrix on the memory of `codes`, with a copy of `scales`."""
    pairs, scales = codes.view(torch.uint8).flatten(end_dim=-2), scales.flatten(end_dim=-2)
    rows, blocks = scales.shape
    tensor = nvfp4_quantizer().make_empty((rows, 16 * blocks), dtype=dtype, device=codes.device)
    tensor._rowwise_data = pairs
    tensor._rowwise_scale_inv.zero_()[:rows, :blocks] = scales
    tensor._amax_rowwise.fill_(amax)
    return tensor


def gemm_workspace() -> dict[str, Tensor]:
    """The argument that `general_gemm` needs until 2.9, the last version to offer it here."""
    import transformer_engine.pytorch.module.base as base

    return {"workspace": base.get_workspace()} if hasattr(base, "get_workspace") else {}


def gemm(x: Any, w: Any, dtype: torch.dtype, **workspace: Tensor) -> Tensor:
    from transformer_engine.pytorch.cpp_extensions import general_gemm

    return general_gemm(w, x, out_dtype=dtype, layout="TN", **workspace)[0]
