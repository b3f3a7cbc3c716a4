"""A few bytes that tell whether two outputs are the same, and about how far apart they are."""

import base64
import zlib
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from gemmwatch.oracle.formats import Array, ElementType

# Raise it when digests or samples change: old and new fingerprints then refuse to be compared.
_VERSION = 1
_SAMPLE_BYTES = 32
_GOLDEN = 40503  # 2^16 over the golden ratio, whose multiples favour no column


def digest(arrays: Iterable[Array]) -> str:
    """A CRC-32 of the elements in row-major order, whatever their strides."""
    checksum = _VERSION
    for array in arrays:
        checksum = zlib.crc32(_bits(array).data, checksum)
    return f"{checksum:08x}"


def fingerprint(output: Array) -> str:
    """The digest, a space, and 32 bytes of elements in base64."""
    bits = _bits(output)
    sampled = bits[sampled_places(bits.size, bits.itemsize)]
    return f"{digest([bits])} {base64.b64encode(sampled.tobytes()).decode()}"


def sample_of(text: str, element: ElementType) -> Array:
    """The elements in a fingerprint, as float64."""
    raw = base64.b64decode(text.partition(" ")[2], validate=True)
    return np.frombuffer(raw, element.storage).astype(np.float64)


@lru_cache(maxsize=1024)
def sampled_places(size: int, itemsize: int) -> Array:
    """One flat index in each even share of an output; all of a small one."""
    count = _SAMPLE_BYTES // itemsize
    if size <= count:
        return np.arange(size)
    starts = np.arange(count + 1) * size // count
    jitter = np.arange(1, count + 1) * _GOLDEN % (1 << 16)
    places: Array = starts[:-1] + (np.diff(starts) * jitter >> 16)
    return places


def ulps_apart(first: Array, second: Array, typical: Array, element: ElementType) -> Array:
    """Distances in the spacing at each value, or at its `typical` size if that is larger.

    A sum that cancels keeps the error of its partial sums, which in the spacing at the result
    itself could be millions of ULPs.
    """
    size = np.maximum(np.maximum(np.abs(first), np.abs(second)), typical)
    apart: Array = np.abs(first - second) / (2 * element.half_ulp(size))
    return apart


def _bits(array: Array) -> Array:
    return np.ascontiguousarray(array.view(f"u{array.itemsize}")).reshape(-1)
