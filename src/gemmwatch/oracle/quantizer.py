"""Verify a quantiser's scales, biases and codes.

All the scales of a call must follow one published rule. Valid quantisers order their divisions
differently, and some work in the input's type. So a value within a few roundings of a midpoint may
go either way, unless the arithmetic is exact.
"""

from dataclasses import dataclass

import numpy as np

from gemmwatch.oracle.blocks import Quantized, in_blocks, spread
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import FP32, Array, BlockFormat, ElementType, IntegerType
from gemmwatch.oracle.product import ORIGIN, Slab, Tally
from gemmwatch.oracle.scale_rules import Extremes, Rule, rules_of


@dataclass(frozen=True)
class Legal:
    """For each element of an output, the reference's value and the ends of the legal range."""

    wanted: Array
    low: Array
    high: Array

    def holds(self, got: Array) -> Array:
        good: Array = (self.low <= got) & (got <= self.high)
        return good

    def tally(self, got: Array) -> Tally:
        tally, (height, width) = Tally(judged=got.size), got.shape
        slab, bad = Slab(got[None], ORIGIN, ORIGIN), ~self.holds(got)[None]
        tally.add(slab, np.arange(height), np.arange(width), bad, self.wanted[None])
        return tally


def slack(element: ElementType) -> float:
    """Two roundings in the input's type (a quotient, a product) and six in fp32."""
    return 2 * element.unit + 6 * FP32.unit


def verify(
    values: Array, got: Quantized, element: ElementType, contract: Contract
) -> dict[str, Tally]:
    """By output. Codes are judged under the quantiser's own scales, so a wrong one counts once."""
    legal, given = legal_scales(values, got, element, contract), _by_block(got)
    tallies = {name: legal[name].tally(given[name]) for name in given}
    codes = got.format.element.decode(got.codes)
    return tallies | {"codes": legal_codes(values, got, element, given, codes).tally(codes)}


def legal_scales(
    values: Array, got: Quantized, element: ElementType, contract: Contract
) -> dict[str, Legal]:
    """The scales and any biases, by the rule that `got` breaks in the fewest places."""
    given, blocks = _by_block(got), _extremes(values, got.format, got.global_scale or 1.0)
    tried = []
    for rule in rules_of(got.format, contract):
        legal = dict(zip(given, _under(rule, got, blocks, element), strict=True))
        broken = sum(np.count_nonzero(~legal[name].holds(given[name])) for name in given)
        tried.append((broken, legal))
        if not broken:
            break
    return min(tried, key=lambda each: each[0])[1]


def legal_codes(
    values: Array,
    like: Quantized,
    element: ElementType,
    by_block: dict[str, Array],
    given: Array | None = None,
) -> Legal:
    """Under these scales and biases. `like` gives the format and the global scale.

    The legal range is not worked out where a `given` code is the reference's, as most are.
    """
    format, code, whole = like.format, like.format.element, like.global_scale or 1.0
    scales = by_block["scales"].astype(np.float64) * whole
    # A scale that is zero or not finite says nothing of the codes.
    scales[~np.isfinite(scales) | (scales == 0)] = np.inf
    steps, offsets = (
        np.broadcast_to(spread(part, format, values.shape), values.shape)
        for part in (scales, by_block.get("biases", np.zeros(scales.shape)).astype(np.float64))
    )
    ideal = (values - offsets) / steps
    wanted = code.nearest(ideal)
    legal = Legal(wanted, wanted.copy(), wanted.copy())
    doubtful = np.nonzero(wanted != (np.nan if given is None else given))
    ideal, steps, offsets = ideal[doubtful], np.abs(steps[doubtful]), offsets[doubtful]

    margin = slack(element) * np.abs(ideal)
    if not format.microscaled:  # the codes may come from a scale and a bias before their rounding
        margin += element.smallest_normal * element.unit * np.abs(ideal) / steps
    if format.biased:
        margin += slack(element) * _bias_size(format, 1.0, offsets / steps)
    # Ties among integers go either way: torch rounds them to even, and Metal away from zero.
    if np.frexp(whole)[0] == 0.5 and not isinstance(code, IntegerType):
        margin[np.frexp(steps)[0] == 0.5] = 0
    for end, sign in ((legal.low, -1), (legal.high, 1)):
        nearest = code.nearest(ideal + sign * margin)
        end[doubtful] = np.where(np.isinf(steps), sign * FP32.largest, nearest)
    return legal


def _by_block(got: Quantized) -> dict[str, Array]:
    scales = {"scales": got.format.scale.decode(got.scales)}
    return scales if got.biases is None else scales | {"biases": got.biases}


def _extremes(values: Array, format: BlockFormat, global_scale: float) -> Extremes:
    if format.biased:
        blocks = in_blocks(values, format)
        return Extremes(*(ends.astype(np.float64) for ends in (blocks.min(-1), blocks.max(-1))))
    (height, width), (rows, columns) = values.shape, format.scales_shape(values.shape)
    tall, wide = format.rows or height, format.block or width
    sizes = np.zeros((rows * tall, columns * wide), np.float32)
    np.abs(values, out=sizes[:height, :width])
    amax = sizes.reshape(rows, tall, columns, wide).max(axis=(1, 3), initial=0).astype(np.float64)
    return Extremes(-amax / global_scale, amax / global_scale)


def _under(rule: Rule, got: Quantized, blocks: Extremes, element: ElementType) -> list[Legal]:
    format, margin = got.format, slack(element)
    answers = [rule(format, blocks, 1 + sign * margin) for sign in (0, -1, 1)]

    def legal(place: int, room: Array | float, free: Array, limit: Array | float) -> Legal:
        wanted, *ends = (answer[place] for answer in answers)
        low, high = np.minimum(*ends) - room, np.maximum(*ends) + room
        return Legal(wanted, np.where(free, -limit, low), np.where(free, limit, high))

    # What is stored may be rounded to the input's type, unless it is a code.
    steps, smallest = answers[0][0], element.smallest_normal * element.unit
    room = 0.0 if format.microscaled else element.unit * np.abs(steps) + smallest
    # Any scale decodes a block of zeros. So it does a block of one value, given its bias.
    scales = legal(0, room, blocks.least == blocks.greatest, FP32.largest)
    if not format.biased:
        return [scales]
    room = (element.unit + margin) * _bias_size(format, steps, answers[0][1]) + smallest
    within_codes = np.abs(got.scales.astype(np.float64)) * format.element.largest + smallest
    return [scales, legal(1, room, blocks.amax == 0, within_codes)]


def _bias_size(format: BlockFormat, steps: Array | float, biases: Array) -> Array:
    """What a bias's roundings are relative to: torch stores the middle code's value instead."""
    size: Array = np.abs(biases) + np.abs(steps) * format.element.largest / 2
    return size
