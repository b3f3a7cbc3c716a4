"""Probes that reach every code and every scale of a quantised operand."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from gemmwatch.ops.cases import Case
from gemmwatch.ops.masks import mask, period_for
from gemmwatch.ops.options import Operands
from gemmwatch.ops.probe import Operand, Probe, ProbeKind
from gemmwatch.ops.quantized_operands import (
    any_codes,
    fill_range,
    global_scale_of,
    largest_exponent,
    middle,
    shape_of,
    significands,
)
from gemmwatch.oracle.blocks import Quantized, spread
from gemmwatch.oracle.formats import E4M3, FP32, INT8, INT32, Array
from gemmwatch.oracle.rng import Rng

_JITTER = 3  # binades among the scales of one row, so that neighbours differ and all still count
_FEW_TERMS = 4
# An fp32 scale may be applied to a sum of 2^50 (E5M2 squared, 2^18 times), or to another scale.
_FP32_SCALES = 60

Draw = Callable[[], dict[str, Operand]]


def every_scale(case: Case, draw: Draw, flushes: bool, rng: Rng) -> Iterator[Probe]:
    """`draw` gives ordinary operands, of which these probes replace the quantised ones."""
    if case.sums_integers:
        yield from _integer_sums(case, rng)
    elif case.block_format.scale is E4M3:
        operands = draw() | {name: _any_scales(case, name, rng) for name in case.quantized}
        yield Probe(ProbeKind.EVERY_SCALE, case, operands, finite=False)
    else:
        for name in case.quantized:
            low, high = _exponents(case, name, flushes)
            centre = (low + high) // 2
            yield _spanning(case, draw(), name, range(low, centre + 1), flushes, rng)
            yield _spanning(case, draw(), name, range(centre, high + 1), flushes, rng)


def _any_scales(case: Case, name: str, rng: Rng) -> Quantized:
    """E4M3 scales span so few binades that no sum of them overflows fp32."""
    format, shape = case.format_of(name), shape_of(case, name)
    codes = any_codes(format.element, shape, rng)
    if name == "x":
        fill_range(codes, format, rng)
    scales = rng.below(len(E4M3.magnitudes), format.scales_shape(shape)).astype(np.uint8)
    return Quantized(format, codes, scales, global_scale_of(case, name))


def _exponents(case: Case, name: str, flushes: bool) -> tuple[int, int]:
    """The lowest and the highest that a scale may have, given that a kernel may decode to dtype."""
    format, dtype = case.format_of(name), case.dtype.info
    element = format.element
    if format.microscaled and case.quantized is Operands.W:
        # `_scaled` drops the codes that would leave the range.
        whole = dtype.min_exponent == FP32.min_exponent and not flushes
        return format.scale.min_exponent if whole else dtype.min_exponent, dtype.max_exponent
    # An affine bias is up to twice the largest code, and a sum with it twice that.
    high = dtype.max_exponent - element.max_exponent - (3 if format.biased else 1)
    low = dtype.min_exponent - int(math.log2(element.magnitudes[1]))
    if format.microscaled:
        # A kernel may apply either scale first to a block's sum, which must stay normal in fp32.
        codes = [case.format_of(each).element for each in "xw"]
        largest = format.block * math.prod(code.largest for code in codes)
        smallest = math.prod(float(code.magnitudes[1]) for code in codes)
        low = max(low, FP32.min_exponent - int(math.log2(smallest)))
        high = min(high, FP32.max_exponent - math.ceil(math.log2(largest)))
        return min(low, high), high
    if case.quantized is Operands.XW:  # nothing is decoded; only the results must be in range
        low = dtype.min_exponent - element.max_exponent
    return max(min(low, high), -_FP32_SCALES), min(high, _FP32_SCALES)


def _spanning(
    case: Case, operands: dict[str, Operand], name: str, span: range, flushes: bool, rng: Rng
) -> Probe:
    """The rows of one operand take each exponent of `span` in turn. Its partners cancel the middle.

    A plain partner has few terms, so that one wrong code or scale stands out of its sum.
    """
    format = case.format_of(name)
    *rows, _ = blocks = format.scales_shape(shape_of(case, name))
    turns = (np.arange(math.prod(rows)) + rng.index(len(span))) % len(span)
    jitter = rng.below(_JITTER, blocks) - _JITTER // 2
    jitter[..., :1] = 0  # so that no exponent is passed over
    exponents = span.start + turns.reshape(*rows, 1) + jitter
    operands[name] = _scaled(case, name, np.clip(exponents, span[0], span[-1]), rng)
    wanted = -span[len(span) // 2] - format.element.max_exponent
    for partner in sorted(operands.keys() - {name}):
        if isinstance(operand := operands[partner], Quantized):
            exponents = rng.below(2, operand.scales.shape) - operand.format.element.max_exponent
            exponents = np.clip(exponents + wanted, *_exponents(case, partner, flushes))
            operands[partner] = _scaled(case, partner, exponents, rng)
        else:
            exponent = np.clip(wanted, case.dtype.info.min_exponent, largest_exponent(case) - 1)
            values = rng.significands(case.dtype, operand.shape)
            # The gradients of scales multiply x by dy, which must not leave the range either.
            if not {"w_scales", "w_biases"} & {*case.gradients}:
                values *= np.float32(2.0**exponent)
            mask(values, period_for(values.shape[-1], _FEW_TERMS), rng.index(1 << 16))
            operands[partner] = values
    inexact = case.quantized is Operands.W and not format.microscaled
    return Probe(ProbeKind.EVERY_SCALE, case, operands, finite=False, decodes_inexactly=inexact)


def _scaled(case: Case, name: str, exponents: Array, rng: Rng) -> Quantized:
    """Any codes, under scales that have these exponents and use all the bits of their type."""
    format, shape, dtype = case.format_of(name), shape_of(case, name), case.dtype.info
    codes = any_codes(format.element, shape, rng)
    steps = significands(format.scale.precision, exponents.shape, rng) * 2.0**exponents
    if format.biased:
        scales = format.scale.encode(steps) * rng.signs(steps.shape)
        # Within a factor of two of the middle code's value, a difference from that is exact.
        factors = significands(dtype.precision, steps.shape, rng) / (1 + rng.below(2, steps.shape))
        factors = np.choose(np.minimum(rng.below(8, steps.shape), 2), [0, -1, factors])
        biases = format.scale.encode(-middle(format) * factors * scales)
        return Quantized(format, codes, scales, biases=biases)
    if format.microscaled and name == "x":
        fill_range(codes, format, rng)
    if format.microscaled or case.quantized is Operands.W:
        sizes = np.abs(format.element.decode(codes)) * spread(steps, format, shape)
        codes[(sizes > 0) & (sizes < dtype.smallest_normal) | (sizes > dtype.largest)] = 0
    return Quantized(format, codes, format.scale.encode(steps))


def _integer_sums(case: Case, rng: Rng) -> Iterator[Probe]:
    """Every code, then the sums of either sign that lie nearest to the ends of int32's range."""
    most_terms = int(INT32.largest) // INT8.least**2
    for ends in (None, (INT8.least, INT8.least), (INT8.least, 127), (127, 127)):
        operands: dict[str, Operand] = {}
        for place, name in enumerate("xw"):
            format, shape = case.format_of(name), shape_of(case, name)
            codes = any_codes(INT8, shape, rng)
            if ends:  # one code in four is a step nearer zero, so that the sums' low bits vary
                codes = INT8.encode(ends[place] - np.sign(ends[place]) * (codes < 64))
                codes[..., most_terms:] = 0
            operands[name] = Quantized(format, codes, np.ones(format.scales_shape(shape), "f"))
        yield Probe(ProbeKind.EVERY_SCALE, case, operands, finite=False)
