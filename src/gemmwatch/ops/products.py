"""Each output of a GEMM case, stated as matrix products."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gemmwatch.ops.batched_products import batched_product
from gemmwatch.ops.cases import SCALE_GRADIENTS, Case
from gemmwatch.ops.probe import Probe
from gemmwatch.ops.routing import routing_of
from gemmwatch.ops.scale_products import scale_products
from gemmwatch.oracle.contract import Bound, Contract
from gemmwatch.oracle.formats import Array
from gemmwatch.oracle.product import ORIGIN, Product

_GATHERED_ELEMENTS = 1 << 22  # of the copies of w that the tokens of one claim take


@dataclass(frozen=True)
class _Bucket:
    """The groups of one size, which NumPy can verify in one batch however many they are."""

    size: int
    groups: Array
    starts: Array

    def rows_of(self, matrix: Array) -> Array:
        if len(self.groups) == 1:
            return matrix[None, self.starts[0] : self.starts[0] + self.size]
        gathered: Array = matrix[self.starts[:, None] + np.arange(self.size)]
        return gathered

    def entries_of(self, stack: Array) -> Array:
        picked: Array = stack[self.groups] if len(self.groups) > 1 else stack[self.groups[0], None]
        return picked


@lru_cache(maxsize=4)
def _buckets(groups: tuple[int, ...]) -> list[_Bucket]:
    sizes = np.array(groups)
    starts = np.cumsum(sizes) - sizes
    members = (np.flatnonzero(sizes == size) for size in np.unique(sizes))
    return [_Bucket(int(sizes[found[0]]), found, starts[found]) for found in members]


def products(case: Case, values: dict[str, Array], output: str, got: Array) -> Iterator[Product]:
    """The claims that `got` makes about the operands in `values`."""
    if case.op == "matmul":
        yield batched_product(case, values, output, got)
        return
    if output == "db":
        ones = np.ones((1, 1, case.rows), np.float32)
        yield Product(got.reshape(1, 1, case.n), ORIGIN, ORIGIN, ones, values["dy"][None])
        return
    if case.indexed or case.top_k > 1:
        if output == "dx":
            yield from _of_tokens(case, values, got)
            return
        values = values | {"x": values["x"][routing_of(case).rows]}
    if output in SCALE_GRADIENTS:
        yield from scale_products(case, values, output, got)
        return
    if output == "dw":
        got = got.reshape(len(case.groups), case.n, case.k)
    else:
        got = got.reshape(case.rows, case.n if output == "y" else case.k)
    for bucket in _buckets(case.groups):
        if output == "dw":
            dy, x = bucket.rows_of(values["dy"]), bucket.rows_of(values["x"])
            tops = np.zeros_like(bucket.starts)
            yield Product(bucket.entries_of(got), bucket.groups, tops, dy.swapaxes(1, 2), x)
        elif bucket.size:
            w = bucket.entries_of(values["w"])
            reach = bucket.entries_of(values["w_reach"]) if "w_reach" in values else None
            where = bucket.rows_of(got), bucket.groups, bucket.starts
            if output == "y":
                x = bucket.rows_of(values["x"])
                reach = None if reach is None else reach.swapaxes(1, 2)
                yield Product(*where, x, w.swapaxes(1, 2), values.get("b"), reach)
            else:
                yield Product(*where, bucket.rows_of(values["dy"]), w, reach=reach)


def _of_tokens(case: Case, values: dict[str, Array], dx: Array) -> Iterator[Product]:
    """A token's gradient is one sum, over the columns of all the slots that share the token."""
    routing, terms = routing_of(case), case.top_k * case.n
    slots = np.argsort(routing.tokens, kind="stable").reshape(-1, case.top_k)
    dy = values["dy"].reshape(slots.size, routing.run, case.n)
    dx = dx.reshape(len(slots), routing.run, case.k)
    step = max(_GATHERED_ELEMENTS // max(terms * case.k, 1), 1)
    for start in range(0, len(slots), step):
        some = slots[start : start + step]
        experts, first_rows = routing.experts[some], (start + np.arange(len(some))) * routing.run
        a = dy[some].swapaxes(1, 2).reshape(len(some), routing.run, terms)
        stacks = (values[name] for name in ("w", "w_reach") if name in values)
        b, *reach = (each[experts].reshape(len(some), terms, case.k) for each in stacks)
        yield Product(dx[start : start + step], experts[:, 0], first_rows, a, b, None, *reach)


def bound_of(probe: Probe, output: str, contract: Contract) -> Bound:
    case = probe.case
    alpha = case.scale_of(output)
    return Bound(
        case.result,
        contract,
        scaled_late=case.global_scale or alpha != 1 or contract.scales_late,
        equal_terms=case.has_equal_terms(output),
        parts=max(case.parts(output), 1),
        alpha=alpha,
        beta=case.addend_scale if output == "y" else 1,
        scales_terms=output != "y",
        rounded_terms=probe.decodes_inexactly or output in SCALE_GRADIENTS,
    )
