"""Number formats, as data. Each row of `BLOCK_FORMATS` gives a product and a quantiser."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemmwatch.words import Word

Array = NDArray[Any]


@dataclass(frozen=True)
class ElementType:
    """A binary floating-point type with a sign and subnormals."""

    name: str
    """As NumPy or ml_dtypes has it."""
    bits: int
    precision: int
    """Significant bits, the implicit one included."""
    min_exponent: int
    max_exponent: int
    nan_codes: int = 0
    """How many of the largest magnitudes within that range stand for NaN instead."""

    @cached_property
    def itemsize(self) -> int:
        return -(-self.bits // 8)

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
        return (2 - 2 * self.unit * (1 + self.nan_codes)) * 2.0**self.max_exponent

    def round(self, values: Array) -> Array:
        """Round to nearest, ties to even, as float32. Overflow gives infinity; NaN stays NaN."""
        with np.errstate(over="ignore"):
            return values.astype(self.storage).astype(np.float32, copy=False)

    def half_ulp(self, magnitudes: Array) -> Array:
        """Half the spacing at these float64 magnitudes. NaN and infinity give infinity."""
        binades = (magnitudes.view(np.uint64) & np.uint64(0x7FF << 52)).view(np.float64)
        spacing: Array = np.maximum(binades, self.smallest_normal) * self.unit
        return spacing


class CodeType(ElementType):
    """A type of at most 8 bits without infinity, whose values are held as codes, one to a byte."""

    @cached_property
    def sign(self) -> np.uint8:
        """The bit of a code that makes it negative."""
        return np.uint8(1 << self.bits - 1)

    @cached_property
    def binade(self) -> int:
        """What doubling a normal value adds to its code."""
        return 1 << self.precision - 1

    @cached_property
    def magnitudes(self) -> Array:
        """The finite values that are not negative, by code."""
        exponents, fractions = np.divmod(np.arange(self.sign - self.nan_codes), self.binade)
        significands = fractions / self.binade + (exponents > 0)
        found: Array = significands * 2.0 ** (np.maximum(exponents, 1) - 1 + self.min_exponent)
        return found.astype(np.float32)

    @cached_property
    def values(self) -> Array:
        """Every value by code, as float32."""
        half = np.append(self.magnitudes, np.full(self.nan_codes, np.nan, np.float32))
        return np.concatenate([half, -half])

    def encode(self, values: Array) -> Array:
        """The nearest codes, ties to even, saturating at the largest. Zero keeps its sign."""
        midpoints, sizes = (self.magnitudes[:-1] + self.magnitudes[1:]) / 2, np.abs(values)
        down = np.searchsorted(midpoints, sizes, side="left")
        up = np.searchsorted(midpoints, sizes, side="right")
        codes: Array = np.where(down % 2 == 0, down, up).astype(np.uint8)
        return codes | np.signbit(values) * self.sign

    def code(self, value: float) -> int:
        return int(self.encode(np.array([value]))[0])

    def nearest(self, values: Array) -> Array:
        """The values of the nearest codes."""
        return self.values.take(self.encode(values))


@dataclass(frozen=True)
class BlockFormat:
    """Codes, a scale for each block of them along the last axis, and perhaps a global scale."""

    name: str
    element: CodeType
    scale: CodeType
    block: int

    @property
    def bits(self) -> float:
        """For each value, with its share of a scale."""
        return self.element.bits + self.scale.bits / self.block

    @property
    def largest(self) -> float:
        """Without a global scale. A quantiser's global scale is the amax over this."""
        return self.element.largest * self.scale.largest


Format = ElementType | BlockFormat
"""Of an operand, an accumulator or a result."""

E2M1 = CodeType("float4_e2m1fn", bits=4, precision=2, min_exponent=0, max_exponent=2)
E4M3 = CodeType("float8_e4m3fn", bits=8, precision=4, min_exponent=-6, max_exponent=8, nan_codes=1)

BLOCK_FORMATS = {row.name: row for row in [BlockFormat("nvfp4", E2M1, E4M3, block=16)]}


class Dtype(Word):
    """The type of a case's result, and of its operands that are not quantised."""

    FP32 = "fp32"
    BF16 = "bf16"
    FP16 = "fp16"

    @property
    def info(self) -> ElementType:
        return _ELEMENT_TYPES[self]


_ELEMENT_TYPES = {
    Dtype.FP32: ElementType("float32", 32, 24, -126, 127),
    Dtype.BF16: ElementType("bfloat16", 16, 8, -126, 127),
    Dtype.FP16: ElementType("float16", 16, 11, -14, 15),
}


def same_bits(first: Array, second: Array) -> bool:
    """Whether two arrays are identical, NaN payloads and the sign of zero included."""
    bits = f"u{first.itemsize}"
    return first.itemsize == second.itemsize and np.array_equal(first.view(bits), second.view(bits))
