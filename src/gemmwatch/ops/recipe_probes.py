"""Probes for a layer that quantises its operands to NVFP4 or FP8, once along each of their axes.

Quantisation costs a Gaussian product 13%, which would hide almost any fault. So these operands
either survive it, or change in a known way.

The largest magnitude of a tensor becomes 6 under the largest block scale. A block whose own
largest magnitude is smaller by a power of two gets an exact scale too, whether scales end at 448
or, as on gfx942, at 240.

In FP8 the largest magnitude of every block is 7 times a power of two, as 448 and 57,344 are. So
each recipe's scale is a power of two, whether it is exact, rounded down or left at 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gemmwatch.ops.cases import Case
from gemmwatch.ops.exact_probes import ExactProbes, operand_shapes
from gemmwatch.ops.layouts import REPEATING
from gemmwatch.ops.masks import mask, period_for
from gemmwatch.ops.options import Recipe
from gemmwatch.ops.probe import Operand, Probe, ProbeKind
from gemmwatch.oracle.blocks import in_blocks
from gemmwatch.oracle.formats import BLOCK_FORMATS, E4M3, E5M2, Array, CodeType, Dtype
from gemmwatch.oracle.rng import Rng, Shape
from gemmwatch.oracle.stochastic import Noise

_NVFP4 = BLOCK_FORMATS["nvfp4"]
BLOCK, LARGEST_CODE = _NVFP4.block, _NVFP4.element.largest
_WIDEST_GAP = 2 / LARGEST_CODE  # from code 4 to code 6, over a block's largest magnitude
_OFF_GRID = 4.875  # nearer to 4 than to 6, so that rounding down and to nearest are both biased

# The Hadamard transform turns a block's one value into 16 of a quarter its size, whatever its
# signs. Two values, a and b, become eight of ±(a + b)/4 and eight of ±(a - b)/4.
_ROTATED = 1 / 4


@dataclass(frozen=True)
class _Grid:
    """The values that a recipe's quantisers keep."""

    element: CodeType
    gradient: CodeType
    """The type of dy's codes."""
    peak: float = 7
    least: float = 1 / 8
    """Smaller codes become zero, so that none is subnormal under the scale of a larger tile."""
    nudge: float = 1 / 64
    """A share of a code that moves it less than half way to a midpoint, 1/32 of it away in E4M3."""
    binades: int = 9
    """Of the tiles' scales. Under one scale, the least code of the last is 448 / 56 / 2^8."""
    any_scale: bool = False
    """Whether a tensor's own scale is exact, so that it need not be a power of two."""
    span: int = 0
    """The side of a block that spans many tiles, and needs a binade of its own to differ."""
    follows_amax: bool = True
    """Whether a new layer's scales follow its operands, and do not start at 1."""


# 448 / 2^13 and 240 / 2^13 are both normal E4M3 values. The midpoint 3.5 is 1/8 from code 4.
_FP4 = _Grid(_NVFP4.element, _NVFP4.element, LARGEST_CODE, 0, 1 / 16, 14, any_scale=True)
_GRIDS = {
    Recipe.NVFP4: _FP4,
    Recipe.NVFP4_DEFAULT: _FP4,
    Recipe.FP8: _Grid(E4M3, E5M2, any_scale=True),
    Recipe.FP8_DELAYED: _Grid(E4M3, E5M2, binades=3, follows_amax=False),
    Recipe.FP8_BLOCK: _Grid(E4M3, E4M3, binades=5, span=128),
    Recipe.MXFP8: _Grid(E4M3, E4M3),
}


@dataclass(frozen=True)
class RecipeProbe(Probe):
    noise: dict[str, Noise] = field(default_factory=dict)
    """Of the outputs that stochastic rounding reaches. One that is not listed cannot be judged."""
    rounded: Probe | None = None
    """What the quantiser must make of the operands, if it changes them."""


def noisy_outputs(case: Case) -> list[str]:
    stochastic = case.recipe is Recipe.NVFP4_DEFAULT
    return [name for name in ("dx", "dw") if stochastic and name in case.outputs]


class RecipeExactProbes(ExactProbes):
    """±1 and 0 survive along any axis. To survive a Hadamard transform too, they must be sparse."""

    def __init__(self, case: Case, rng: Rng) -> None:
        super().__init__(case, Dtype.BF16.info, rng)
        self._noisy = noisy_outputs(case)

    def next(self) -> Probe:
        case, probe = self._case, super().next()
        values, noise = probe.values, {}
        if "dw" in self._noisy:
            values["x"] *= _one_per_block(values["x"].shape, self._rng)
            if case.dy in REPEATING:
                # Sixteen equal values have a norm of 4, which the transform keeps.
                noise["dw"] = Noise(case.rows, 4 * _WIDEST_GAP * _ROTATED, on_grid=False)
            else:
                values["dy"] *= _one_per_block(values["dy"].shape, self._rng)
                noise["dw"] = Noise(case.rows, _WIDEST_GAP * _ROTATED**2, on_grid=True)
        if "dx" in self._noisy:
            terms = min(np.count_nonzero(values[name], axis=1).max() for name in ("dy", "w"))
            noise["dx"] = Noise(int(terms), _WIDEST_GAP, on_grid=True)
        return RecipeProbe(probe.kind, case, dict(values), probe.exact, noise=noise)


class RecipeProbes:
    """Each 16x16 tile has codes under one scale, and a peak in each row and column."""

    def __init__(self, case: Case, rng: Rng) -> None:
        self._case, self._rng, self._shapes = case, rng, operand_shapes(case)
        self._grid = _GRIDS[case.recipe]

    def gaussian(self) -> Probe:
        return RecipeProbe(ProbeKind.GAUSSIAN, self._case, dict(self._operands()))

    def same_sign(self) -> Probe:
        fits = self._case.dtype is not Dtype.FP16
        operands = {name: np.abs(operand) for name, operand in self._operands().items()}
        return RecipeProbe(ProbeKind.SAME_SIGN, self._case, dict(operands), finite=fits)

    def wide(self) -> Probe:
        """The normal range of the block scales, under global scales that are far apart."""
        operands = self._operands(self._grid.binades)
        apart = self._grid.follows_amax and self._case.dtype is not Dtype.FP16
        for name in operands.keys() - {"b"} if apart else ():
            operands[name] *= {"x": 2.0**20, "w": 2.0**-20, "dy": 2.0**-10}[name]
        return RecipeProbe(ProbeKind.WIDE, self._case, dict(operands))

    def nudged(self) -> Probe:
        """Values beside their codes, which show a layer that rounds wrongly or not at all."""
        case, rounded = self._case, self._operands()
        operands: dict[str, Operand] = dict(rounded)
        for name, values in rounded.items():
            if name != "b" and case.layouts[name] not in REPEATING:
                magnitudes = in_blocks(np.abs(values), _NVFP4)
                inner = (magnitudes < magnitudes.max(axis=-1, keepdims=True)).reshape(values.shape)
                factors = 1 + inner * self._rng.signs(values.shape) * self._grid.nudge
                operands[name] = case.dtype.info.round(values * factors)
        kind = ProbeKind.OFF_GRID
        return RecipeProbe(kind, case, operands, rounded=Probe(kind, case, dict(rounded)))

    def pairs(self) -> Iterator[Probe]:
        """For a noisy dx, sums of two terms, whose worst noise is less than one term.

        Together they put every term of the contraction in each 16 rows.
        """
        case = self._case
        if "dx" not in noisy_outputs(case) or case.dy in REPEATING:
            return
        period, noise = period_for(case.n, 2), {"dx": Noise(2, _WIDEST_GAP, on_grid=True)}
        for phase in range(0, period, BLOCK):
            operands = {name: self._rng.signs(shape) for name, shape in self._shapes.items()}
            mask(operands["dy"], period, phase)
            yield RecipeProbe(ProbeKind.EXACT, case, dict(operands), frozenset(noise), noise=noise)

    def between_codes(self) -> Iterator[RecipeProbe]:
        """For each noisy output, a dy between two codes, whose rounding errors all add up.

        Each block holds a 6 as well, or its scale would be rounded and its largest values clipped.
        """
        case, rng = self._case, self._rng
        for output in [] if case.dy in REPEATING else noisy_outputs(case):
            operands = {name: rng.signs(shape) for name, shape in self._shapes.items()}
            if output == "dx":
                operands["w"][...] = 1
                operands["dy"][...] = np.where(self._peaks("dy"), LARGEST_CODE, _OFF_GRID)
                noise = Noise(case.n, _WIDEST_GAP * LARGEST_CODE, on_grid=False)
            else:
                places = np.arange(case.rows)[:, None] % BLOCK
                small = rng.index(BLOCK)
                large = (small + 1 + rng.index(BLOCK - 1)) % BLOCK
                operands["x"][...] = places == small
                operands["dy"][...] = (places == small) * (LARGEST_CODE - _OFF_GRID) / 2
                operands["dy"] += (places == large) * (LARGEST_CODE + _OFF_GRID) / 2
                noise = Noise(case.rows, _WIDEST_GAP * LARGEST_CODE * _ROTATED**2, on_grid=False)
            yield RecipeProbe(ProbeKind.BETWEEN_CODES, case, dict(operands), noise={output: noise})

    def _operands(self, binades: int = 3) -> dict[str, Array]:
        # A quantised GEMM takes its bias in bf16, whatever the layer's dtype.
        return {
            name: self._case.dtype.info.round(self._rng.gaussian(Dtype.BF16, shape))
            if name == "b"
            else self._tiles(name, binades)
            for name, shape in self._shapes.items()
        }

    def _tiles(self, name: str, binades: int) -> Array:
        case, rng, shape = self._case, self._rng, self._shapes[name]
        grid = self._grid
        element = grid.gradient if name == "dy" else grid.element
        # The tensor's scale takes the significant bits of the dtype that a code leaves.
        steps = 1 << (case.dtype.info.precision - element.precision - 1) if grid.any_scale else 1
        scale = np.float32((1 + rng.index(steps) / steps) / 2)
        if case.layouts[name] in REPEATING:
            return rng.signs(shape) * scale  # down a repeated column, each value is the largest
        codes = element.nearest(np.clip(2 * rng.gaussian(case.dtype, shape), -grid.peak, grid.peak))
        codes *= np.abs(codes) >= grid.least
        codes = np.where(self._peaks(name), np.copysign(np.float32(grid.peak), codes), codes)
        drawn = rng.below(binades, (shape[-2] // BLOCK, shape[-1] // BLOCK)).astype(np.int32)
        if step := grid.span // BLOCK:
            rows, columns = (np.arange(size) // step for size in drawn.shape)
            drawn += rng.below(binades, drawn.shape).astype(np.int32)[rows[:, None], columns]
        scales = np.ldexp(scale, -drawn).repeat(BLOCK, axis=0).repeat(BLOCK, axis=1)
        values: Array = codes * scales
        return values

    def _peaks(self, name: str) -> Array:
        """One place in each row and each column of every tile."""
        height, width = self._shapes[name][-2:]
        rows = (np.arange(height) + self._rng.index(BLOCK)) % BLOCK
        places: Array = rows[:, None] == np.arange(width) % BLOCK
        return places


def _one_per_block(shape: Shape, rng: Rng) -> Array:
    """A mask that keeps one element of each 16 down a column."""
    height, width = shape
    places = rng.bytes_below(BLOCK, (height // BLOCK, 1, width))
    kept: Array = places == np.arange(BLOCK, dtype=np.uint8)[:, None]
    return kept.reshape(shape)
