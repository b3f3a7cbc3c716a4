"""The parts from which the case of a call is made."""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import Grad
from gemmwatch.programs.calls import Call
from gemmwatch.programs.strides import Strided

_GRADS = {(0, 0): Grad.NONE, (1, 0): Grad.X, (0, 1): Grad.W, (1, 1): Grad.ALL}


@dataclass(frozen=True)
class Stated:
    case: Case
    operands: dict[str, Strided]
    """As the case names and shapes them. Their strides give its layouts."""
    differences: list[str] = field(default_factory=list)
    """Between the call and the case, apart from layouts."""


def grad_of(grads: str) -> Grad:
    return _GRADS["x" in grads, "w" in grads or "b" in grads]


def operands_of(call: Call, *names: str) -> dict[str, Strided]:
    return {name: call.tensors[name] for name in (*names, "dy") if name in call.tensors}


def group_sizes(ends: list[int], rows: int) -> tuple[int, ...]:
    sizes = tuple(end - start for start, end in pairwise([0, *ends]))
    if not sizes or min(sizes) < 0 or ends[-1] > rows:
        raise Unsupported("with offsets that fall, or that pass the last row")
    return sizes


def routing(call: Call) -> dict[str, Any]:
    """The fields of a case that say how an MLX product gathers its rows."""
    x, w = call.tensors["x"].shape, call.tensors["w"].shape
    if min(len(x), len(w)) < 2:
        raise Unsupported("of a vector")
    experts, tokens, run = math.prod(w[:-2]), math.prod(x[:-2]), x[-2]
    if "ends" in call.indices:
        slots = group_sizes(call.indices["ends"], call.indices["ends"][-1])
    else:
        counts = Counter(call.indices.get("rhs_indices", range(experts)))
        slots = tuple(counts[expert] for expert in range(experts))
    shared = tokens and sum(slots) % tokens == 0
    return {
        "m": tuple(count * run for count in slots),
        "rows_per_index": max(run, 1),
        "top_k": max(sum(slots) // tokens, 1) if shared else 1,
        "indexed": "lhs_indices" in call.tensors,
        "shuffled": "rhs_indices" in call.tensors and not call.options.get("sorted_indices"),
    }
