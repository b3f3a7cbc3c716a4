"""The published rules by which a quantiser may choose its scales. docs/verdicts.md lists them.

A rule gets the least and the greatest value of each block, as float64. `wobble` is a factor near 1
for the roundings in its quotient, which the judge sets to either end of what they can do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import E4M3, E8M0, INT8, Array, BlockFormat

_MLX_SMALLEST_SCALE = 1e-7


@dataclass(frozen=True)
class Extremes:
    least: Array
    greatest: Array

    @property
    def amax(self) -> Array:
        sizes: Array = np.maximum(-self.least, self.greatest)
        return sizes

    def with_zero(self) -> "Extremes":
        return Extremes(np.minimum(self.least, 0), np.maximum(self.greatest, 0))


Rule = Callable[[BlockFormat, Extremes, float], tuple[Array, ...]]
"""Gives the scales, and in a biased format the biases too."""


def rules_of(format: BlockFormat, contract: Contract) -> list[Rule]:
    """The most usual first."""
    if format.biased:
        return [_least_to_greatest, _from_the_edge, _whole_zero_point, _symmetric, _edge_with_zero]
    if format.scale is E8M0:
        return [_floor, _quotient_up, _even, _ceiling]
    if format.scale is E4M3:
        return [_nearest_code, _nearest_normal_code] if contract.floors_scales else [_nearest_code]
    if format.element is INT8:
        return [_quotient, partial(_quotient, largest=127.5)]
    return [_quotient, _quotient_up]


def _quotient(
    format: BlockFormat, blocks: Extremes, wobble: float, largest: float = 0
) -> tuple[Array]:
    return (blocks.amax * wobble / (largest or format.element.largest),)


def _nearest_code(format: BlockFormat, blocks: Extremes, wobble: float) -> tuple[Array]:
    return (E4M3.nearest(*_quotient(format, blocks, wobble)),)


def _nearest_normal_code(format: BlockFormat, blocks: Extremes, wobble: float) -> tuple[Array]:
    return (np.maximum(*_nearest_code(format, blocks, wobble), E4M3.smallest_normal),)


def _quotient_up(format: BlockFormat, blocks: Extremes, wobble: float) -> tuple[Array]:
    """The least power of two under which nothing saturates."""
    return _power(_ceiling_log(*_quotient(format, blocks, wobble)))


def _floor(format: BlockFormat, blocks: Extremes, wobble: float) -> tuple[Array]:
    """The OCP's. Like the next two it reads amax's exponent, so nothing in it is rounded."""
    return _power(np.frexp(blocks.amax)[1] - 1 - format.element.max_exponent)


def _even(format: BlockFormat, blocks: Extremes, wobble: float) -> tuple[Array]:
    """The same, once amax is rounded to the precision of a code."""
    fractions, exponents = np.frexp(blocks.amax)
    carries = fractions >= 1 - format.element.unit / 2
    return _power(exponents + carries - 1 - format.element.max_exponent)


def _ceiling(format: BlockFormat, blocks: Extremes, wobble: float) -> tuple[Array]:
    return _power(_ceiling_log(blocks.amax) - format.element.max_exponent)


def _ceiling_log(sizes: Array) -> Array:
    fractions, exponents = np.frexp(sizes)
    found: Array = exponents - (fractions == 0.5)
    return found


def _power(exponents: Array) -> tuple[Array]:
    return (2.0 ** np.clip(exponents, E8M0.min_exponent, E8M0.max_exponent),)


def _least_to_greatest(format: BlockFormat, blocks: Extremes, wobble: float) -> tuple[Array, Array]:
    return (blocks.greatest - blocks.least) * wobble / format.element.largest, blocks.least


def _from_the_edge(format: BlockFormat, blocks: Extremes, wobble: float) -> tuple[Array, Array]:
    """MLX's: code 0 is the value farthest from zero, and zero is a whole number of steps away."""
    steps = np.maximum(_least_to_greatest(format, blocks, wobble)[0], _MLX_SMALLEST_SCALE)
    upward = np.abs(blocks.least) > np.abs(blocks.greatest)
    edges, steps = np.where(upward, blocks.least, blocks.greatest), np.where(upward, steps, -steps)
    counts = np.rint(edges / steps)
    return np.divide(edges, counts, out=steps, where=counts != 0), np.where(counts != 0, edges, 0)


def _edge_with_zero(format: BlockFormat, blocks: Extremes, wobble: float) -> tuple[Array, Array]:
    """On Metal, MLX starts its search for the greatest value at zero."""
    return _from_the_edge(format, Extremes(blocks.least, blocks.with_zero().greatest), wobble)


def _whole_zero_point(format: BlockFormat, blocks: Extremes, wobble: float) -> tuple[Array, Array]:
    """The range takes zero in, and zero is one of the codes."""
    steps, least = _least_to_greatest(format, blocks.with_zero(), wobble)
    return steps, steps * np.rint(least / np.where(steps > 0, steps, 1))


def _symmetric(format: BlockFormat, blocks: Extremes, wobble: float) -> tuple[Array, Array]:
    [steps] = _quotient(format, blocks, wobble, format.element.largest / 2)
    return steps, -steps * (format.element.largest + 1) / 2
