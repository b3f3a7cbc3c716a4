"""The ways in which MLX's gathering products take their rows and their indices."""

from typing import Any

import mlx.core as mx
import numpy as np

from gemmwatch.backends.device import Function, Tensor
from gemmwatch.backends.mlx_quantized import options_of
from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import Entry, Operands
from gemmwatch.ops.routing import routing_of

OPTIONS = ("indexed", "rows_per_index", "shuffled", "top_k")
"""The rare options of a case that `gathered` takes."""


def gathered(
    multiply: Function,
    x: Tensor,
    tokens: tuple[int, ...],
    in_order: bool,
    ids: Tensor = None,
    picks: Tensor = None,
    order: Tensor = None,
    back: Tensor = None,
) -> Tensor:
    """`order` shuffles the rows of x, and `back` sorts those of the result by group."""
    x = x.reshape(tokens) if order is None else x.reshape(tokens)[order]
    y = multiply(x, lhs_indices=picks, rhs_indices=ids, sorted_indices=in_order)
    y = mx.flatten(y, 0, -3)
    return mx.flatten(y if back is None else y[back], 0, 1)


def indexed_gather_mm(
    x: Tensor,
    w: Tensor,
    tokens: tuple[int, ...],
    in_order: bool,
    ids: Tensor = None,
    picks: Tensor = None,
    order: Tensor = None,
    back: Tensor = None,
) -> Tensor:
    def multiply(rows: Tensor, **indices: Any) -> Tensor:
        return mx.gather_mm(rows, w.swapaxes(1, 2), **indices)

    return gathered(multiply, x, tokens, in_order, ids, picks, order, back)


def indexed_gather_qmm(
    x: Tensor,
    w_codes: Tensor,
    w_scales: Tensor,
    options: dict[str, Any],
    tokens: tuple[int, ...],
    in_order: bool,
    w_biases: Tensor = None,
    ids: Tensor = None,
    picks: Tensor = None,
    order: Tensor = None,
    back: Tensor = None,
    entry: str = "gather_qmm",
    amaxes: dict[str, Tensor] | None = None,
) -> Tensor:
    weights = (w_codes, w_scales) if w_biases is None else (w_codes, w_scales, w_biases)

    def multiply(rows: Tensor, **indices: Any) -> Tensor:
        return getattr(mx, entry)(rows, *weights, **indices, **options, **amaxes or {})

    return gathered(multiply, x, tokens, in_order, ids, picks, order, back)


def experts_on_the_left(x: Tensor, w: Tensor, ids: Tensor) -> Tensor:
    return mx.gather_mm(w, mx.expand_dims(x, 2), lhs_indices=ids, sorted_indices=True).squeeze(2)


def is_indexed(case: Case) -> bool:
    return case.gathers or case.shuffled


def constants(case: Case) -> dict[str, Any]:
    """The arguments of `gathered`."""
    routing = routing_of(case)
    count, order = case.x_rows // routing.run, routing.order
    found: dict[str, Any] = {
        "tokens": (count, routing.run, case.k),
        "in_order": not case.shuffled,
        "ids": routing.experts[order].astype(np.uint32),
    }
    reorders = case.shuffled and case.rows  # MLX's indexing of no rows has no gradient
    if reorders:
        found["back"] = np.argsort(order)
    if case.indexed:
        found["picks"] = routing.tokens[order].astype(np.uint32)
    elif case.top_k > 1:
        found["tokens"] = (count, 1, routing.run, case.k)
        found["ids"] = found["ids"].reshape(count, case.top_k)
    elif reorders:
        found["order"] = order
    if case.entry is Entry.BATCHED:  # each expert in turn, which is the default
        found |= {"ids": None, "in_order": False}
    if case.quantized:
        found["options"] = options_of(case)
    if case.global_scale:
        found["largest"] = case.block_format.largest
    if case.quantized is Operands.XW:
        found["entry"] = "gather_qqmm"
    return found
