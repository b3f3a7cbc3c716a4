"""The gradients of an affine w's scales and biases, stated as matrix products.

That of a bias is the sum of dw over its block, and that of a scale the sum of dw times the codes.
Written out, each is one sum over the rows of x and the columns of the block.
"""

from collections.abc import Iterator

import numpy as np

from gemmwatch.ops.cases import Case
from gemmwatch.oracle.formats import Array
from gemmwatch.oracle.product import Product

_MOST_TERMS = 1 << 20  # in the float64 operand of one product, which then takes 8 MiB


def scale_products(
    case: Case, values: dict[str, Array], output: str, got: Array
) -> Iterator[Product]:
    """Each row of w is an entry of its own, since it has its own codes."""
    block, blocks = case.group, case.k // case.group
    got, start = got.reshape(len(case.groups), case.n, 1, blocks), 0
    for group, size in enumerate(case.groups):
        x, dy = (values[name][start : start + size] for name in ("x", "dy"))
        x = x.reshape(1, size, blocks, block).swapaxes(2, 3).astype(np.float64)
        step = max(_MOST_TERMS // max(x.size, 1), 1)
        for first in range(0, case.n, step):
            rows = np.arange(first, min(first + step, case.n))
            factors = np.ones((len(rows), 1, 1, 1))
            if output == "dw_scales":
                codes = values["w_codes"][group, rows]
                factors = codes.reshape(len(rows), 1, blocks, block).swapaxes(2, 3)
            a = dy.T[rows, None].repeat(block, axis=2)
            b = (x * factors).reshape(len(rows), size * block, blocks)
            yield Product(got[group, rows], np.full(len(rows), group), rows, a, b)
        start += size
