"""Probes for a quantiser."""

from collections.abc import Iterator

import numpy as np

from gemmwatch.ops.cases import Quantize
from gemmwatch.ops.exact_probes import fill_range
from gemmwatch.ops.layouts import repeat_as
from gemmwatch.ops.probe import Probe
from gemmwatch.oracle import nvfp4
from gemmwatch.oracle.formats import Array
from gemmwatch.oracle.nvfp4 import Quantized
from gemmwatch.oracle.rng import Rng

_MIDPOINTS = np.array([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6], np.float32)
_NORMAL_SCALES = range(8, 127)  # as E4M3 codes


class QuantizeProbes:
    def __init__(self, case: Quantize, rng: Rng) -> None:
        self._case, self._rng = case, rng
        self._shape = (case.rows, case.k)
        self._blocks = (case.rows, case.k // nvfp4.BLOCK)

    def exact(self) -> Probe:
        """Values that NVFP4 holds without loss: every code, under every normal scale."""
        scales = self._rng.below(len(_NORMAL_SCALES), self._blocks) + _NORMAL_SCALES.start
        values = Quantized(self._codes(), scales.astype(np.uint8)).decode()
        return self._probe("exact", values, on_grid=True)

    def gaussian(self) -> Probe:
        return self._probe("Gaussian", self._rng.gaussian(self._case.dtype, self._shape))

    def edges(self) -> Iterator[Probe]:
        codes = self._codes()
        midpoints = np.copysign(_MIDPOINTS.take(codes % 8), nvfp4.CODE_VALUES.take(codes))
        yield self._probe("midpoint", self._spread(midpoints, range(-6, 8)), on_grid=True)

        # From blocks whose scale rounds to zero to blocks whose scale saturates, some all zero.
        values = self._rng.significands(self._case.dtype, self._shape)
        values *= np.ldexp(np.float32(1), -self._rng.below(4, self._shape).astype(np.int32))
        nvfp4.blocks(values)[self._rng.below(8, self._blocks) == 0] = 0
        yield self._probe("wide-range", self._spread(values, range(-10, 14)))

    def _codes(self) -> Array:
        codes = self._rng.nibbles(self._shape)
        fill_range(codes, self._rng)
        return codes

    def _spread(self, values: Array, exponents: range) -> Array:
        drawn = self._rng.below(len(exponents), (*self._blocks, 1)) + exponents.start
        return np.ldexp(nvfp4.blocks(values), drawn.astype(np.int32)).reshape(self._shape)

    def _probe(self, name: str, values: Array, on_grid: bool = False) -> Probe:
        """The global scale is always amax / 2688, since some quantisers work that out themselves.

        To stay `on_grid` it must be a power of two, so the first value becomes the largest.
        """
        global_scale = None
        if self._case.global_scale:
            if on_grid and values.size:
                values[0, : nvfp4.BLOCK] = 0
                values[0, 0] = nvfp4.LARGEST
                values /= 4
            largest = np.abs(repeat_as(self._case.x, values)).max(initial=0) or nvfp4.LARGEST
            global_scale = float(np.float32(largest / nvfp4.LARGEST))
        exact = frozenset(self._case.outputs if name == "exact" else ())
        return Probe(name, self._case, {"x": values}, exact, global_scale=global_scale)
