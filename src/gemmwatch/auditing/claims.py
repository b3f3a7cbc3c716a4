"""What a call claims, as plain matrix products."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gemmwatch.auditing.stacks import ALL, Plain, Shape, Stack, as_stored, gathered, plain
from gemmwatch.errors import Unsupported
from gemmwatch.programs.calls import Call
from gemmwatch.programs.stated import group_sizes
from gemmwatch.programs.strides import Strided


@dataclass(frozen=True)
class Claim:
    """That `got == alpha * a @ b + beta * addend`, for each entry."""

    a: Stack
    b: Stack
    got: Stack
    addend: Stack | None = None

    def part(self, entries: slice = ALL, rows: slice = ALL, columns: slice = ALL) -> "Claim":
        addend = self.addend and self.addend.part(entries, rows, columns)
        a, b = self.a.part(entries, rows), self.b.part(entries, ALL, columns)
        return Claim(a, b, self.got.part(entries, rows, columns), addend)

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Entries, m, n and k."""
        entries, m, n = self.got.shape
        return entries, m, n, self.a.shape[2]


class WrongShape(Exception):
    """The result has another number of elements than its operands call for."""


def stack(
    call: Call, name: str, shape: Shape, own: Shape | None = None, whole: Shape | None = None
) -> Stack:
    return Stack.of(plain(name, call.tensors[name], shape, own, whole))


def result(y: Strided, shape: Shape) -> Stack:
    if math.prod(y.shape) != math.prod(shape):
        raise WrongShape(f"it has shape {y.shape}, but should have {math.prod(shape):,} elements")
    return Stack.of(plain("y", y, shape))


def product(call: Call, y: Strided, x: Stack, w: Stack, is_linear: bool = False) -> list[Claim]:
    """`x @ w` and its addend, or a gradient. A linear layer holds the transpose of `w`."""
    shape = *x.shape[:2], w.shape[2]
    if call.output == "y":
        got, addend = result(y, shape), None
        if "b" in call.tensors and call.options.get("beta", 1):
            addend = stack(call, "b", shape, whole=y.shape)
        return [Claim(x, w, got, addend)]
    dy = stack(call, "dy", shape)
    a, b = (dy, w.T) if call.output == "dx" else (dy.T, x) if is_linear else (x.T, dy)
    return [Claim(a, b, result(y, (*a.shape[:2], b.shape[2])))]


def rows(call: Call, name: str = "x") -> Stack:
    """With its leading dimensions as one."""
    *leading, k = call.tensors[name].shape
    return stack(call, name, (1, math.prod(leading), k))


def linear(call: Call, y: Strided) -> list[Claim]:
    return product(call, y, rows(call), rows(call, "w").T, is_linear=True)


def matmul(call: Call, y: Strided) -> list[Claim]:
    x, w = call.tensors["x"].shape, call.tensors["w"].shape
    x, w = (1, *x) if len(x) == 1 else x, (*w, 1) if len(w) == 1 else w
    if len(w) == 2:
        return product(call, y, rows(call), stack(call, "w", (1, *w)))
    if call.op == "addbmm":  # the batch joins the contraction
        joined = 1, x[0] * x[2], x[1]
        left = Plain("x", call.tensors["x"], joined, [("swap", None), ("reshape", joined)])
        return product(call, y, Stack.of(left).T, rows(call, "w"))
    batch = np.broadcast_shapes(x[:-2], w[:-2])
    stacks = [
        stack(call, name, (math.prod(batch), *own[-2:]), own, (*batch, *own[-2:]))
        for name, own in (("x", x), ("w", w))
    ]
    return product(call, y, stacks[0], stacks[1])


def matrices(call: Call, name: str) -> Stack:
    return Stack.of(as_stored(name, call.tensors[name]))


def in_groups(call: Call, y: Strided, x: Stack, w: Stack) -> list[Claim]:
    """torch's grouped products. The offsets share out the axis that only 2-D operands have."""
    ranks = len(call.tensors["x"].shape), len(call.tensors["w"].shape)
    if "b" in call.tensors:
        raise Unsupported("with a bias")
    if ranks == (3, 3):
        return product(call, y, x, w)
    ends = call.indices["ends"]
    group_sizes(ends, {(2, 3): x.shape[1], (2, 2): x.shape[2], (3, 2): w.shape[2]}[ranks])
    got = result(y, (len(ends) if ranks == (2, 2) else 1, x.shape[1], w.shape[2]))
    found = []
    for group, bounds in enumerate(pairwise([0, *ends])):
        own, span = slice(group, group + 1), slice(*bounds)
        if ranks == (2, 3):
            found.append(Claim(x.part(rows=span), w.part(own), got.part(rows=span)))
        elif ranks == (2, 2):
            found.append(Claim(x.part(columns=span), w.part(rows=span), got.part(own)))
        else:
            found.append(Claim(x.part(own), w.part(columns=span), got.part(columns=span)))
    return found


def grouped_mm(call: Call, y: Strided) -> list[Claim]:
    return in_groups(call, y, matrices(call, "x"), matrices(call, "w"))


def by_index(call: Call, y: Strided, w: Stack) -> list[Claim]:
    """MLX's gathering products, with one claim for all the matrices of x that meet one of w."""
    x = call.tensors["x"]
    if min(len(x.shape), len(call.tensors["w"].shape)) < 2:
        raise Unsupported("of a vector")
    picks = []
    for name, operand in (("lhs_indices", "x"), ("rhs_indices", "w")):
        batch = call.tensors[operand].shape[:-2]
        given = call.tensors.get(name)
        flat = np.array(call.indices[name], int) if given else np.arange(math.prod(batch))
        if flat.size and not 0 <= flat.min() <= flat.max() < math.prod(batch):
            raise Unsupported("with an index that is out of range")
        picks.append(flat.reshape(given.shape if given else batch))
    left, right = (each.reshape(-1) for each in np.broadcast_arrays(*picks))
    result(y, (len(left), x.shape[-2], w.shape[2]))
    found = []
    for expert in np.unique(right).tolist():
        slots = np.flatnonzero(right == expert)
        a, got = Stack.of(gathered("x", x, left[slots])), Stack.of(gathered("y", y, slots))
        found.append(Claim(a, w.part(slice(expert, expert + 1)), got))
    return found


def gather_mm(call: Call, y: Strided) -> list[Claim]:
    return by_index(call, y, matrices(call, "w"))


def segmented_mm(call: Call, y: Strided) -> list[Claim]:
    x, w, bounds = matrices(call, "x"), matrices(call, "w"), call.indices["segments"]
    got = result(y, (len(bounds) // 2, x.shape[1], w.shape[2]))
    spans = map(slice, bounds[::2], bounds[1::2])
    return [
        Claim(x.part(columns=span), w.part(rows=span), got.part(slice(index, index + 1)))
        for index, span in enumerate(spans)
    ]
