"""The floating-point formats of operands and results."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemmwatch.words import Word

Array = NDArray[Any]


@dataclass(frozen=True)
class Format:
    """A binary format with subnormals. `precision` counts the implicit bit."""

    name: str
    itemsize: int
    precision: int
    min_exponent: int
    max_exponent: int

    @cached_property
    def storage(self) -> np.dtype[Any]:
        # It registers bfloat16, and takes 0.4 s that commands which only read sizes need not pay.
        import ml_dtypes  # noqa: F401

        return np.dtype(self.name)

    @cached_property
    def unit(self) -> float:
        """The largest relative error of rounding to nearest, in the normal range."""
        return 2.0**-self.precision

    @cached_property
    def smallest_normal(self) -> float:
        return 2.0**self.min_exponent

    @cached_property
    def largest(self) -> float:
        return (2 - 2 * self.unit) * 2.0**self.max_exponent

    def round(self, values: Array) -> Array:
        """Round to nearest, ties to even, as float32. Overflow gives infinity; NaN stays NaN."""
        with np.errstate(over="ignore"):
            return values.astype(self.storage).astype(np.float32, copy=False)

    def half_ulp(self, magnitudes: Array) -> Array:
        """Half the spacing at these float64 magnitudes. NaN and infinity give infinity."""
        binades = (magnitudes.view(np.uint64) & np.uint64(0x7FF << 52)).view(np.float64)
        spacing: Array = np.maximum(binades, self.smallest_normal) * self.unit
        return spacing


class Dtype(Word):
    FP32 = "fp32"
    BF16 = "bf16"
    FP16 = "fp16"

    @property
    def info(self) -> Format:
        return _FORMATS[self]


_FORMATS = {
    Dtype.FP32: Format("float32", 4, 24, -126, 127),
    Dtype.BF16: Format("bfloat16", 2, 8, -126, 127),
    Dtype.FP16: Format("float16", 2, 11, -14, 15),
}


def same_bits(first: Array, second: Array) -> bool:
    """Whether two arrays are identical, NaN payloads and the sign of zero included."""
    bits = f"u{first.itemsize}"
    return first.itemsize == second.itemsize and np.array_equal(first.view(bits), second.view(bits))
