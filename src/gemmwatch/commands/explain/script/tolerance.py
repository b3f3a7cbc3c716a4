"""The error that a script allows, as a formula short enough to read.

It is never less than the judge's bound, so a right kernel cannot exceed it.
"""

import math
from dataclasses import dataclass

import numpy as np

from gemmwatch.oracle.contract import Bound

_SCALE = 1024.0  # a power of two, where half an ulp is largest, and far from underflow in fp16
_MARGIN = 1.02  # for the rounding of the error itself, which the two samples may see a binade low


@dataclass(frozen=True)
class Tolerance:
    """Of an element: per_result·(|result| + |bias|) + per_mass·Σ|terms| + floor."""

    per_result: float
    per_mass: float
    floor: float

    @classmethod
    def of(cls, bound: Bound, terms: int, bias: bool) -> "Tolerance":
        """The judge's bound is linear but for its ulps, so three samples of it give a cover."""

        def allowed(product: float, mass: float) -> float:
            zero = np.zeros(1) if bias else None
            return float(bound.allowed(np.array([product]), np.array([mass]), zero, terms)[0])

        cancelled, whole = allowed(0, _SCALE) / _SCALE, allowed(_SCALE, _SCALE) / _SCALE
        # The roundings of a result are relative, but a sample in its own binade may see fewer.
        rounding = (1 + bias + bound.scaled_late) * bound.format.unit
        parts = max(whole - cancelled, rounding), cancelled, allowed(0, 0)
        return cls(*(_rounded_up(part * _MARGIN) for part in parts))


def _rounded_up(value: float) -> float:
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / step) * step:.2g}")
