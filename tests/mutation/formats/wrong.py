"""Wrong kernels and quantisers of every format. They were written before the sweeps were."""

import numpy as np

from gemmwatch import Dtype, Entry, Fp8, Layout, Operands, Scales
from mutation.formats.model import (
    Variant,
    amax,
    by_element,
    code_values,
    encoded,
    least_to_most,
    multiplied,
    ocp_floor,
    power_rule,
    quotient,
    rounded,
    unpacked,
)

BF16, FP16, FP32 = Dtype.BF16, Dtype.FP16, Dtype.FP32


def each(change):
    return lambda case, values, *rest: change(values)


def taken(axis, index):
    return each(lambda values: values.take(index(np.arange(values.shape[axis])), axis))


def last_repeats(axis):
    return taken(axis, lambda at: np.minimum(at, max(len(at) - 2, 0)))


def wrapped(axis, period):
    return taken(axis, lambda at: at % period)


def through(dtype):
    return each(lambda values: rounded(values, dtype.info))


def recoded(old, new):
    return each(lambda codes: np.where(codes == old, np.uint8(new), codes))


def zeroed(index):
    def change(values):
        values = values.copy()
        values[index] = 0
        return values

    return each(change)


def summed_in(type, step):
    def multiply(case, a, b):
        total = np.zeros((len(a), b.shape[1]), np.float32)
        for at in range(0, len(b), step):
            part = multiplied(case, a[:, at : at + step], b[at : at + step])
            total = rounded(total + part, (type or case.dtype).info)
        return total

    return multiply


def as_if_contiguous(case, given):
    base = given
    while isinstance(base.base, np.ndarray) or hasattr(base.base, "base"):
        base = base.base if isinstance(base.base, np.ndarray) else base.base.base
    return np.resize(base.ravel().view(given.dtype), given.shape)


def remembered():
    """Keeps what it first saw at an address."""
    seen = {}

    def hook(case, given):
        key = given.__array_interface__["data"][0], given.shape, given.dtype
        return seen.setdefault(key, (given, given.copy()))[1]

    return hook


def now_and_then(change, period=50):
    calls = iter(range(1, 1 << 60))
    return lambda case, values: change(case, values) if next(calls) % period == 0 else values


def straddling_codes_lose_a_bit(case, words, bits):
    codes, starts = unpacked(case, words, bits), np.arange(case.k) * bits
    return np.where(starts // 32 != (starts + bits - 1) // 32, codes & (1 << bits - 1) - 1, codes)


def decoded_as(name):
    return lambda case, codes, element: codes.view(name).astype(np.float32)


def no_subnormals(case, codes, element):
    values = code_values(case, codes, element)
    return np.where(np.abs(values) < element.smallest_normal, 0, values)


def pairs_saturate(case, a, b):
    """As pmaddubsw does, with x shifted to unsigned."""
    if len(b) % 2 or a.size * b.shape[1] > 1 << 22:
        return multiplied(case, a, b)
    pairs = ((a + 128)[:, :, None] * b).reshape(len(a), -1, 2, b.shape[1]).sum(2)
    return np.clip(pairs, -32768, 32767).sum(1) - 128 * b.sum(0)


def biases_in_half(case, x, w, parts):
    codes, scales, biases = parts
    sums = rounded(x.reshape(len(x), case.k // case.group, case.group).sum(-1), case.dtype.info)
    return x @ (codes * scales).T + sums @ biases[:, :: case.group].T


def tile_takes_its_first_scale(case, by_block, format, shape):
    return by_element(case, by_block, format, shape)[..., np.arange(shape[-1]) // 256 * 256]


def running_total(case, blocks):
    total = np.zeros(blocks.shape[:-1], np.float32)
    for at in range(blocks.shape[-1]):
        total = rounded(total + blocks[..., at], case.dtype.info)
    return total[..., None]


def bf16(c):
    return c.dtype is BF16


def fp16(c):
    return c.dtype is FP16


def fp32(c):
    return c.dtype is FP32


def blocks(c):
    return c.block_format.scales_shape((1, c.n, c.k))[-1]


def both(c):
    return c.quantized is Operands.XW


def trains_scales(c):
    return "dw_scales" in c.outputs


def has_dx(c):
    return "dx" in c.outputs


_SWAPPED = taken(-1, lambda at: at ^ 1)
_POWERS = each(lambda scales: np.copysign(2 ** np.floor(np.log2(np.abs(scales))), scales))
_TRANSPOSED = each(lambda scales: scales.swapaxes(-1, -2).reshape(scales.shape))

affine = [
    ("nibble order", lambda c: c.bits == 4 and fp16(c) and c.rows == 1, {"w_codes": _SWAPPED}),
    (
        "3 bits across words",
        lambda c: c.bits == 3 and bf16(c),
        {"unpack": straddling_codes_lose_a_bit},
    ),
    (
        "5 bits across words",
        lambda c: c.bits == 5 and c.group == 128,
        {"unpack": straddling_codes_lose_a_bit},
    ),
    (
        "6 bits in dx",
        lambda c: c.bits == 6 and c.entry is Entry.DGRAD,
        {"unpack": straddling_codes_lose_a_bit},
    ),
    ("8 bits signed", lambda c: c.bits == 8 and c.grouped, {"decode": decoded_as("int8")}),
    ("code 255", lambda c: c.bits == 8 and bf16(c), {"w_codes": recoded(255, 254)}),
    (
        "2 bits lose the top code",
        lambda c: c.bits == 2 and c.group == 32,
        {"w_codes": recoded(3, 2)},
    ),
    ("bias dropped", lambda c: c.n < 8, {"w_biases": each(np.zeros_like)}),
    (
        "bias of the first row",
        lambda c: c.n > 1 and c.rows in range(2, 9) and fp16(c),
        {"w_biases": wrapped(-2, 1)},
    ),
    (
        "bias of the first expert",
        lambda c: len(c.groups) > 1 and bf16(c),
        {"w_biases": wrapped(0, 1)},
    ),
    ("scales lose their sign", bf16, {"w_scales": each(np.abs)}),
    ("scales through fp16", fp32, {"w_scales": through(FP16)}),
    ("bf16 scales through fp16", bf16, {"w_scales": through(FP16)}),
    ("fp16 biases through bf16", fp16, {"w_biases": through(BF16)}),
    (
        "groups of 32 read as 64",
        lambda c: c.group == 32 and c.k > 32 and c.rows > 32,
        {"w_scales": taken(-1, lambda at: at & ~1)},
    ),
    ("odd group count", lambda c: blocks(c) % 2 and c.k > 512, {"w_scales": last_repeats(-1)}),
    (
        "fast gemv",
        lambda c: c.rows == 1 and c.k % 512 == c.n % 8 == 0 and bf16(c),
        {"w_biases": last_repeats(-1)},
    ),
    (
        "quad gemv",
        lambda c: c.rows == 1 and c.k in (64, 128) and c.bits == 2 and c.n > 1,
        {"w_scales": last_repeats(-2)},
    ),
    ("rows 9 to 15", lambda c: 8 < c.rows < 16 and bf16(c), {"y": zeroed(-1)}),
    (
        "ragged n in tiles",
        lambda c: c.rows >= 32 and c.n > 32 and c.n % 32,
        {"w_biases": last_repeats(-2)},
    ),
    (
        "aligned tiles",
        lambda c: c.rows % 64 == c.n % 64 == 0 and fp16(c),
        {"w_scales": last_repeats(-2)},
    ),
    (
        "split k",
        lambda c: c.k >= 4096 and 16 <= c.rows <= 64 and c.n >= 32,
        {"x": zeroed((..., -1))},
    ),
    ("rows of w at 2^15", lambda c: c.n > 1 << 15, {"w_scales": wrapped(-2, 1 << 15)}),
    ("rows at 2^16", lambda c: c.rows > 1 << 16, {"x": wrapped(0, 1 << 16)}),
    ("k at 2^16", lambda c: c.k > 1 << 16, {"w_codes": wrapped(-1, 1 << 16)}),
    ("experts at 256", lambda c: len(c.groups) > 256, {"w_scales": wrapped(0, 256)}),
    (
        "sorted experts in tiles",
        lambda c: c.grouped and c.rows >= 64 and c.k % 64,
        {"x": zeroed((..., -1))},
    ),
    (
        "broadcast batch",
        lambda c: c.entry is Entry.BROADCAST and len(c.m) > 1,
        {"w_scales": wrapped(0, 1)},
    ),
    (
        "batch of vectors",
        lambda c: c.entry is Entry.BATCHED and c.m[0] == 1 and len(c.m) > 1,
        {"w_biases": wrapped(0, 1)},
    ),
    ("unsorted experts", lambda c: c.shuffled and len(c.m) > 1, {"w_biases": last_repeats(0)}),
    (
        "strides of biases",
        lambda c: c.w is Layout.TRANSPOSED and blocks(c) > 1 and c.n > 1,
        {"w_biases_given": as_if_contiguous},
    ),
    (
        "padded scales",
        lambda c: c.w is Layout.PADDED and c.n > 1,
        {"w_scales_given": as_if_contiguous},
    ),
    ("stale scales", bf16, {"w_scales_given": remembered()}),
    ("one call in fifty", lambda c: c.rows > 1 and fp16(c), {"y": now_and_then(zeroed((0, 0)))}),
    ("sums in half", lambda c: not fp32(c) and c.bits == 4, {"multiply": summed_in(None, 1)}),
    ("groups summed in half", lambda c: bf16(c) and c.k >= 1024, {"multiply": summed_in(None, 64)}),
    ("x summed in half for the bias", lambda c: bf16(c) and c.n, {"layer": biases_in_half}),
    ("fp32 weights through bf16", fp32, {"w": through(BF16)}),
    (
        "dx without biases",
        lambda c: has_dx(c) and bf16(c),
        {"w_for_dx": lambda c, w, q, s, b: q * s},
    ),
    (
        "long dx",
        lambda c: has_dx(c) and c.n >= 1024 and c.rows < 4,
        {"w_for_dx": zeroed((..., -1, slice(None)))},
    ),
    ("scales' gradient from the middle", trains_scales, {"codes_for_dw": each(lambda q: q - 8)}),
    (
        "biases' gradient is a mean",
        lambda c: trains_scales(c) and fp16(c),
        {"dw_biases": each(lambda dw: dw / dw.shape[-1])},
    ),
    (
        "gradient of an empty expert",
        lambda c: trains_scales(c) and 0 in c.groups,
        {"dw": each(lambda dw: np.where(dw.any((1, 2), keepdims=True), dw, 1))},
    ),
    (
        "scales' gradient loses a column",
        lambda c: trains_scales(c) and c.group == 128,
        {"dw_scales": zeroed((..., -1))},
    ),
    (
        "biases' gradient in half",
        lambda c: trains_scales(c) and bf16(c),
        {"dw_biases": running_total},
    ),
]

mx = [
    ("scale off by one", lambda c: fp16(c) and c.grouped, {"w_scales": each(lambda s: s / 2)}),
    (
        "blocks of 64",
        lambda c: c.k > 32 and c.rows > 16 and bf16(c),
        {"w_scales": taken(-1, lambda at: at & ~1)},
    ),
    ("scale 0 is zero", lambda c: not fp16(c), {"w_scales_given": recoded(0, 1)}),
    ("scale 254", lambda c: not fp16(c), {"w_scales_given": recoded(254, 253)}),
    ("scales through fp16", bf16, {"w_scales": through(FP16)}),
    ("scale rows at 128", lambda c: c.n > 128, {"w_scales": wrapped(-2, 128)}),
    (
        "scales not padded to four",
        lambda c: blocks(c) > 4 and blocks(c) % 4,
        {"w_scales": last_repeats(-1)},
    ),
    ("x's scales at 32 rows", lambda c: both(c) and c.rows > 32, {"x_scales": wrapped(0, 32)}),
    (
        "x's scales of one block",
        lambda c: both(c) and c.rows == 1 and c.k > 32,
        {"x_scales": wrapped(-1, 1)},
    ),
    ("subnormal codes", fp32, {"decode": no_subnormals}),
    ("sums in half", bf16, {"multiply": summed_in(None, 32)}),
    (
        "fast gemv",
        lambda c: c.rows == 1 and c.k % 512 == c.n % 8 == 0,
        {"w_scales": last_repeats(-1)},
    ),
    ("n below 8", lambda c: 1 < c.n < 8 and fp16(c), {"w_codes": last_repeats(-2)}),
    (
        "untransposed",
        lambda c: c.entry is Entry.DGRAD and c.n > 32 and c.n % 32,
        {"w_for_dx": zeroed((..., -1, slice(None)))},
    ),
    ("scales at 2^11", lambda c: blocks(c) > 1 << 11, {"w_scales": wrapped(-1, 1 << 11)}),
    ("strided scales", lambda c: c.w is Layout.STRIDED, {"w_scales_given": as_if_contiguous}),
    (
        "batch shares scales",
        lambda c: c.entry is Entry.BATCHED and len(c.m) > 1,
        {"w_scales": wrapped(0, 1)},
    ),
]

mxfp4 = [
    ("minus zero", bf16, {"w_codes": recoded(8, 9)}),
    ("nibble order of x", both, {"x_codes": _SWAPPED}),
]

mxfp8 = [
    ("448 is 416", bf16, {"w_codes": recoded(126, 125)}),
    ("codes as FNUZ", lambda c: c.rows > 8, {"decode": decoded_as("float8_e4m3fnuz")}),
    ("smallest code", fp32, {"w_codes": recoded(1, 0)}),
]

fp8 = [
    (
        "tensor scale of x dropped",
        lambda c: c.scales is Scales.TENSOR and both(c),
        {"x_scales": each(np.ones_like)},
    ),
    (
        "scales inverted",
        lambda c: c.scales is Scales.TENSOR and fp16(c),
        {"w_scales": each(np.reciprocal)},
    ),
    (
        "row scales as one",
        lambda c: c.scales is Scales.ROW and c.n > 1 and bf16(c),
        {"w_scales": wrapped(-2, 1)},
    ),
    (
        "row scales at 256",
        lambda c: c.scales is Scales.ROW and both(c) and c.rows > 256 and c.rows % 256,
        {"x_scales": wrapped(0, 256)},
    ),
    ("scales cut to powers of two", lambda c: c.scales is Scales.BLOCK, {"w_scales": _POWERS}),
    ("scales through bf16", fp32, {"x_scales": through(BF16)}),
    ("scales through fp16", bf16, {"w_scales": through(FP16)}),
    (
        "a tile spans two blocks",
        lambda c: c.scales is Scales.BLOCK and c.k > 128,
        {"spread": tile_takes_its_first_scale},
    ),
    (
        "block scales transposed",
        lambda c: c.scales is Scales.BLOCK and min(c.n, c.k) > 128,
        {"w_scales": _TRANSPOSED},
    ),
    (
        "ragged last block of n",
        lambda c: c.scales is Scales.BLOCK and c.n > 128 and c.n % 128,
        {"w_scales": last_repeats(-2)},
    ),
    ("E5M2 read as E4M3", lambda c: c.x_type is Fp8.E5M2, {"decode": decoded_as("float8_e4m3fn")}),
    (
        "FNUZ read as OCP",
        lambda c: c.w_type is Fp8.E4M3_FNUZ,
        {"decode": decoded_as("float8_e4m3fn")},
    ),
    ("subnormal codes", lambda c: c.w_type is Fp8.E4M3, {"decode": no_subnormals}),
    (
        "saturates at 240",
        lambda c: c.w_type is Fp8.E4M3,
        {"w_codes": each(lambda q: np.minimum(q & 127, 119) | q & 128)},
    ),
    ("sums in bf16", lambda c: c.fast_accum, {"multiply": summed_in(BF16, 32)}),
    ("fp32 result through bf16", fp32, {"y": through(BF16)}),
    ("k remainder", lambda c: c.k > 128 and c.k % 128, {"x": zeroed((..., -1))}),
    ("stale scales", lambda c: c.scales is Scales.TENSOR, {"w_scales_given": remembered()}),
    ("one call in fifty", lambda c: c.scales is Scales.ROW, {"y": now_and_then(zeroed((0, 0)))}),
]

int8 = [
    ("pairs saturate", lambda c: c.sums_integers, {"multiply": pairs_saturate}),
    (
        "sums through fp32",
        lambda c: c.sums_integers,
        {"y": each(lambda y: y.astype(np.float32).astype(float))},
    ),
    (
        "sums of 30 bits",
        lambda c: c.sums_integers,
        {"y": each(lambda y: (y + 2**30) % 2**31 - 2**30)},
    ),
    ("minus 128", lambda c: c.sums_integers, {"x_codes": recoded(128, 129)}),
    ("minus 128 in w", lambda c: not both(c) and bf16(c), {"w_codes": recoded(128, 0)}),
    ("k remainder", lambda c: both(c) and c.k > 64 and c.k % 4, {"x": zeroed((..., -1))}),
    (
        "transposed x",
        lambda c: both(c) and c.x is Layout.TRANSPOSED and min(c.rows, c.k) > 1,
        {"x_given": as_if_contiguous},
    ),
    ("last scale", lambda c: not both(c) and c.n > 4 and c.n % 4, {"w_scales": last_repeats(-2)}),
    ("scales through bf16", lambda c: not both(c) and fp32(c), {"w_scales": through(BF16)}),
    ("sums in half", lambda c: not both(c) and not fp32(c), {"multiply": summed_in(None, 16)}),
    ("vector", lambda c: not both(c) and c.rows == 1 and c.k % 16, {"x": zeroed((..., -1))}),
]


def ruled(rule, change):
    return lambda case, least, most: change(*rule(case, least, most))


def mixed(case, least, most):
    up = power_rule(lambda size, element: np.ceil(np.log2(size / element.largest)))
    odd = np.arange(most.shape[-1]) % 2
    return np.where(odd, up(case, least, most)[0], ocp_floor(case, least, most)[0]), 0 * most


def ties_away(case, ratios):
    return encoded(case, ratios * np.float32(1 + 2**-22))


def toward_zero(case, ratios):
    codes = encoded(case, ratios)
    return codes - (np.abs(code_values(case, codes, case.block_format.element)) > np.abs(ratios))


def unsaturated(case, ratios):
    return ratios.astype(case.block_format.element.name).view(np.uint8)


def zero_block_is_nan(scales, biases):
    return np.where(scales == 0, np.nan, scales), biases


_TAIL_UNSEEN = {"searched": zeroed((..., -1))}
_POSITIVE_AMAX = {"searched": each(lambda x: np.maximum(x, 0))}

mx_quantize = [
    (
        "nearest power",
        bf16,
        {"rule": power_rule(lambda size, e: np.rint(np.log2(size / e.largest)))},
    ),
    (
        "quotient rounded down",
        fp32,
        {"rule": power_rule(lambda size, e: np.floor(np.log2(size / e.largest)))},
    ),
    ("two rules at once", lambda c: c.k > 32, {"rule": mixed}),
    (
        "scales from 2^-64",
        lambda c: not fp16(c),
        {"rule": ruled(ocp_floor, lambda s, b: (np.maximum(s, 2.0**-64), b))},
    ),
    ("ties away", fp16, {"encode": ties_away}),
    ("amax misses the last", lambda c: c.k % 64, _TAIL_UNSEEN),
    ("rows at 2^16", lambda c: c.rows > 1 << 16, {"scales": wrapped(0, 1 << 16)}),
    ("fp32 through bf16", fp32, {"x": through(BF16)}),
]

fp8_quantize = [
    ("amax of positives", lambda c: c.scales is Scales.ROW, _POSITIVE_AMAX),
    (
        "amax misses the last row",
        lambda c: c.scales is Scales.TENSOR and c.rows > 16,
        {"searched": zeroed(-1)},
    ),
    ("amax misses the last column", lambda c: c.scales is Scales.BLOCK, _TAIL_UNSEEN),
    ("reciprocal scales", bf16, {"scales": each(np.reciprocal)}),
    (
        "a margin of 240",
        lambda c: c.x_type is Fp8.E4M3,
        {"rule": ruled(quotient, lambda s, b: (s * 448 / 240, b))},
    ),
    ("truncated codes", fp16, {"encode": toward_zero}),
    ("zero rows", lambda c: c.scales is Scales.ROW, {"rule": ruled(quotient, zero_block_is_nan)}),
    ("scales through bf16", fp32, {"scales": through(BF16)}),
]

int8_quantize = [
    ("over 128", fp32, {"rule": lambda c, least, most: (amax(least, most) / 128, 0 * most)}),
    ("floor", bf16, {"ratios": each(np.floor)}),
    ("amax misses the tail", lambda c: c.k > 16 and c.k % 16, _TAIL_UNSEEN),
    ("zero rows", fp16, {"rule": ruled(quotient, zero_block_is_nan)}),
]

affine_quantize = [
    (
        "one step too many",
        lambda c: c.bits == 4,
        {"rule": lambda c, least, most: ((most - least) / 16, least)},
    ),
    ("floor", lambda c: c.bits == 3 and bf16(c), {"ratios": each(np.floor)}),
    ("range misses the last", lambda c: c.group == 128, _TAIL_UNSEEN),
    ("bias of the middle", fp16, {"biases": each(lambda b: b * 0.9)}),
    (
        "range takes zero in for the scale only",
        fp32,
        {"rule": lambda c, least, most: (least_to_most(c, np.minimum(least, 0), most)[0], least)},
    ),
    ("constant groups", bf16, {"rule": ruled(least_to_most, zero_block_is_nan)}),
    (
        "constant groups lose their value",
        fp32,
        {"rule": ruled(least_to_most, lambda s, b: (s, b * (s != 0)))},
    ),
    (
        "5 bits lose the top one",
        lambda c: c.bits == 5 and c.group == 32,
        {"codes": each(lambda q: q & 15)},
    ),
    (
        "zero groups get a bias",
        bf16,
        {"rule": lambda c, a, b: (least_to_most(c, a, b)[0], a + (amax(a, b) == 0))},
    ),
    ("code order", lambda c: c.bits == 2 and fp16(c), {"codes": _SWAPPED}),
    ("scales through fp16", fp32, {"scales": through(FP16)}),
    ("rows at 2^16", lambda c: c.rows > 1 << 16, {"biases": wrapped(0, 1 << 16)}),
]

_BY_OP = {
    "affine": affine,
    "mxfp4": mx + mxfp4,
    "mxfp8": mx + mxfp8,
    "fp8": fp8,
    "int8": int8,
    "mxfp4_quantize": mx_quantize,
    "mxfp8_quantize": [*mx_quantize, ("no saturation", bf16, {"encode": unsaturated})],
    "fp8_quantize": fp8_quantize,
    "int8_quantize": int8_quantize,
    "affine_quantize": affine_quantize,
}
variants = [
    Variant(op, name, hooks, when) for op, rows in _BY_OP.items() for name, when, hooks in rows
]
