"""Verify a quantiser's scales and codes.

Valid quantisers order their divisions differently, and some work in the input's type. So a value
within a few roundings of a midpoint may go either way, unless the arithmetic is exact.
"""

from dataclasses import replace

import numpy as np

from gemmwatch.oracle import blocks
from gemmwatch.oracle.blocks import Quantized
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Array, CodeType, Dtype, ElementType
from gemmwatch.oracle.product import ORIGIN, Slab, Tally


def slack(element: ElementType) -> float:
    """Two roundings in the input's type (a quotient, a product) and six in fp32."""
    return 2 * element.unit + 6 * Dtype.FP32.info.unit


def legal_scales(
    values: Array, got: Quantized, element: ElementType, contract: Contract
) -> tuple[Array, Array]:
    """The reference's scales, and which of those in `got` are legal."""
    scale = got.format.scale
    assert isinstance(scale, CodeType)
    ideal = blocks.ideal_scales(values, got.format, got.global_scale)
    low, wanted, high = (scale.nearest(ideal * (1 + sign * slack(element))) for sign in (-1, 0, 1))
    scales = scale.values.take(got.scales)
    good = (low <= scales) & (scales <= high)
    good |= (ideal == 0) & np.isfinite(scales)  # any scale decodes a block of zeros
    if contract.floors_scales:
        good |= (ideal < scale.smallest_normal) & (scales == scale.smallest_normal)
    return wanted, good


def legal_codes(values: Array, got: Quantized, element: ElementType) -> tuple[Array, Array]:
    """The same for codes, under the quantiser's own scales, so that a wrong scale counts once."""
    code, steps = got.format.element, blocks.steps(got.format, got.scales, got.global_scale)
    ideal = blocks.ideal_codes(values, got.format, steps)
    wanted, codes = code.nearest(ideal), code.values.take(got.codes)
    good = codes == wanted
    rows, columns = doubtful = np.nonzero(~good)
    step = steps[rows, columns // got.format.block]
    exact = (np.frexp(step)[0] == 0.5) & (np.frexp(got.global_scale or 1.0)[0] == 0.5)
    margin = np.where(exact, 0, slack(element))
    inner, outer = (code.nearest(ideal[doubtful] * (1 + sign * margin)) for sign in (-1, 1))
    good[doubtful] = (codes[doubtful] == inner) | (codes[doubtful] == outer) | ~(step > 0)
    return wanted, good


def verify_scales(values: Array, got: Quantized, element: ElementType, contract: Contract) -> Tally:
    scales = got.format.scale.values.take(got.scales)
    return _tally(scales, *legal_scales(values, got, element, contract))


def verify_codes(values: Array, got: Quantized, element: ElementType) -> Tally:
    return _tally(got.format.element.values.take(got.codes), *legal_codes(values, got, element))


def settled_bits(
    values: Array, reference: Quantized, element: ElementType, contract: Contract
) -> tuple[Array, Array]:
    """Masks of the bits in the reference's scales and codes that no legal quantiser changes."""
    scale, code = reference.format.scale, reference.format.element
    assert isinstance(scale, CodeType)
    free_scale = np.zeros(reference.scales.shape, bool)
    for step in (-1, 1, scale.binade - reference.scales.astype(int)):  # the last is the floor
        other = np.clip(reference.scales.astype(int) + step, 0, len(scale.magnitudes) - 1)
        legal = legal_scales(values, replace(reference, scales=other), element, contract)[1]
        free_scale |= legal & (other != reference.scales)
    free_code = free_scale.repeat(reference.format.block, axis=-1)
    signs, sizes = reference.codes & code.sign, (reference.codes & ~code.sign).astype(int)
    for step in (-1, 1):
        other = np.clip(sizes + step, 0, len(code.magnitudes) - 1) | signs
        legal = legal_codes(values, replace(reference, codes=other), element)[1]
        free_code |= legal & (other != reference.codes)
    code_bits = np.where(sizes == 0, code.sign - 1, 2 * int(code.sign) - 1)  # zero has either sign
    return (~free_scale * 0xFF).astype(np.uint8), (~free_code * code_bits).astype(np.uint8)


def _tally(got: Array, wanted: Array, good: Array) -> Tally:
    tally = Tally(judged=got.size)
    height, width = got.shape
    slab = Slab(got[None], ORIGIN, ORIGIN)
    tally.add(slab, np.arange(height), np.arange(width), ~good[None], wanted[None])
    return tally
