"""Each output of a GEMM case, stated as matrix products."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gemmwatch.ops.cases import SCALE_GRADIENTS, Case
from gemmwatch.ops.scale_products import scale_products
from gemmwatch.oracle.formats import Array
from gemmwatch.oracle.product import ORIGIN, Product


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
    if output in SCALE_GRADIENTS:
        yield from scale_products(case, values, output, got)
        return
    if output == "db":
        ones = np.ones((1, 1, case.rows), np.float32)
        yield Product(got[None, None], ORIGIN, ORIGIN, ones, values["dy"][None])
        return
    if output == "dw":
        got = got.reshape(len(case.groups), case.n, case.k)
    else:
        got = got.reshape(case.rows, got.shape[-1])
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
