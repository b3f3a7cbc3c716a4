"""TransformerEngine's kernels, from 2.8 on and in ROCm's fork.

Each imports what it needs: importing TransformerEngine raises where it cannot run, and entry
points are looked up at each call, so that patches apply.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from gemmwatch.backends import te_fp8
from gemmwatch.backends import te_limits as limits
from gemmwatch.backends.device import Function, Mode, Tensor
from gemmwatch.backends.kernel import Kernel
from gemmwatch.backends.te_device import TransformerEngine
from gemmwatch.backends.te_fp8 import gemm_options
from gemmwatch.backends.torch_kernels import matmul
from gemmwatch.backends.torch_parallel import gathered, spread_over_ranks
from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import Recipe
from gemmwatch.oracle.contract import Contract

__all__ = ["kernels", "matmul"]

# NVFP4's three switches are always given, since their defaults come from the environment.
_SWITCHES = ("disable_rht", "disable_stochastic_rounding", "disable_2d_quantization")
_RECIPES: dict[Recipe, tuple[str, dict[str, bool]]] = {
    Recipe.NVFP4: ("NVFP4BlockScaling", dict.fromkeys(_SWITCHES, True)),
    Recipe.NVFP4_DEFAULT: ("NVFP4BlockScaling", dict.fromkeys(_SWITCHES, False)),
    Recipe.FP8: ("Float8CurrentScaling", {}),
    Recipe.FP8_DELAYED: ("DelayedScaling", {}),
    Recipe.FP8_BLOCK: ("Float8BlockScaling", {}),
    Recipe.MXFP8: ("MXFP8BlockScaling", {}),
}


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


def under_recipe(function: Function, kind: str, options: dict[str, bool]) -> Function:
    import transformer_engine.common.recipe as recipes
    import transformer_engine.pytorch as te

    recipe = getattr(recipes, kind)(**options)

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
    return {
        "x": nvfp4_tensor(x_codes, x_scales, x_global, dtype),
        "w": nvfp4_tensor(w_codes, w_scales, w_global, dtype),
        "options": gemm_options(),
    }


def gemm(x: Any, w: Any, options: dict[str, Any], dtype: str, shape: tuple[int, ...]) -> Tensor:
    from transformer_engine.pytorch.cpp_extensions import general_gemm

    return general_gemm(w, x, out_dtype=getattr(torch, dtype), layout="TN", **options)[0].view(
        shape
    )


def kernels(device: TransformerEngine) -> list[Kernel]:
    def in_fp4(case: Case, output: str, usual: Contract) -> Contract:
        return replace(device.contract(case.dtype, may_be_tf32=False), truncates=True)

    def in_fp8(case: Case, output: str, usual: Contract) -> Contract:
        """Recipes with a scale for each tensor leave the forward pass in the fast accumulator."""
        fast = case.fast_accum or (output == "y" and case.recipe in limits.BY_TENSOR)
        short = limits.format_of(case) != "mxfp8"
        return (
            usual if output == "db" else device.arithmetic.scaled("cuda", case.dtype, short, fast)
        )

    def by_recipe(case: Case) -> Mode | None:
        if case.recipe is Recipe.NONE:
            return None
        kind, options = _RECIPES[case.recipe]
        return Mode(under_recipe, {"kind": kind, "options": options})

    def takes(format: str) -> Callable[[Case], bool]:
        return lambda case: case.op == "linear" and limits.format_of(case).endswith(format)

    kernel = partial(
        Kernel,
        require=partial(limits.require, device),
        refusals=limits.refusals,
        is_portable=limits.is_aligned,
        mode=by_recipe,
    )
    fp4 = partial(kernel, contract=in_fp4, emulated=device.is_amd("gfx9"))  # which expands to bf16
    fp4 = partial(fp4, workspaces=device.fp4_workspaces)
    fp8 = partial(kernel, contract=in_fp8, constants=_fp8_constants)

    def layers(kind: "partial[Kernel]", accepts: Callable[[Case], bool]) -> list[Kernel]:
        return [
            kind(parallel_linear, lambda c: accepts(c) and c.ranks > 1, prepare=parallel_layer),
            kind(linear, accepts, prepare=linear_layer),
        ]

    return [
        *layers(fp4, takes("fp4")),
        *layers(fp8, takes("fp8")),
        *layers(kernel, takes("")),
        kernel(grouped_linear, lambda case: case.op == "grouped_mm", prepare=grouped_layer),
        fp4(gemm, lambda case: case.op == "nvfp4", prepare=gemm_operands),
        kernel(quantize, lambda case: case.op == "nvfp4_quantize", prepare=nvfp4_quantizer),
        fp8(gemm, lambda case: case.op in ("fp8", "mxfp8"), prepare=te_fp8.fp8_gemm_operands),
        kernel(
            te_fp8.fp8_quantize,
            lambda case: case.op in ("fp8_quantize", "mxfp8_quantize"),
            constants=_fp8_constants,
            prepare=te_fp8.fp8_quantizer,
        ),
    ]


def _fp8_constants(case: Case) -> dict[str, Any]:
    found: dict[str, Any] = {"fast_accum": case.fast_accum}
    for operand in "x" if case.quantizes else case.quantized:
        format = case.format_of(operand)
        found[f"{operand}_type"] = format.element.name
        found[f"{operand}_block"] = format.rows, format.block
    return found
