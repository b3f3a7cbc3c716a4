"""Each output of `matmul`, stated as matrix products."""

import math

import numpy as np

from gemmwatch.ops.broadcasting import Shape, padded
from gemmwatch.ops.cases import Case
from gemmwatch.oracle.contract import scales_exactly
from gemmwatch.oracle.formats import Array
from gemmwatch.oracle.product import Product


def batched_product(case: Case, values: dict[str, Array], output: str, got: Array) -> Product:
    """The axes of the batch that an output lacks join its contraction."""
    if output == "db":
        return _addend_gradient(case, values["dy"], got)

    def stack(name: str) -> Array:
        sides = {"x": (case.rows, case.k), "w": (case.k, case.n), "y": (case.rows, case.n)}
        return values[name].reshape(*case.batch_of(name[-1]), *sides[name[-1]])

    if output == "y":
        left, right = stack("x").swapaxes(-1, -2), stack("w")
    elif output == "dx":
        left, right = stack("dy").swapaxes(-1, -2), stack("w").swapaxes(-1, -2)
    else:
        left, right = stack("x"), stack("dy")
    kept = padded(case.batch_of(output[-1]), len(case.batch))
    a = _joined(_scaled(left, case.alpha), case.batch, kept).swapaxes(1, 2)
    b = _joined(right, case.batch, kept)
    shape, bias = (len(a), a.shape[1], b.shape[2]), None
    if output == "y" and case.adds and case.addend_scale:
        bias = _scaled(values["b"], case.addend_scale).reshape(case.shape("b"))
        bias = np.broadcast_to(bias, case.shape("y")).reshape(shape)
    entries = np.arange(len(a))
    return Product(got.reshape(shape), entries, entries * shape[1], a, b, bias)


def _addend_gradient(case: Case, dy: Array, got: Array) -> Product:
    """Each row of db is an entry."""
    y = case.shape("y")
    height, width = math.prod(got.shape[:-1]), math.prod(got.shape[-1:])
    terms = _joined(dy.reshape(*y, 1, 1), y, padded(got.shape, len(y)))
    b = terms.reshape(height, width, terms.shape[1]).swapaxes(1, 2)
    a = _scaled(np.ones(1, np.float32), case.addend_scale)
    rows = np.arange(height)
    a = np.broadcast_to(a, (height, 1, b.shape[1]))
    return Product(got.reshape(height, 1, width), np.zeros_like(rows), rows, a, b)


def _joined(stack: Array, batch: Shape, kept: Shape) -> Array:
    """Matrices of (terms, side), as one for each entry of `kept`, with the terms of all it sums."""
    *_, terms, side = stack.shape
    if stack.shape[:-2] == batch == kept:  # the rest would take a sixth of a small check
        return stack.reshape(math.prod(kept), terms, side)
    summed = [axis for axis, size in enumerate(batch) if size != kept[axis]]
    first = len(batch) - len(summed)
    whole = np.broadcast_to(stack, (*batch, terms, side))
    terms *= math.prod(batch[axis] for axis in summed)
    return np.moveaxis(whole, summed, range(first, len(batch))).reshape(
        math.prod(kept), terms, side
    )


def _scaled(values: Array, factor: float) -> Array:
    """The probes leave room in float32 for a power of two."""
    if factor == 1:
        return values
    return (values if scales_exactly(factor) else values.astype(np.float64)) * factor
