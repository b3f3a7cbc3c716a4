"""Find the blocks of a real-valued product that deserve a close look, in one pass over it.

Each row of the result is cut into blocks, and each block is summed with fixed weights. That sum is
one element of another product, whose right operand is folded by the same weights, so it has that
element's bound. This only points: the verdict comes from comparing the block's own elements in
float64. So the sums are made in fp32 where it holds the values, at half the cost.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from gemmwatch.oracle.contract import Bound, Contract
from gemmwatch.oracle.formats import Array
from gemmwatch.oracle.rng import Rng

BLOCK = 32  # in bf16, one element then shows if it is off by 5% of a typical one
_KEPT_ELEMENTS = 1 << 24  # up to 128 MB, which is the folds of half a billion weights
_CHUNK = 1 << 17  # elements that are widened at a time, so that they stay in cache

# Their magnitudes differ, so that two errors of one size cannot cancel. Integer sums stay exact.
_WEIGHTS = (BLOCK + np.arange(BLOCK, dtype=np.float32) * 13 % BLOCK) * Rng("checksums").signs(
    (BLOCK,)
)

# The block's roundings are independent, and each is at most half an ULP. Twice their root sum of
# squares is at least 3.5 standard deviations, and usually 5.
_SPREAD = 2


class Folds:
    """The folds of weights, so that a weight's next shape need not read it again.

    The weight may have changed since. Then blocks are off, and the caller folds it anew.
    """

    def __init__(self) -> None:
        self._kept: dict[Hashable, Array] = {}
        self._elements = 0

    def get(self, key: Hashable) -> Array | None:
        return self._kept.get(key)

    def keep(self, key: Hashable, fold: Array) -> None:
        if key in self._kept or self._elements + fold.size <= _KEPT_ELEMENTS:
            self._elements += 0 if key in self._kept else fold.size
            self._kept[key] = fold


class Left:
    """A copy of a left operand, and its magnitudes, for all the tiles that share it."""

    def __init__(self, values: Array) -> None:
        """Sums of integers need float64 to stay exact."""
        self.values = values.astype(np.float64 if values.dtype.kind in "iu" else np.float32)
        if values.dtype == np.float64 and not np.isfinite(self.values).all():
            self.values = values.copy()
        self.sizes = np.abs(self.values)


def excess(a: Left, fold: Array, got: Array, addend: Array | None, bound: Bound) -> Array:
    """By how many times each block's sum is further off than rounding explains.

    `fold` is the right operand folded, and `addend` includes beta. The answer is NaN where an
    operand is not finite, and infinite where only the result is not.
    """
    wanted = bound.alpha * _product(a.values, fold)
    mass, spread = abs(bound.alpha) * _product(a.sizes, np.abs(fold)), None
    if addend is not None:
        wanted += folded(addend)
        spread = _norms(addend)
    error = np.abs(folded(got) - wanted)
    # Allowances assume the worst signs, and with them a checksum would point at nothing.
    strict = replace(bound, contract=Contract(), rounded_terms=False)
    ratio: Array = error / strict.allowed(_norms(got), mass, spread, a.values.shape[2])
    ratio[error == 0] = 0
    ratio[np.isnan(ratio)] = np.inf
    ratio[~np.isfinite(wanted)] = np.nan
    return ratio


def _product(a: Array, b: Array) -> Array:
    found: Array = (a @ b).astype(np.float64)
    return found if np.isfinite(found).all() else a.astype(np.float64) @ b


def _norms(values: Array) -> Array:
    found: Array = _SPREAD * np.sqrt(folded(values, squared=True), dtype=np.float64)
    return found


def folded(values: Array, squared: bool = False) -> Array:
    """The weighted sum of each block of each row. It is in float64 if fp32 would overflow."""
    found = _folded(values, squared, np.promote_types(values.dtype, np.float32))
    return found if np.isfinite(found).all() else _folded(values, squared, np.dtype(np.float64))


def _folded(values: Array, squared: bool, dtype: np.dtype[Any]) -> Array:
    entries, height, width = values.shape
    weights = (_WEIGHTS**2 if squared else _WEIGHTS).astype(dtype)
    if spare := -width % BLOCK:
        whole = _folded(values[..., : width + spare - BLOCK], squared, dtype)
        tail = values[..., width + spare - BLOCK :].astype(dtype)
        last = (tail**2 if squared else tail) @ weights[: BLOCK - spare, None]
        return np.concatenate([whole, last], axis=2)
    found = np.empty((entries, height, width // BLOCK), dtype)
    by_columns = values.strides[1] < values.strides[2]
    lines = values.swapaxes(1, 2) if by_columns else values
    step = max(_CHUNK // max(entries * lines.shape[2] * BLOCK, 1), 1) * BLOCK
    for start in range(0, lines.shape[1] if found.size else 0, step):
        wide = lines[:, start : start + step].astype(dtype, order="C", copy=False)
        if squared:
            wide = wide * wide
        if by_columns:
            sums = weights @ wide.reshape(entries, -1, BLOCK, height)
            found[..., start // BLOCK : (start + step) // BLOCK] = sums.swapaxes(1, 2)
        else:
            sums = wide.reshape(-1, BLOCK) @ weights
            found[:, start : start + step] = sums.reshape(entries, -1, width // BLOCK)
    return found
