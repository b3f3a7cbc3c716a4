"""TransformerEngine's kernels, from 2.8 on and in ROCm's fork.

Each imports what it needs: importing TransformerEngine raises where it cannot run, and entry
points are looked up at each call, so that patches apply.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from gemmwatch.backends import te_limits as limits
from gemmwatch.backends.device import Function, Mode, Tensor
from gemmwatch.backends.kernel import Kernel
from gemmwatch.backends.te_device import TransformerEngine
from gemmwatch.backends.torch_kernels import matmul
from gemmwatch.backends.torch_parallel import gathered, spread_over_ranks
from gemmwatch.ops.cases import Case, Recipe
from gemmwatch.oracle.contract import Contract

__all__ = ["kernels", "matmul"]


def linear_layer(w: Tensor, b: Tensor | None = None) -> dict[str, Any]:
    """One module for as long as `w` lives. Its parameters are the memory of `w` and `b`."""
    import transformer_engine.pytorch as te

    if not hasattr(w, "layer"):  # some faults need a new module, and stale state needs an old one
        n, k = w.shape
        w.layer = te.Linear(k, n, bias=b is not None, params_dtype=w.dtype, device=w.device)
        w.layer.weight.data = w
        if b is not None:
            w.layer.bias.data = b
    return {"layer": w.layer}


def linear(x: Tensor, layer: Any) -> Tensor:
    return layer(x)


def parallel_layer(w: Tensor, parallel: str, b: Tensor | None = None) -> dict[str, Any]:
    """One module for as long as `w` lives. Its parameters get this rank's share at each call."""
    import transformer_engine.pytorch as te

    group, column = torch.distributed.group.WORLD, parallel == "column"
    if not hasattr(w, "layer"):
        options = {"params_dtype": w.dtype, "device": w.device, "tp_group": group}
        w.layer = te.Linear(*w.T.shape, bias=b is not None, parallel_mode=parallel, **options)
    with torch.no_grad():
        w.layer.weight.copy_(w.chunk(group.size(), 0 if column else 1)[group.rank()])
        if b is not None:
            w.layer.bias.copy_(b.chunk(group.size())[group.rank()] if column else b)
    return {"layer": w.layer}


def parallel_linear(x: Tensor, layer: Any, parallel: str) -> Tensor:
    """The layer itself adds up the ranks' parts of y or of dx."""
    if parallel == "column":
        return gathered(layer(x), -1)
    return layer(spread_over_ranks(x, -1).to_local())


def grouped_layer(w: Tensor) -> dict[str, Any]:
    """One module for as long as `w` lives. Its parameters are the memory of `w`."""
    import transformer_engine.pytorch as te

    if not hasattr(w, "layer"):
        groups, n, k = w.shape
        w.layer = te.GroupedLinear(groups, k, n, bias=False, params_dtype=w.dtype, device=w.device)
        for group, weight in enumerate(w.detach()):
            getattr(w.layer, f"weight{group}").data = weight
    return {"layer": w.layer}


def grouped_linear(x: Tensor, layer: Any, sizes: list[int]) -> Tensor:
    return layer(x, sizes)


def under_recipe(function: Function, plain: bool) -> Function:
    """All three switches are given, since their defaults come from the environment."""
    import transformer_engine.pytorch as te
    from transformer_engine.common.recipe import NVFP4BlockScaling

    recipe = NVFP4BlockScaling(
        disable_rht=plain, disable_stochastic_rounding=plain, disable_2d_quantization=plain
    )

    def call(**arguments: Any) -> Tensor:
        if hasattr(te, "autocast"):  # from 2.9
            scope = te.autocast(enabled=True, recipe=recipe)
        else:
            scope = te.fp8_autocast(enabled=True, fp8_recipe=recipe)
        with scope:
            return function(**arguments)

    return call


def nvfp4_quantizer() -> dict[str, Any]:
    from transformer_engine.pytorch.tensor.nvfp4_tensor import NVFP4Quantizer

    return {"quantizer": NVFP4Quantizer(rowwise=True, columnwise=False)}


def quantize(x: Tensor, quantizer: Any) -> tuple[Tensor, Tensor]:
    """It works out the global scale itself. Scales come padded to tiles of 128 by 4."""
    result, leading = quantizer(x), x.shape[:-1]
    scales = result._rowwise_scale_inv[: leading.numel(), : x.shape[-1] // 16]
    return scales.unflatten(0, leading), result._rowwise_data


def nvfp4_tensor(codes: Tensor, scales: Tensor, global_scale: Tensor, dtype: str) -> Any:
    """A quantised matrix on the memory of `codes`. Its global scale is the amax itself."""
    pairs, scales = codes.view(torch.uint8).flatten(end_dim=-2), scales.flatten(end_dim=-2)
    (rows, blocks), quantizer = scales.shape, nvfp4_quantizer()["quantizer"]
    made = quantizer.make_empty(
        (rows, 16 * blocks), dtype=getattr(torch, dtype), device=codes.device
    )
    made._rowwise_data = pairs
    made._rowwise_scale_inv.zero_()[:rows, :blocks] = scales
    made._amax_rowwise.fill_(global_scale * 2688)
    return made


def gemm_operands(
    x_codes: Tensor,
    x_scales: Tensor,
    w_codes: Tensor,
    w_scales: Tensor,
    dtype: str,
    x_global: Tensor = 1.0,
    w_global: Tensor = 1.0,
) -> dict[str, Any]:
    """`general_gemm` needs a workspace until 2.9, the last version to offer one here."""
    import transformer_engine.pytorch.module.base as base

    return {
        "x": nvfp4_tensor(x_codes, x_scales, x_global, dtype),
        "w": nvfp4_tensor(w_codes, w_scales, w_global, dtype),
        "options": {"workspace": base.get_workspace()} if hasattr(base, "get_workspace") else {},
    }


def gemm(x: Any, w: Any, options: dict[str, Any], dtype: str, shape: tuple[int, ...]) -> Tensor:
    from transformer_engine.pytorch.cpp_extensions import general_gemm

    return general_gemm(w, x, out_dtype=getattr(torch, dtype), layout="TN", **options)[0].view(
        shape
    )


def kernels(device: TransformerEngine) -> list[Kernel]:
    def in_fp4(case: Case, output: str, usual: Contract) -> Contract:
        return replace(device.contract(case.dtype, may_be_tf32=False), truncates=True)

    kernel = partial(
        Kernel,
        require=partial(limits.require, device),
        refusals=limits.refusals,
        is_portable=limits.is_aligned,
    )
    fp4 = partial(kernel, contract=in_fp4, emulated=device.is_amd("gfx9"))  # which expands to bf16
    fp4 = partial(fp4, workspaces=device.fp4_workspaces)
    recipe = partial(
        fp4, mode=lambda case: Mode(under_recipe, {"plain": case.recipe is Recipe.NVFP4})
    )
    return [
        recipe(
            parallel_linear,
            lambda case: case.ranks > 1 and case.recipe is not Recipe.NONE,
            prepare=parallel_layer,
        ),
        kernel(parallel_linear, lambda case: case.ranks > 1, prepare=parallel_layer),
        recipe(linear, lambda case: case.recipe is not Recipe.NONE, prepare=linear_layer),
        kernel(linear, lambda case: case.op == "linear", prepare=linear_layer),
        kernel(grouped_linear, lambda case: case.op == "grouped_mm", prepare=grouped_layer),
        fp4(gemm, lambda case: case.op == "nvfp4", prepare=gemm_operands),
        kernel(quantize, lambda case: case.op == "nvfp4_quantize", prepare=nvfp4_quantizer),
    ]
