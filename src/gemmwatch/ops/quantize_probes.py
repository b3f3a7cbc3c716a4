"""Probes for a quantiser."""

import math
from collections.abc import Iterator

import numpy as np

from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import repeat_as
from gemmwatch.ops.probe import Probe, ProbeKind
from gemmwatch.ops.quantized_operands import fill_range
from gemmwatch.oracle.blocks import Quantized, in_blocks
from gemmwatch.oracle.formats import Array, CodeType
from gemmwatch.oracle.rng import Rng


class QuantizeProbes:
    def __init__(self, case: Case, rng: Rng) -> None:
        self._case, self._rng = case, rng
        self._shape = (case.rows, case.k)
        self._format = case.block_format
        self._blocks = (case.rows, case.k // self._format.block)

    def exact(self) -> Probe:
        """Values that the format holds without loss: every code, under every normal scale."""
        scale = self._format.scale
        assert isinstance(scale, CodeType)
        scales = self._rng.below(len(scale.magnitudes) - scale.binade, self._blocks) + scale.binade
        values = Quantized(self._format, self._codes(), scales.astype(np.uint8)).decode()
        return self._probe(ProbeKind.EXACT, values, on_grid=True)

    def gaussian(self) -> Probe:
        return self._probe(ProbeKind.GAUSSIAN, self._rng.gaussian(self._case.dtype, self._shape))

    def edges(self) -> Iterator[Probe]:
        element, scale, codes = self._format.element, self._format.scale, self._codes()
        grid = np.append(element.magnitudes, element.magnitudes[-1])
        midpoints = ((grid[:-1] + grid[1:]) / 2).take(codes & ~element.sign)
        midpoints = np.copysign(midpoints, element.values.take(codes))
        exponents = range(scale.min_exponent, scale.max_exponent)
        yield self._probe(ProbeKind.MIDPOINT, self._spread(midpoints, exponents), on_grid=True)

        # From blocks whose scale rounds to zero to blocks whose scale saturates, some all zero.
        values = self._rng.significands(self._case.dtype, self._shape)
        values *= np.ldexp(np.float32(1), -self._rng.below(4, self._shape).astype(np.int32))
        in_blocks(values, self._format)[self._rng.below(8, self._blocks) == 0] = 0
        low, high = scale.min_exponent - scale.precision, math.log2(self._format.largest) + 3
        yield self._probe(ProbeKind.WIDE, self._spread(values, range(low, int(high))))

    def _codes(self) -> Array:
        codes = self._rng.codes(self._format.element, self._shape)
        fill_range(codes, self._format, self._rng)
        return codes

    def _spread(self, values: Array, exponents: range) -> Array:
        drawn = self._rng.below(len(exponents), (*self._blocks, 1)) + exponents.start
        return np.ldexp(in_blocks(values, self._format), drawn.astype(np.int32)).reshape(
            self._shape
        )

    def _probe(self, kind: ProbeKind, values: Array, on_grid: bool = False) -> Probe:
        """The global scale always fits the amax, since some quantisers work it out themselves.

        To stay `on_grid` it must be a power of two, so the first value becomes the largest.
        """
        global_scale = None
        if self._case.global_scale:
            if on_grid and values.size:
                values[0, : self._format.block] = 0
                values[0, 0] = self._format.largest
                values /= 4
            largest = np.abs(repeat_as(self._case.x, values)).max(initial=0) or self._format.largest
            global_scale = float(np.float32(largest / self._format.largest))
        exact = frozenset(self._case.outputs if kind is ProbeKind.EXACT else ())
        return Probe(kind, self._case, {"x": values}, exact, global_scale=global_scale)
