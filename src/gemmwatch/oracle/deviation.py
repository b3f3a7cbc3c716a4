"""The size of a product's worst error, on a scale that cancellation does not shrink."""

import numpy as np

from gemmwatch.oracle.formats import Array, ElementType

# A kernel may sum a block before it applies a scale as small as 1/8, and then a global one.
_HEADROOM = 64


def worst_error(
    a: Array, b: Array, got: Array, wanted: Array, bad: Array, element: ElementType
) -> float:
    """The largest error among `bad`, over the typical size of its element's running total.

    That is the result's own size, plus the root of the sum of its squared terms. A sum that is kept
    in `element` may overflow near its top, and may lose each term that is subnormal in it.
    """
    typical = np.abs(wanted) + np.sqrt(np.square(a) @ np.square(b))
    typical += a.shape[-1] * element.smallest_normal / element.unit
    if (bad & ~np.isfinite(wanted) & ~np.isnan(got)).any():
        return np.inf
    errors = (np.abs(got - wanted) / typical)[bad & (typical < element.largest / _HEADROOM)]
    return float(np.nan_to_num(errors, nan=np.inf).max(initial=0))
