"""The scan's probe: small integers that repeat, so that one call shows every term of every sum."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gemmwatch.ops.cases import Case
from gemmwatch.ops.exact_probes import ExactProbes, has_exact_scalars, operand_shapes
from gemmwatch.ops.layouts import Placed, allot, view_of, window
from gemmwatch.ops.options import Recipe
from gemmwatch.ops.probe import Operand, Probe, ProbeKind
from gemmwatch.ops.tiling import AXES, Tiling, fill, folded, grown_shape, make_periodic
from gemmwatch.oracle.blocks import Quantized
from gemmwatch.oracle.formats import Array, Dtype
from gemmwatch.oracle.rng import Rng, Shape

# One factor of each sum, and never w, which may have no sign. See `Tiling` for the letters.
_NEGATED = {"x": "kr", "dy": "bmn"}
# With these largest magnitudes a sum is zero, as a lost element may be, once in 30 times and not
# once in 5. The longest sum that is left, of 115 terms, then has a deviation of 46.
_LARGEST = {"x": 4, "w": 2}


def is_scannable(case: Case) -> bool:
    """Whether its outputs are exact products, all of them defined, whose rows can repeat."""
    irregular = case.quantizes or case.spare or case.ranks > 1 or case.gathers
    return not irregular and case.recipe is Recipe.NONE and has_exact_scalars(case)


@dataclass(frozen=True, kw_only=True)
class ScanProbe(Probe):
    """It has no operands of its own, and feeds those of `small`, repeated."""

    small: Probe
    tiling: Tiling
    operands: dict[str, Operand] = field(default_factory=dict)

    def feed(self, guarded: bool = False) -> dict[str, Placed]:
        fed = super().feed(guarded)
        for key, placed in self.small.feed().items():
            name, small = key.partition("_")[0], window(placed)
            if key in fed or not small.ndim:
                fed.setdefault(key, placed)
                continue
            shape_of = partial(_aligned_shape, name, small.ndim)
            stretches = self.tiling.stretches(shape_of, small.shape)
            shape = grown_shape(small.shape, stretches)
            view = view_of(self.case.layouts[name], shape, repeats_rows=name != "b")
            fed[key] = allot(small.dtype, view, guarded)
            fill(window(fed[key]), small, stretches)
        return fed

    def fold(self, output: str, got: Array) -> Array | None:
        """The output of the small case that `got` repeats, or None if it repeats none."""
        if got.shape != self.case.shape(output):
            return None
        name = output.partition("_")[0]  # the gradient of w's scales lies as w does
        shape = self.small.case.shape(output)
        return folded(got, self.tiling.stretches(lambda case: case.shape(name), shape))


def scan_probe(case: Case, rng: Rng) -> ScanProbe:
    tiling = Tiling(case, rng.index(1 << 16) % 15)
    small = ExactProbes(tiling.small, Dtype.FP32.info, rng).next()  # in fp32 nothing needs a mask
    for name, operand in small.operands.items():
        if isinstance(operand, Quantized):
            element = operand.format.element
            opposites = element.encode(-element.values)
            _repeat(tiling, name, operand.codes, opposites.take)
            for by_block in (operand.scales, operand.biases):
                if by_block is not None:
                    _repeat(tiling, name, by_block, None)
            continue
        if name in _LARGEST and not case.quantized:
            operand *= 1 + rng.bytes_below(_LARGEST[name], operand.shape)
        _repeat(tiling, name, operand, np.negative)
    return ScanProbe(ProbeKind.EXACT, case, small=small, tiling=tiling)


def _repeat(
    tiling: Tiling, name: str, array: Array, negate: Callable[[Array], Array] | None
) -> None:
    def shape_of(case: Case) -> Shape:
        """A probe keeps the rows of x and dy flat, whatever the library's dimensions."""
        return case.shape(name) if by_rows or plain else operand_shapes(case)[name]

    by_rows = name in _NEGATED and array.shape[:-1] == operand_shapes(tiling.small)[name][:-1]
    if plain := name not in tiling.case.quantized:
        array = array.reshape(tiling.small.shape(name))
    elif by_rows:
        array = array.reshape(*tiling.small.shape(name)[:-1], array.shape[-1])
    negated = _NEGATED.get(name, "")
    kept = "".join(field for field in AXES if field not in negated)
    make_periodic(array, tiling.stretches(shape_of, array.shape, kept), None)
    make_periodic(array, tiling.stretches(shape_of, array.shape, negated), negate)


def _aligned_shape(name: str, rank: int, case: Case) -> Shape:
    """Scales by tile have two axes, however many their operand has."""
    shape = case.shape(name)
    return shape if len(shape) == rank else operand_shapes(case)[name]
