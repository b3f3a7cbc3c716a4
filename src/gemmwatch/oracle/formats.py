"""Number formats, as data. Each row of `BLOCK_FORMATS` gives a product and a quantiser."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemmwatch.words import Word

Array = NDArray[Any]

_CHUNK = 1 << 15  # `take` widens its indices to 8 bytes; this many stay in cache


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

    @cached_property
    def values(self) -> Array:
        """Every value by bit pattern, as float32. Ask only a type of at most 16 bits."""
        patterns = np.arange(1 << self.bits, dtype=f"u{self.itemsize}")
        return patterns.view(self.storage).astype(np.float32)

    def encode(self, values: Array) -> Array:
        """As a probe holds them: here rounded, as float32, but as codes in a `CodeType`."""
        return self.round(values)

    def decode(self, held: Array) -> Array:
        """The float32 values of what `encode` gave."""
        return held


class SumType(ElementType):
    """An integer that holds sums of integers without rounding."""

    def round(self, values: Array) -> Array:
        return values

    def half_ulp(self, magnitudes: Array) -> Array:
        return np.zeros_like(magnitudes)


@dataclass(frozen=True)
class CodeType(ElementType):
    """A type of at most 8 bits, whose values are held as codes, one to a byte."""

    infinite: bool = False
    """Whether the binade above the largest holds infinity and NaN, as in IEEE 754."""
    unsigned_zero: bool = False
    """Whether the code of -0 stands for NaN instead, as in AMD's FNUZ types."""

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
        count = (self.max_exponent - self.min_exponent + 2) * self.binade - self.nan_codes
        exponents, fractions = np.divmod(np.arange(count), self.binade)
        significands = fractions / self.binade + (exponents > 0)
        found: Array = significands * 2.0 ** (np.maximum(exponents, 1) - 1 + self.min_exponent)
        return found.astype(np.float32)

    @cached_property
    def values(self) -> Array:
        """Every value by code, as float32."""
        half = np.full(self.sign, np.nan, np.float32)
        half[: len(self.magnitudes)] = self.magnitudes
        if self.infinite:
            half[len(self.magnitudes)] = np.inf
        values = np.concatenate([half, -half])
        if self.unsigned_zero:
            values[self.sign] = np.nan
        return values

    def encode(self, values: Array) -> Array:
        """The nearest codes, ties to even, saturating at the largest. Zero keeps its sign."""
        codes, negative = self._encode_sizes(np.abs(values)), np.signbit(values)
        return codes | (negative & (codes > 0) if self.unsigned_zero else negative) * self.sign

    def _encode_sizes(self, sizes: Array) -> Array:
        midpoints = (self.magnitudes[:-1].astype(np.float64) + self.magnitudes[1:]) / 2
        codes = np.searchsorted(midpoints, sizes).astype(np.uint8)
        ties = np.append(midpoints, np.nan).take(codes) == sizes
        even: Array = codes + (ties & codes)
        return even

    def decode(self, held: Array) -> Array:
        if held.size % 2 or held.size < _CHUNK:
            return self.values.take(held)
        pairs = np.ascontiguousarray(held, np.uint8).reshape(-1).view("<u2")
        found = np.empty(pairs.size, np.uint64)
        for start in range(0, pairs.size, _CHUNK):
            part = slice(start, start + _CHUNK)
            self._pairs.take(pairs[part], out=found[part], mode="wrap")
        return found.view(np.float32).reshape(held.shape)

    @cached_property
    def _pairs(self) -> Array:
        """The values of each two bytes as one word, which halves the look-ups."""
        values = np.resize(self.values, 256)
        return np.stack([np.tile(values, 256), values.repeat(256)], 1).view(np.uint64).ravel()

    def code(self, value: float) -> int:
        return int(self.encode(np.array([value]))[0])

    def nearest(self, values: Array) -> Array:
        """The values of the nearest codes."""
        return self.values.take(self.encode(values))


class ExponentType(CodeType):
    """Powers of two, with neither sign nor zero. The last code is NaN."""

    @cached_property
    def magnitudes(self) -> Array:
        # From the bits, since the smallest is subnormal in fp32 and the process may flush those.
        patterns: Array = np.maximum(np.arange(255, dtype=np.uint32) << 23, 1 << 22)
        return patterns.view(np.float32)

    @cached_property
    def values(self) -> Array:
        return np.append(self.magnitudes, np.float32(np.nan))

    def encode(self, values: Array) -> Array:
        return self._encode_sizes(values)


class IntegerType(CodeType):
    """In two's complement if its `precision` leaves a bit for the sign."""

    @cached_property
    def least(self) -> int:
        return (1 << self.precision) - (1 << self.bits)

    @cached_property
    def magnitudes(self) -> Array:
        return np.arange(1 << self.precision, dtype=np.float32)

    @cached_property
    def values(self) -> Array:
        return np.append(self.magnitudes, np.arange(self.least, 0, dtype=np.float32))

    def encode(self, values: Array) -> Array:
        whole: Array = np.clip(np.rint(np.nan_to_num(values)), self.least, self.largest)
        return whole.astype(np.int16).astype(np.uint8)

    def decode(self, held: Array) -> Array:
        return (held.astype(np.int8) if self.least else held).astype(np.float32)


@cache
def unsigned(bits: int) -> IntegerType:
    return IntegerType(f"uint{bits}", bits, bits, min_exponent=0, max_exponent=bits - 1)


@dataclass(frozen=True)
class BlockFormat:
    """Codes, and a scale for each block of them. A value is its code times its block's scale."""

    name: str
    element: CodeType
    scale: ElementType
    block: int
    """The columns that share a scale, or 0 for all of them."""
    rows: int = 1
    """The rows that share a scale, or 0 for all those of a matrix."""
    biased: bool = False
    """Whether each block also has a bias, in the type of its scale, that is added to its values."""
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """With `required`, the fields by which a case chooses a variant of this format."""

    @property
    def bits(self) -> float:
        """For each value, with its share of a scale and a bias."""
        shared = self.block * self.rows
        return self.element.bits + (self.scale.bits * (1 + self.biased) / shared if shared else 0)

    @property
    def largest(self) -> float:
        """Without a global scale. A quantiser's global scale is the amax over this."""
        return self.element.largest * self.scale.largest

    @property
    def microscaled(self) -> bool:
        """Whether its scales are codes too."""
        return isinstance(self.scale, CodeType)

    @property
    def packed(self) -> bool:
        """Whether a kernel gets its codes in 32-bit words. A row must then hold whole blocks."""
        return self.microscaled or self.biased

    def scales_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """For values of this shape. The last block of a row or of a column may be short."""
        blocks = -(-shape[-1] // self.block) if self.block else 1
        if self.rows == 1:
            return (*shape[:-1], blocks)
        return (*shape[:-2], -(-shape[-2] // self.rows) if self.rows else 1, blocks)


Format = ElementType | BlockFormat
"""Of an operand, an accumulator or a result."""

FP32 = ElementType("float32", 32, 24, -126, 127)
INT32 = SumType("int32", 32, 31, 0, 30)
INT8 = IntegerType("int8", 8, 7, 0, 6)
E2M1 = CodeType("float4_e2m1fn", bits=4, precision=2, min_exponent=0, max_exponent=2)
E4M3 = CodeType("float8_e4m3fn", 8, 4, -6, 8, nan_codes=1)
E5M2 = CodeType("float8_e5m2", 8, 3, -14, 15, infinite=True)
E4M3_FNUZ = CodeType("float8_e4m3fnuz", 8, 4, -7, 7, unsigned_zero=True)
E5M2_FNUZ = CodeType("float8_e5m2fnuz", 8, 3, -15, 15, unsigned_zero=True)
E8M0 = ExponentType("float8_e8m0fnu", 8, 1, -127, 127)

_TYPES = ("w_type", "x_type")
_CALLS = ("entry", "shuffled")
_ROWS = [
    BlockFormat("nvfp4", E2M1, E4M3, 16, optional=("global_scale",)),
    BlockFormat("mxfp4", E2M1, E8M0, 32, optional=_CALLS),
    BlockFormat("mxfp8", E4M3, E8M0, 32, optional=(*_TYPES, *_CALLS)),
    BlockFormat("fp8", E4M3, FP32, 0, required=("scales",), optional=(*_TYPES, "fast_accum")),
    BlockFormat("int8", INT8, FP32, 0, optional=("scales",)),
    BlockFormat(
        "affine", unsigned(4), FP32, 64, biased=True, required=("bits", "group"), optional=_CALLS
    ),
]
BLOCK_FORMATS = {row.name: row for row in _ROWS}


class Fp8(Word):
    """The type of an operand's 8-bit floating-point codes."""

    E4M3 = "e4m3"
    E5M2 = "e5m2"
    E4M3_FNUZ = "e4m3fnuz"
    E5M2_FNUZ = "e5m2fnuz"

    @property
    def info(self) -> CodeType:
        return dict(zip(Fp8, (E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ), strict=True))[self]


class Scales(Word):
    """Which values of an FP8 or int8 operand share a scale."""

    NONE = ""
    TENSOR = "tensor"
    ROW = "row"
    BLOCK = "block"
    """1x128 values of x, and 128x128 of w."""
    TILE = "tile"
    """128x128 values of either, which is how to ask a quantiser for a weight's blocks."""

    def tile(self, operand: str) -> tuple[int, int]:
        """Rows and columns, with 0 for all."""
        block = (1 if operand == "x" else 128, 128)
        return {"tensor": (0, 0), "block": block, "tile": (128, 128)}.get(self, (1, 0))


class Dtype(Word):
    """The type of a case's result, and of its operands that are not quantised."""

    FP32 = "fp32"
    BF16 = "bf16"
    FP16 = "fp16"

    @property
    def info(self) -> ElementType:
        return _ELEMENT_TYPES[self]


_ELEMENT_TYPES = {
    Dtype.FP32: FP32,
    Dtype.BF16: ElementType("bfloat16", 16, 8, -126, 127),
    Dtype.FP16: ElementType("float16", 16, 11, -14, 15),
}


def same_bits(first: Array, second: Array) -> bool:
    """Whether two arrays are identical, NaN payloads and the sign of zero included."""
    bits = f"u{first.itemsize}"
    return first.itemsize == second.itemsize and np.array_equal(first.view(bits), second.view(bits))
