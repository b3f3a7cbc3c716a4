"""Kernels and quantisers that are right, each in a way that some library has."""

import numpy as np

from gemmwatch import Operands
from mutation.formats.model import (
    Variant,
    amax,
    encoded,
    least_to_most,
    multiplied,
    power_rule,
    quotient,
    rounded,
)

F32 = np.float32


def in_fp32(case, a, b):
    return a.astype(F32) @ b.astype(F32)


def backwards(case, a, b):
    return in_fp32(case, a[:, ::-1], b[::-1])


def decoded_in_dtype(case, codes, scales, biases):
    return rounded(rounded(codes * scales, case.dtype.info) + biases, case.dtype.info)


def from_the_middle(case, codes, scales, biases):
    """As torch's packed kernels do."""
    middle = 2 ** (case.bits - 1)
    return decoded_in_dtype(case, codes - middle, scales, biases + middle * scales)


def scaled_by_block(case, x, w, parts):
    """Sums each block's codes first, and multiplies a bias by the sum of x."""
    (codes, scales, biases), x = parts, x.astype(F32)
    total, block = np.zeros((len(x), case.n), F32), case.block_format.block or case.k
    for at in range(0, case.k, block):
        some = x[:, at : at + block]
        total += some @ codes[:, at : at + block].T * scales[:, at]
        if case.block_format.biased:
            total += some.sum(1, keepdims=True) * biases[:, at]
    return total


def in_int64(case, a, b):
    return a.astype(np.int64) @ b.astype(np.int64)


def in_dtype(rule):
    def changed(case, least, most):
        scales, biases = rule(case, least, most)
        return rounded(scales, case.dtype.info), biases

    return changed


def inverse_of_inverse(case, least, most):
    """As TransformerEngine does, with a scale of 1 for a block of zeros."""
    size = amax(least, most)
    return np.where(size > 0, 1 / (F32(case.block_format.element.largest) / size), 1), 0 * most


def whole_zero_point(case, least, most):
    scales, least = least_to_most(case, np.minimum(least, 0), np.maximum(most, 0))
    return scales, np.where(scales > 0, np.rint(least / scales), 0) * scales


def symmetric(case, least, most):
    scales = amax(least, most) / F32(case.block_format.element.largest / 2)
    return scales, -scales * 2 ** (case.bits - 1)


def halves_away(case, ratios):
    return encoded(case, np.trunc(ratios + np.copysign(0.5, ratios.astype(float))))


def weights(case):
    return case.quantized is Operands.W


def amax_rounded(size, element):
    step = 2.0 ** (np.floor(np.log2(size)) + 1 - element.precision)
    return np.floor(np.log2(np.floor(size / step + 0.5) * step)) - element.max_exponent


_UP = {"rule": power_rule(lambda size, element: np.ceil(np.log2(size / element.largest)))}
_CEILING = {"rule": power_rule(lambda size, element: np.ceil(np.log2(size)) - element.max_exponent)}
_IN_DTYPE = {"ratios": lambda case, ratios: rounded(ratios, case.dtype.info)}
_SCALED = ("affine", "mxfp4", "mxfp8", "fp8", "int8")
_MX = ("mxfp4_quantize", "mxfp8_quantize")

variants = [
    *(Variant(op, "in float64", {"multiply": multiplied}) for op in _SCALED),
    *(Variant(op, "backwards in fp32", {"multiply": backwards}) for op in _SCALED[:-1]),
    *(Variant(op, "decoded in dtype", {"combine": decoded_in_dtype}, weights) for op in _SCALED),
    *(Variant(op, "scaled by block", {"layer": scaled_by_block}, weights) for op in _SCALED),
    Variant("affine", "from the middle", {"combine": from_the_middle}),
    Variant("affine", "dw rounded", {"dw": lambda case, dw: rounded(dw, case.dtype.info)}),
    Variant("int8", "in int64", {"multiply": in_int64}, lambda case: case.sums_integers),
    *(Variant(op, "floor") for op in _MX),
    *(Variant(op, "quotient up", _UP) for op in (*_MX, "fp8_quantize")),
    *(Variant(op, "ceiling", _CEILING) for op in _MX),
    *(Variant(op, "even", {"rule": power_rule(amax_rounded)}) for op in _MX),
    *(
        Variant(op, "in dtype", {"rule": in_dtype(quotient), **_IN_DTYPE})
        for op in ("fp8_quantize", "int8_quantize")
    ),
    Variant("fp8_quantize", "inverse of inverse", {"rule": inverse_of_inverse}),
    Variant("int8_quantize", "127.5", {"rule": lambda c, a, b: (amax(a, b) / F32(127.5), 0 * b)}),
    *(
        Variant(op, "halves away", {"encode": halves_away})
        for op in ("int8_quantize", "affine_quantize")
    ),
    Variant("affine_quantize", "in dtype", {"rule": in_dtype(least_to_most), **_IN_DTYPE}),
    Variant("affine_quantize", "whole zero point", {"rule": whole_zero_point}),
    Variant("affine_quantize", "symmetric", {"rule": symmetric}),
]
