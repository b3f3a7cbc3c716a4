"""Verify a quantiser's scales and codes.

Valid quantisers order their divisions differently, and some work in the input's format. So a
value within a few roundings of a midpoint may go either way, unless the arithmetic is exact.
"""

import numpy as np

from gemmwatch.oracle import nvfp4
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Array, Dtype, Format
from gemmwatch.oracle.nvfp4 import Quantized
from gemmwatch.oracle.product import ORIGIN, Slab, Tally


def slack(format: Format) -> float:
    """Two roundings in the input's format (a quotient, a product) and six in fp32."""
    return 2 * format.unit + 6 * Dtype.FP32.info.unit


def verify_scales(values: Array, got: Quantized, format: Format, contract: Contract) -> Tally:
    ideal = nvfp4.ideal_scales(values, got.global_scale)
    low, wanted, high = (
        nvfp4.SCALE_VALUES.take(nvfp4.encode_scales(ideal * factor))
        for factor in (1 - slack(format), 1, 1 + slack(format))
    )
    scales = nvfp4.SCALE_VALUES.take(got.scales)
    good = (low <= scales) & (scales <= high)
    good |= (ideal == 0) & np.isfinite(scales)  # any scale decodes a block of zeros
    if contract.floors_scales:
        good |= (ideal < nvfp4.SMALLEST_NORMAL_SCALE) & (scales == nvfp4.SMALLEST_NORMAL_SCALE)
    return _tally(scales, wanted, good)


def verify_codes(values: Array, got: Quantized, format: Format) -> Tally:
    """Judge the codes under the quantiser's own scales, so that a wrong scale counts once."""
    ideal = nvfp4.ideal_codes(values, got.scales, got.global_scale)
    wanted = nvfp4.CODE_VALUES.take(nvfp4.encode_codes(ideal))
    codes = nvfp4.CODE_VALUES.take(got.codes)
    good = codes == wanted
    rows, columns = doubtful = np.nonzero(~good)
    step = nvfp4.steps(got.scales, got.global_scale)[rows, columns // nvfp4.BLOCK]
    exact = (np.frexp(step)[0] == 0.5) & (np.frexp(got.global_scale or 1.0)[0] == 0.5)
    margin = np.where(exact, 0, slack(format))
    inner, outer = (
        nvfp4.CODE_VALUES.take(nvfp4.encode_codes(ideal[doubtful] * factor))
        for factor in (1 - margin, 1 + margin)
    )
    good[doubtful] = (codes[doubtful] == inner) | (codes[doubtful] == outer) | ~(step > 0)
    return _tally(codes, wanted, good)


def _tally(got: Array, wanted: Array, good: Array) -> Tally:
    tally = Tally(judged=got.size)
    height, width = got.shape
    slab = Slab(got[None], ORIGIN, ORIGIN)
    tally.add(slab, np.arange(height), np.arange(width), ~good[None], wanted[None])
    return tally
