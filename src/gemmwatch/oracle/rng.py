"""Random inputs with the same bits on every machine and NumPy version.

NumPy guarantees PCG64's raw stream but not its distributions, and `log` and `cos` differ between
maths libraries. So everything here is raw words, table look-ups and IEEE arithmetic.
"""

import hashlib
import math
from functools import cache
from itertools import cycle

import numpy as np

from gemmwatch.oracle.formats import Array, CodeType, Dtype

Shape = tuple[int, ...]

_POOL = 1 << 16
_CHUNK = 1 << 16  # `take` widens its indices to 8 bytes; this many stay in cache
# Primes, so that no stride or tile meets the same values again, and a different one for each
# operand of a probe. Copying a megabyte that the cache holds is ten times quicker than drawing.
_PERIODS = (250007, 250013, 250027, 250031, 250037)
_BYTE_SIGNS = 1 - 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1).astype(np.float32)


class Rng:
    """A stream of arrays that depends on `label` alone."""

    def __init__(self, label: str, repeats: bool = False) -> None:
        """With `repeats`, a large array of signs or real values is a shorter one many times."""
        self._periods = cycle(_PERIODS) if repeats else None
        digest = hashlib.sha256(label.encode()).digest()
        self._stream = np.random.PCG64(int.from_bytes(digest[:16], "little"))

    def _words(self, count: int, size: int) -> Array:
        raw = self._stream.random_raw(-(-count * size // 8))
        return np.asarray(raw, "<u8").view(f"<u{size}")[:count]

    def below(self, limit: int, shape: Shape) -> Array:
        """Integers from 0 to `limit` - 1."""
        words = self._words(math.prod(shape), 4).astype(np.uint64)
        return (words * np.uint64(limit) >> np.uint64(32)).astype(np.int64).reshape(shape)

    def index(self, limit: int) -> int:
        return int(self._stream.random_raw()) % limit

    def bytes_below(self, limit: int, shape: Shape) -> Array:
        """Bytes from 0 to `limit` - 1, where `limit` is a power of two."""
        return (self._words(math.prod(shape), 1) & np.uint8(limit - 1)).reshape(shape)

    def codes(self, element: CodeType, shape: Shape) -> Array:
        """Of either sign and any finite magnitude."""
        codes, largest = self.bytes_below(1 << element.bits, shape), len(element.magnitudes) - 1
        if element.nan_codes:
            codes = np.minimum(codes & ~element.sign, largest) | codes & element.sign
        return codes

    def signs(self, shape: Shape) -> Array:
        """+1 or -1, as float32."""
        count = self._drawn(shape)
        rows = _BYTE_SIGNS.take(self._words(-(-count // 8), 1), axis=0)
        return _repeated(rows.reshape(-1)[:count], shape)

    def gaussian(self, dtype: Dtype, shape: Shape) -> Array:
        """Near-Gaussian values of `dtype`, as float32; none is zero or subnormal."""
        return self._pick(_gaussian_pool(dtype), shape)

    def significands(self, dtype: Dtype, shape: Shape) -> Array:
        """Values of `dtype` with either sign and a magnitude in [1, 2), as float32."""
        return self._pick(_significand_pool(dtype), shape)

    def _pick(self, pool: Array, shape: Shape) -> Array:
        values = np.empty(self._drawn(shape), np.float32)
        for start in range(0, values.size, _CHUNK):
            part = values[start : start + _CHUNK]
            pool.take(self._words(part.size, 2), out=part, mode="wrap")
        return _repeated(values, shape)

    def _drawn(self, shape: Shape) -> int:
        count = math.prod(shape)
        return next(self._periods) if self._periods and count > 2 * _PERIODS[-1] else count


def _repeated(values: Array, shape: Shape) -> Array:
    count = math.prod(shape)
    if count > len(values):
        values = np.broadcast_to(values, (-(-count // len(values)), len(values))).flatten()[:count]
    return values.reshape(shape)


@cache
def _gaussian_pool(dtype: Dtype) -> Array:
    """Sums of twelve uniforms have variance 1. Mirroring them makes the mean exactly 0."""
    sums = Rng("gaussian").below(1 << 30, (12, _POOL // 2)).sum(axis=0) / (1 << 30) - 6
    magnitudes = dtype.info.round(np.maximum(np.abs(sums), 2.0**-10).astype(np.float32))
    return np.concatenate([magnitudes, -magnitudes])


@cache
def _significand_pool(dtype: Dtype) -> Array:
    steps = 1 << (dtype.info.precision - 1)
    magnitudes = (1 + Rng("significands").below(steps, (_POOL // 2,)) / steps).astype(np.float32)
    return np.concatenate([magnitudes, -magnitudes])
