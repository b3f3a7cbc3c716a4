"""Wrong FP8 and int8 kernels. They were written before the sweeps of those formats."""

from functools import partial

import torch

from mutation.eight_bit.planting import StandIn

bf16, fp16, fp32 = torch.bfloat16, torch.float16, torch.float32
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def only(keep):
    """The terms for which `keep(call, index along k)` holds."""
    return lambda c: c.right(x=c.x.double() * keep(c, torch.arange(c.k)))


def only_rows(keep):
    return lambda c: c.right() * keep(c, torch.arange(c.m))[:, None]


def only_columns(keep):
    return lambda c: c.right() * keep(c, torch.arange(c.n))


def in_steps(c, step, total_of):
    x, w = c.values()
    total = torch.zeros(c.m, c.n, dtype=torch.float64)
    for a, b in zip(x.split(step, 1), w.split(step, 1), strict=True):
        total = total_of(total + a @ b.t()).double()
    return total.to(c.dtype)


def cut_to(bits):
    def cut(values):
        fractions, exponents = torch.frexp(values)
        return torch.ldexp((fractions * 2**bits).trunc() / 2**bits, exponents)

    return cut


def unscaled_in(dtype):
    def kernel(c):
        sums = (c.x.double() @ c.w.double().t()).to(dtype)
        return (sums * c.x_scales[:, :1] * c.w_scales[:, :1].t()).to(c.dtype)

    return kernel


def recoded(name, change):
    return lambda c: c.right(**{name: change(getattr(c, name).double())})


def packed(tensor):
    return tensor.as_strided(tensor.shape, (tensor.shape[1], 1))


def stale_scales(c):
    held = c.kept.setdefault(c.w.data_ptr(), (c.w, c.w_scales.clone()))
    return c.right(w_scales=held[1])


def now_and_then(c):
    c.kept["calls"] = c.kept.get("calls", 0) + 1
    return c.right() * (c.kept["calls"] % 50 > 0)


def saturating_pairs(c):
    """As x86's vpmaddubsw: x is made unsigned, and each two products are added in 16 bits."""
    terms = (c.x.int()[:, None] + 128) * c.w.int()
    pairs = torch.nn.functional.pad(terms, (0, c.k % 2)).unflatten(2, (-1, 2)).sum(3)
    return (pairs.clamp(-(2**15), 2**15 - 1).sum(2) - 128 * c.w.int().sum(1)).int()


def block(c):
    return c.scales == "block"


def row(c):
    return c.scales == "row"


fp8, grouped = partial(StandIn, "fp8"), partial(StandIn, "grouped")
int_mm, int8pack = partial(StandIn, "int_mm"), partial(StandIn, "int8pack")

faults = [
    fp8("one scale for all rows", lambda c: c.right(x_scales=c.x_scales[:1]), row),
    fp8(
        "row scales swapped",
        lambda c: c.right(x_scales=c.w_scales, w_scales=c.x_scales),
        lambda c: row(c) and c.m == c.n,
    ),
    fp8(
        "row scales wrap at 256",
        lambda c: c.right(x_scales=c.x_scales[torch.arange(c.m) % 256]),
        lambda c: row(c) and c.m > 256,
    ),
    fp8(
        "last tile of 256 rows",
        only_rows(lambda c, at: at < c.m // 256 * 256),
        lambda c: row(c) and c.m > 256 and c.m % 256,
    ),
    fp8("no scale of w", lambda c: c.right(w_scales=1), lambda c: c.m == 1 and not row(c)),
    fp8(
        "scales in bf16",
        lambda c: c.right(w_scales=c.w_scales.bfloat16().double()),
        lambda c: row(c) and c.dtype == fp16,
    ),
    fp8(
        "scales as powers of two",
        lambda c: c.right(x_scales=c.x_scales.log2().ceil().exp2()),
        block,
    ),
    fp8(
        "a tile of k spans two blocks",
        lambda c: c.right(w_scales=c.w_scales[:, torch.arange(c.k) // 256 * 256]),
        lambda c: block(c) and c.m <= 16,
    ),
    fp8(
        "short last block of k",
        only(lambda c, at: at < c.k // 128 * 128),
        lambda c: block(c) and c.k % 128,
    ),
    fp8(
        "short last block of n",
        lambda c: c.right(w_scales=c.w_scales[torch.arange(c.n).clamp(max=c.n // 128 * 128 - 1)]),
        lambda c: block(c) and c.n > 128 and c.n % 128,
    ),
    fp8(
        "blocks of k past the padding",
        lambda c: c.right(w_scales=c.w_scales[:, torch.arange(c.k) % 512]),
        lambda c: block(c) and c.k > 512,
    ),
    fp8("subnormal codes flush", recoded("w", lambda w: w * (w.abs() >= 2**-6)), row),
    fp8(
        "codes saturate at 240",
        recoded("x", lambda x: x.clamp(-240, 240)),
        lambda c: c.x.dtype == E4M3 and c.dtype == bf16,
    ),
    fp8(
        "E5M2 through E4M3",
        recoded("x", lambda x: x.clamp(-448, 448).to(E4M3)),
        lambda c: c.x.dtype == E5M2,
    ),
    fp8(
        "w has the type of x", lambda c: c.right(w=c.w.view(c.x.dtype)), lambda c: c.w.dtype == E5M2
    ),
    fp8(
        "FNUZ with the usual bias",
        recoded("w", lambda w: 2 * w),
        lambda c: c.w.dtype == torch.float8_e4m3fnuz,
    ),
    fp8("unscaled sums in fp16", unscaled_in(fp16), lambda c: not block(c) and c.dtype == fp16),
    fp8("unscaled sums in bf16", unscaled_in(bf16), lambda c: row(c) and c.dtype == fp32),
    fp8(
        "fast although not asked",
        lambda c: in_steps(c, 32, cut_to(14)),
        lambda c: not c.fast and c.scales == "tensor",
    ),
    fp8("totals in bf16", lambda c: in_steps(c, 128, torch.Tensor.bfloat16), block),
    fp8(
        "fast drops the last step",
        only(lambda c, at: at < c.k - 32),
        lambda c: c.fast and c.k > 999,
    ),
    fp8("k in steps of 32", only(lambda c, at: at < c.k // 32 * 32), lambda c: c.k % 32 == 16),
    fp8("padded rows of x", lambda c: c.right(x=packed(c.x)), lambda c: c.x.stride(0) > c.k),
    fp8("padded rows of w", lambda c: c.right(w=packed(c.w)), lambda c: c.w.stride(0) > c.k),
    fp8("stale scales", stale_scales, row),
    fp8("one call in fifty", now_and_then, lambda c: c.dtype == bf16),
    fp8("rows past 2^16", only_rows(lambda c, at: at < 1 << 16), lambda c: c.m > 1 << 16),
    fp8(
        "long k with a wide tile",
        only(lambda c, at: at < 8192),
        lambda c: c.k > 8192 and min(c.m, c.n) >= 64,
    ),
    grouped("scales of the first expert", lambda c: c.right(w_scales=(c.first or c).w_scales)),
    grouped(
        "row scales restart",
        lambda c: c.right(x_scales=c.first.x_scales[torch.arange(c.m) % c.first.m]),
        lambda c: c.first and c.first.m,
    ),
    grouped(
        "after an empty first group", lambda c: c.right() * 0, lambda c: c.first and not c.first.m
    ),
    grouped("ragged group", only_rows(lambda c, at: at < c.m // 16 * 16), lambda c: c.m > 16),
    grouped("groups past 32", lambda c: c.right(w=c.first.w), lambda c: c.group >= 32),
    int_mm("pairs saturate", saturating_pairs, lambda c: c.m * c.n * c.k < 1 << 22),
    int_mm("-128 as -127", recoded("w", lambda w: w.clamp(min=-127))),
    int_mm("sums in fp32", lambda c: c.exact().float().double().clamp(max=2**31 - 1).int()),
    int_mm("sums saturate at 2^30", lambda c: c.right().clamp(-(2**30), 2**30)),
    int_mm("x unsigned", recoded("x", lambda x: x % 256), lambda c: c.m == 1),
    int_mm("k in steps of 4", only(lambda c, at: at < c.k // 4 * 4), lambda c: c.k > 4),
    int_mm("last columns", only_columns(lambda c, at: at < c.n // 16 * 16), lambda c: c.n > 64),
    int_mm(
        "strides of w",
        lambda c: c.right(w=c.w.t().reshape(c.w.shape)),
        lambda c: c.w.stride(1) > 1,
    ),
    int_mm("padded rows of x", lambda c: c.right(x=packed(c.x)), lambda c: c.x.stride(0) > c.k),
    int_mm("columns past 2^15", only_columns(lambda c, at: at < 1 << 15), lambda c: c.n > 1 << 15),
    int8pack("k in steps of 16", only(lambda c, at: at < c.k // 16 * 16), lambda c: c.k > 16),
    int8pack(
        "one scale for 4 columns", lambda c: c.right(w_scales=c.w_scales[torch.arange(c.n) & ~3])
    ),
    int8pack("totals in half", lambda c: in_steps(c, 32, lambda total: total.to(c.dtype))),
    int8pack("unscaled sums in fp16", unscaled_in(fp16), lambda c: c.dtype == fp16),
    int8pack("x through bf16", recoded("x", torch.Tensor.bfloat16), lambda c: c.dtype != bf16),
    int8pack("-128 as 128", recoded("w", lambda w: w.where(w > -128, -w)), lambda c: c.m == 1),
    int8pack("last rows", only_rows(lambda c, at: at < c.m // 4 * 4), lambda c: c.m >= 12),
    int8pack("result in fp32", lambda c: c.exact().float(), lambda c: c.dtype == bf16),
    int8pack("padded rows of x", lambda c: c.right(x=packed(c.x)), lambda c: c.x.stride(0) > c.k),
]
