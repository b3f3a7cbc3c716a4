"""Quantised operands of any format: how they are drawn, and the parts in which they travel."""

import math
from functools import cache

import numpy as np

from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import Operands
from gemmwatch.oracle.blocks import Quantized, in_blocks, pack
from gemmwatch.oracle.formats import (
    E4M3,
    FP32,
    INT8,
    Array,
    BlockFormat,
    CodeType,
    Dtype,
    IntegerType,
)
from gemmwatch.oracle.rng import Rng, Shape

# The terms of `small_integers` have a mean square of about 1.4 (w) or 2.9 (xw) rather than 1.
TERM_WEIGHT = {Operands.W: 2, Operands.XW: 4}

# Global scales of two significant bits keep decoded values exact in the half formats.
GLOBAL_SCALES = {"x": 1.5, "w": 0.375}
_FP32_GLOBAL_SCALE = float(np.float32(0.3719))

# MLX's affine kernels on Metal add up to eight values of x in its own type, for the bias's term.
# They also divide x by up to 2^12 in fp32, so that they need not shift the codes out of a word.
_EARLY_SUM_BITS, _SHIFT_BITS = 3, 12

_AMAX_SIGMAS = 3  # about the largest of a few hundred Gaussian values


def shape_of(case: Case, name: str) -> Shape:
    return (case.x_rows, case.k) if name == "x" else (len(case.groups), case.n, case.k)


def fed_parts(case: Case, name: str, operand: Quantized) -> dict[str, Array]:
    """NAME_codes and NAME_scales, and for an affine operand NAME_biases and NAME_zeros.

    MLX computes code * scale + bias, and torch (code - middle) * scale + zero, where the middle is
    8 for four bits. Every probe keeps both the bias and the zero exact in the scales' type.
    """
    format, codes = operand.format, operand.codes.reshape(case.shape(name))
    if format.packed:
        codes = pack(codes, format.element)
    parts = {"codes": codes.view(np.int8) if format.element is INT8 else codes}
    by_block = {} if case.sums_integers else {"scales": operand.scales}
    if operand.biases is not None:
        zeros = operand.biases + middle(format) * operand.scales
        by_block |= {"biases": operand.biases, "zeros": zeros}
    for part, held in by_block.items():
        stored = held if format.microscaled else held.astype(format.scale.storage)
        parts[part] = stored.reshape(case.shape(f"{name}_scales"))
    return {f"{name}_{part}": array for part, array in parts.items()}


def judged_parts(case: Case, w: Quantized, exact: frozenset[str]) -> dict[str, Array]:
    """What the judge needs of an affine w, besides its values."""
    parts = {}
    if w.format.biased and {"y", "dx"} & {*case.outputs} - exact:
        parts["w_reach"] = w.reach()
    if "dw_scales" in case.outputs:
        parts["w_codes"] = w.codes
    return parts


def middle(format: BlockFormat) -> int:
    return 1 << format.element.bits - 1


def largest_exponent(case: Case) -> int:
    """Of x or dy. A kernel may sum a block before it scales it, and that must not overflow fp32."""
    format = case.block_format
    block_sum = max(format.block or case.k, 1) * format.element.largest
    top = case.dtype.info.max_exponent - (_EARLY_SUM_BITS if format.biased else 0)
    return min(top, FP32.max_exponent - math.ceil(math.log2(block_sum)) - 1)


def smallest_exponent(case: Case) -> int:
    """Of x or dy, apart from the limit of their own type."""
    shifted = case.quantized and case.block_format.biased
    return FP32.min_exponent + (_SHIFT_BITS if shifted else -FP32.precision)


def small_integers(case: Case, rng: Rng) -> dict[str, Quantized | Array]:
    """The x and w of a quantised case, whose products are ±1 or a small multiple. Else nothing.

    Each block of k has its own power of two, which w carries and x cancels. So a scale from the
    wrong block shows, although the terms stay small. Some blocks are doubled besides, so that a
    scale from the wrong row shows too.
    """
    if not case.quantized:
        return {}
    format, shape = case.block_format, shape_of(case, "w")
    steps = 1 + rng.below(2, format.scales_shape(shape)[-1:])  # so that neighbours differ
    powers = (np.cumsum(steps) + rng.index(3)) % 3
    w_global, x_global = (2.0, 4.0) if case.global_scale else (None, None)
    scales = _powers_of_two(case, "w", powers, rng)
    if format.biased:
        w = _beside_zero_points(format, shape, scales, rng)
    else:
        w = Quantized(format, _signs(format.element, 1, shape, rng), scales, w_global)
    if "x" not in case.layouts:
        return {"w": w}
    shape = shape_of(case, "x")
    if case.quantized is Operands.W:
        x = rng.signs(shape)
        x *= np.repeat(np.ldexp(np.float32(1), -powers), format.block or case.k)[: case.k]
        return {"x": x, "w": w}
    format = case.format_of("x")
    # The largest code is an odd multiple of this power of two: 6 of 2, or 448 of 64.
    largest = int(format.element.largest)
    unit = largest & -largest if format.microscaled else 1
    codes = _signs(format.element, unit, shape, rng)
    if format.microscaled:
        fill_range(codes, format, rng)
    scales = _powers_of_two(case, "x", -powers - int(math.log2(unit)), rng)
    return {"x": Quantized(format, codes, scales, x_global), "w": w}


def _signs(element: CodeType, magnitude: float, shape: Shape, rng: Rng) -> Array:
    plus, minus = element.code(magnitude), element.code(-magnitude)
    codes = rng.bytes_below(2, shape)
    codes *= np.uint8(plus ^ minus)
    codes ^= np.uint8(plus)
    return codes


def _powers_of_two(case: Case, name: str, exponents: Array, rng: Rng) -> Array:
    format = case.format_of(name)
    shape = format.scales_shape(shape_of(case, name))
    if case.sums_integers:
        return np.ones(shape, np.float32)
    # In sixteenths. Doubling a whole sum costs it no bits, so that can be done more often.
    share = 2 if format.block else 8 if format.rows or case.grouped else 16
    plain, doubled = (format.scale.encode(2.0 ** (exponents + up)) for up in (0, 1))
    return np.where(rng.bytes_below(16, shape) < share, doubled, plain)


def _beside_zero_points(format: BlockFormat, shape: Shape, scales: Array, rng: Rng) -> Quantized:
    """Each block has its own code for zero, and holds the two codes on either side of it."""
    zeros = (1 + rng.below(2 * middle(format) - 2, scales.shape)).astype(np.uint8)
    codes = rng.bytes_below(4, shape) & np.uint8(2)
    in_blocks(codes, format)[...] += zeros[..., None] - np.uint8(1)
    scales = scales * rng.signs(scales.shape)
    return Quantized(format, codes, scales, biases=-scales * zeros)


def fill_range(codes: Array, format: BlockFormat, rng: Rng) -> None:
    """Put the largest magnitude in every block, so that quantising the values gives them back."""
    flat, element = codes.reshape(-1), format.element
    places = np.arange(0, flat.size, format.block)
    places += rng.bytes_below(format.block, places.shape)
    flat[places] = flat[places] & element.sign | np.uint8(element.code(element.largest))


def any_codes(element: CodeType, shape: Shape, rng: Rng) -> Array:
    """Every finite code about as often as any other."""
    codes = np.arange(len(element.values), dtype=np.uint8)
    finite = np.where(np.isfinite(element.values), codes, np.uint8(element.code(element.largest)))
    return finite.take(rng.bytes_below(len(codes), shape))


def global_scale_of(case: Case, name: str) -> float | None:
    if not case.global_scale:
        return None
    return _FP32_GLOBAL_SCALE if name == "w" and case.dtype is Dtype.FP32 else GLOBAL_SCALES[name]


def like_a_model(case: Case, name: str, rng: Rng) -> Quantized:
    """Values of about 1 and below 8. Beside a plain x, the case's dtype holds each one exactly."""
    format, shape = case.format_of(name), shape_of(case, name)
    element, scale, blocks = format.element, format.scale, format.scales_shape(shape)
    if element.bits == 8 and not format.biased:
        codes = _gaussian_codes(element).take(rng.bytes_below(256, shape))
    else:
        codes = rng.bytes_below(1 << element.bits, shape)
    if name == "x" and format.microscaled:
        fill_range(codes, format, rng)
    if scale is E4M3:
        first = E4M3.code(1 / 8)
        scales = (first + rng.below(E4M3.code(1) - first, blocks)).astype(np.uint8)
    elif case.sums_integers:
        scales = np.ones(blocks, np.float32)
    else:
        spare = case.dtype.info.precision - element.precision
        bits = min(scale.precision, spare) if case.quantized is Operands.W else scale.precision
        exponents = rng.below(2, blocks) - element.max_exponent
        scales = scale.encode(np.ldexp(significands(bits, blocks, rng), exponents.astype(np.int32)))
    if not format.biased:
        return Quantized(format, codes, scales, global_scale_of(case, name))
    scales *= rng.signs(blocks)  # as MLX's quantiser gives them
    zeros = middle(format) // 2 + rng.below(middle(format) + 1, blocks)
    return Quantized(format, codes, scales, biases=-scales * zeros.astype(np.float32))


def significands(bits: int, shape: Shape, rng: Rng) -> Array:
    """From 1 up to 2, with at most this many significant bits, as float32."""
    steps = 1 << max(bits - 1, 0)
    return (1 + rng.below(steps, shape) / steps).astype(np.float32)


@cache
def _gaussian_codes(element: CodeType) -> Array:
    """One for each value of a random byte. Even codes would spread values over many binades."""
    sizes = np.sort(np.abs(Rng("codes").gaussian(Dtype.FP32, (128 * 64,))))[32::64]
    return element.encode(np.append(sizes, -sizes) * (element.largest / _AMAX_SIGMAS))


def make_positive(operand: Quantized) -> None:
    element = operand.format.element
    if operand.biases is not None:
        np.abs(operand.scales, out=operand.scales)
        operand.biases[...] = 0
    elif isinstance(element, IntegerType):
        operand.codes[...] = element.encode(np.abs(element.values)).take(operand.codes)
    else:
        np.bitwise_and(operand.codes, ~element.sign, out=operand.codes)
