"""Probes for a quantiser."""

import math
from collections.abc import Iterator

import numpy as np

from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import repeat_as
from gemmwatch.ops.probe import Probe, ProbeKind
from gemmwatch.ops.quantized_operands import any_codes
from gemmwatch.oracle.blocks import spread
from gemmwatch.oracle.formats import E4M3, E8M0, Array, IntegerType
from gemmwatch.oracle.rng import Rng

# Quantisers put a floor under amax or under the scale, such as MLX's 1e-7 for an affine scale, and
# the probes stay above those. Squares of values up to 2^60 stay finite in fp32.
_LOWEST_AMAX, _HIGHEST_AMAX = -3, 60


class QuantizeProbes:
    def __init__(self, case: Case, rng: Rng) -> None:
        self._case, self._rng = case, rng
        self._shape = (case.rows, case.k)
        self._format = case.block_format
        self._blocks = self._format.scales_shape(self._shape)

    def exact(self) -> Probe:
        """Values that the format holds without loss: every code, under every normal scale."""
        values = self._codes()
        if self._format.scale is E4M3:
            normal = E4M3.magnitudes[E4M3.binade :]
            values *= self._spread(normal.take(self._rng.below(len(normal), self._blocks)))
        else:
            values = self._scaled(self._shifted(values), self._lossless)
        return self._probe(ProbeKind.EXACT, values, on_grid=True)

    def gaussian(self) -> Probe:
        return self._probe(ProbeKind.GAUSSIAN, self._rng.gaussian(self._case.dtype, self._shape))

    def edges(self) -> Iterator[Probe]:
        element, rng, values = self._format.element, self._rng, self._codes()
        grid = np.append(element.magnitudes, element.magnitudes[-1])
        midpoints = ((grid[:-1] + grid[1:]) / 2).take(element.encode(np.abs(values)))
        midpoints = np.where(
            np.abs(values) == element.largest, values, np.copysign(midpoints, values)
        )
        values = self._scaled(self._shifted(midpoints), self._lossless)
        yield self._probe(ProbeKind.MIDPOINT, values, on_grid=True)

        # Some blocks are all zero. In a biased format some have one sign, or one value.
        values = rng.significands(self._case.dtype, self._shape)
        values *= np.ldexp(np.float32(1), -rng.below(4, self._shape).astype(np.int32))
        kinds = self._spread(rng.below(8, self._blocks))
        if self._format.biased:
            sizes = np.abs(values)
            values = np.select([kinds == 1, kinds == 2, kinds == 3], [sizes, -sizes, 1.5], values)
        # A block's largest value is otherwise nearly always just under a power of two.
        values *= self._spread(np.abs(rng.significands(self._case.dtype, self._blocks))) / 2
        yield self._probe(ProbeKind.WIDE, self._scaled(values * (kinds != 0), self._widest))

    @property
    def _lossless(self) -> range:
        """The exponents of the scales under which every code is a normal value of the dtype."""
        format, dtype = self._format, self._case.dtype.info
        if format.scale is E4M3:
            return range(E4M3.min_exponent, E4M3.max_exponent)
        element, widest = format.element, self._widest
        low = dtype.min_exponent - int(math.log2(element.magnitudes[1])) + 1
        high = widest[-1] - element.max_exponent
        return range(min(max(low, widest[0] - element.max_exponent), high), high + 1)

    @property
    def _widest(self) -> range:
        """The exponents of amax: with scales that are codes, from where they end to either side."""
        format, dtype = self._format, self._case.dtype.info
        if format.scale is E4M3:
            return range(E4M3.min_exponent - E4M3.precision, int(math.log2(format.largest)) + 3)
        if format.scale is E8M0:
            return range(dtype.min_exponent + 4, dtype.max_exponent + 1)  # no value is subnormal
        # The range of a biased block, and its bias as torch stores it, must be finite too.
        return range(_LOWEST_AMAX, min(dtype.max_exponent - 2, _HIGHEST_AMAX) + 1)

    def _codes(self) -> Array:
        """The values of any codes. Each block has the largest, and if it has a bias, zero too.

        Where a scale is no code, one block in two has its largest value alone in its binade. Half
        of the time that value is its block's last, which a loop with a wrong end would miss.
        """
        format, rng = self._format, self._rng
        element, (height, width) = format.element, self._shape
        values = element.decode(any_codes(element, self._shape, rng))
        if not values.size:
            return values
        np.maximum(values, -element.largest, out=values)
        if not format.packed:
            halves = values / 2
            halves = (
                np.trunc(halves) if isinstance(element, IntegerType) else element.nearest(halves)
            )
            values = np.where(self._spread(rng.below(2, self._blocks)), values, halves)
        last, places = rng.below(2, self._blocks), []
        for firsts, size, end in zip(
            np.indices(self._blocks), (format.rows, format.block), (height, width), strict=True
        ):
            lengths = np.minimum(size or end, end - firsts * size)
            within = np.where(last, lengths - 1, rng.below(1 << 31, self._blocks) % lengths)
            places.append(firsts * size + within)
        rows, columns = places
        values[rows, columns] = np.copysign(element.largest, values[rows, columns])
        if format.biased:
            values[rows, columns - columns % format.block + (columns + 1) % format.block] = 0
        return values

    def _shifted(self, codes: Array) -> Array:
        """In a biased format, less a zero point for each block."""
        if not self._format.biased:
            return codes
        zeros = self._rng.below(len(self._format.element.values), self._blocks)
        return codes - self._spread(zeros.astype(np.float32))

    def _scaled(self, values: Array, exponents: range) -> Array:
        drawn = self._rng.below(len(exponents), self._blocks) + exponents.start
        return self._case.dtype.info.round(np.ldexp(values, self._spread(drawn.astype(np.int32))))

    def _spread(self, by_block: Array) -> Array:
        return spread(by_block, self._format, self._shape)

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
