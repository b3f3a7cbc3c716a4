"""Verify a product whose every legal evaluation gives the same integers, with no tolerance."""

import numpy as np

from gemmwatch.oracle.contract import SIGMAS
from gemmwatch.oracle.formats import Array, ElementType
from gemmwatch.oracle.product import Product, Tally
from gemmwatch.oracle.rng import Rng

# Freivalds' check. No weight is zero, so one wrong element in a row always shows; several hide
# from one vector with probability at most 1/64, and from all four with 2^-24.
_VECTORS = 4
_LARGEST_WEIGHT = 32

_CHUNK = 1 << 18  # elements of the result per pass, so that the passes share the cache
_DIRECT_BELOW = 48  # a side this short makes the product itself as cheap as the check


def exact_terms(element: ElementType) -> int:
    """How many random ±1 terms have every partial sum exact in `element`: 1,024 for bf16."""
    deviation = (1 << element.precision) // SIGMAS
    return deviation * deviation


def verify_exact(product: Product, element: ElementType, rng: Rng, tally: Tally) -> None:
    """Tally every element that differs from the exact product, in O(n²) when none does."""
    a, b = product.a, product.b
    entries, height, width = product.got.shape
    tally.judged += product.got.size
    if not product.got.size:
        return
    direct = min(height, width, a.shape[2]) < _DIRECT_BELOW
    if not direct:
        shape = (width, _VECTORS)
        weights = rng.signs(shape) * (1 + rng.below(_LARGEST_WEIGHT, shape)).astype(np.float32)
        folded = b @ weights

    step = max(_DIRECT_BELOW, _CHUNK // (entries * width))
    for start in range(0, height, step):
        left, bias = a[:, start : start + step], product.bias_at(slice(start, start + step))
        got = product.got[:, start : start + step].astype(np.float32, copy=False)
        if not direct and _agrees(
            got, weights, left @ folded + (0 if bias is None else bias @ weights)
        ):
            continue
        wanted = exact_product(left, b, bias)
        if not np.array_equal(got, wanted):
            # A sum beyond 8 sigma is the probe's doing: it may be rounded.
            wanted = element.round(wanted)
            rows = np.arange(start, start + got.shape[1])
            tally.add(product, rows, np.arange(width), got != wanted, wanted)


def exact_product(a: Array, b: Array, bias: Array | None) -> Array:
    wanted: Array = a @ b if a.shape[2] != 1 else a * b  # NumPy's outer product is slow
    if bias is not None:
        wanted += bias
    return wanted


def _agrees(got: Array, weights: Array, expected: Array) -> bool:
    """Fractions could vanish in the weighted sums, so they are looked for separately."""
    return np.array_equal(got @ weights, expected) and np.array_equal(np.rint(got), got)
