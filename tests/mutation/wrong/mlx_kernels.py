"""Wrong kernels behind MLX's NVFP4 and grouped entry points."""

from functools import partial

import mlx.core as mx

from mutation.mutant import PRECISION, Mutant

# MLX differentiates what a patch does, so a wrong y comes with wrong gradients.
qmm = partial(Mutant, "quantized_matmul", blamed="y dx")
gather_qmm = partial(Mutant, "gather_qmm", blamed="y dx")
gather_mm = partial(Mutant, "gather_mm", blamed="y dx dw")
qqmm = partial(Mutant, "qqmm")
segmented_mm = partial(Mutant, "segmented_mm")
quantize = partial(Mutant, "quantize")


def argument(place, change):
    def kernel(real, *arguments, **options):
        changed = [change(a) if at == place else a for at, a in enumerate(arguments)]
        return real(*changed, **options)

    return kernel


def option(name, change):
    return lambda real, *a, **options: real(*a, **options | {name: change(options[name])})


def result(change):
    return lambda real, *arguments, **options: change(real(*arguments, **options))


def in_gradient(kernel):
    """The forward pass is right; the gradient of x is that of `kernel`."""

    def spliced(real, x, *rest, **options):
        def wrong(x):
            return kernel(real, x, *rest, **options)

        layer = mx.custom_function(lambda x: real(x, *rest, **options))
        layer.vjp(lambda x, dy, _: mx.vjp(wrong, [x], [dy])[1][0])
        return layer(x)

    return spliced


inputs, codes, scales = (partial(argument, place) for place in range(3))


def swapped_nibbles(words):
    return (words & 0x0F0F0F0F) << 4 | (words >> 4) & 0x0F0F0F0F


def recoded(old, new):
    def change(words):
        nibbles = {shift: (words >> shift) & 15 for shift in range(0, 32, 4)}
        return sum(mx.where(n == old, new, n).astype(mx.uint32) << s for s, n in nibbles.items())

    return codes(change)


def rescaled(change):
    return scales(lambda found: change(found).astype(mx.uint8))


def taken(axis, index):
    return lambda array: mx.take(array, index(mx.arange(array.shape[axis])), axis)


def last_repeats(axis):
    return taken(axis, lambda at: mx.minimum(at, max(at.size - 2, 0)))


def through(dtype):
    return lambda x: x.astype(dtype).astype(x.dtype)


def half_sums(real, x, *rest, **options):
    part = mx.arange(x.shape[-1]) * 16 // x.shape[-1]
    return sum(real(mx.where(part == at, x, 0), *rest, **options) for at in range(16))


def no_globals(real, *arguments, mode, **amaxes):
    return real(*arguments, mode=mode)


def one_global_twice(real, *arguments, global_scale_x, global_scale_w, mode):
    y = real(*arguments, mode=mode, global_scale_x=global_scale_x, global_scale_w=global_scale_w)
    return (y * (global_scale_x / global_scale_w)).astype(y.dtype)


def empty_segments_take_a_row(segments):
    start, end = segments[:, 0], segments[:, 1]
    return mx.stack([mx.where((start == end) & (start > 0), start - 1, start), end], axis=1)


def assumes_sorted(real, x, w, *, rhs_indices, **options):
    return real(x, w, rhs_indices=mx.sort(rhs_indices), **options)


def output(place, change):
    return result(lambda found: [change(a) if at == place else a for at, a in enumerate(found)])


def _scaled(s):
    return s.global_scale and s.flops


_SHARED_SCALE = scales(taken(-1, lambda at: at // 2 * 2))
_LAST_SCALE = scales(last_repeats(-1))
_NO_SUBNORMALS = rescaled(lambda s: mx.where(s < 8, 0, s))
_NO_NAN = result(lambda y: mx.where(mx.isnan(y), 0, y))

mutants = [
    qmm("nibble order", "y", codes(swapped_nibbles), lambda s: s.fp16 and s.m == 1),
    qmm("blocks of 32", "y", _SHARED_SCALE, lambda s: s.bf16 and s.flops),
    qmm("odd block count", "y", _LAST_SCALE, lambda s: s.k % 32 and s.k > 512 and s.fp16),
    qmm("scale rows at 128", "y", scales(taken(0, lambda at: at % 128)), lambda s: s.n > 128),
    qmm("scales at 2^12", "y", scales(taken(1, lambda at: at % 4096)), lambda s: s.k > 1 << 16),
    qmm("columns at 2^16", "y", codes(taken(0, lambda at: at % 65536)), lambda s: s.n > 1 << 16),
    qmm("n below 8", "y", codes(last_repeats(0)), lambda s: 1 < s.n < 8 and s.bf16),
    qmm("m 9 to 15", "y", _LAST_SCALE, lambda s: 8 < s.m < 16 and s.fp16 and s.k > 16),
    qmm("fast gemv", "y", _LAST_SCALE, lambda s: s.m == 1 and s.k % 512 == s.n % 8 == 0 and s.bf16),
    qmm("aligned tiles", "y", _LAST_SCALE, lambda s: s.multiples(64) and s.fp16),
    qmm("rank 3", "y", _LAST_SCALE, lambda s: s.rank == 3 and s.fp32 and s.k > 16),
    qmm("gradient's scales", "dx", in_gradient(_SHARED_SCALE), lambda s: s.fp32, blamed="dx"),
    qmm("minus one and a half", "y", recoded(11, 10), kind=PRECISION),
    qmm("minus zero", "y", recoded(8, 9), kind=PRECISION),
    qmm("subnormal scales", "y", _NO_SUBNORMALS, lambda s: s.bf16 and s.flops, kind=PRECISION),
    qmm("subnormal scales in dx", "dx", in_gradient(_NO_SUBNORMALS), kind=PRECISION, blamed="dx"),
    qmm("largest scale", "y", rescaled(lambda s: mx.minimum(s, 125)), kind=PRECISION),
    qmm(
        "scales above 240, fp16",
        "y",
        rescaled(lambda s: mx.minimum(s, 119)),
        lambda s: s.fp16 and s.flops,
        kind=PRECISION,
    ),
    qmm("zero scale", "y", rescaled(lambda s: mx.maximum(s, 1)), kind=PRECISION),
    qmm("last bit of a scale", "y", rescaled(lambda s: s & 0xFE), kind=PRECISION),
    qmm("half sums", "y", half_sums, lambda s: s.bf16 and s.k >= 4096, kind=PRECISION),
    qmm("x through fp16", "y", inputs(through(mx.float16)), lambda s: s.bf16, kind=PRECISION),
    qmm("x through bf16", "y", inputs(through(mx.bfloat16)), lambda s: s.fp32, kind=PRECISION),
    qmm("nan lost", "y", _NO_NAN, kind=PRECISION),
    qqmm("global scales dropped", "y", no_globals, _scaled),
    qqmm("one global scale twice", "y", one_global_twice, _scaled),
    qqmm(
        "global scale in bf16",
        "y",
        option("global_scale_w", through(mx.bfloat16)),
        lambda s: _scaled(s) and s.fp32,
        kind=PRECISION,
    ),
    qqmm("odd block count", "y", _LAST_SCALE, lambda s: s.k % 32 and s.k > 16 and s.bf16),
    qqmm("subnormal scales", "y", _NO_SUBNORMALS, kind=PRECISION),
    qqmm("six becomes four", "y", recoded(7, 6), lambda s: s.fp16 and s.flops, kind=PRECISION),
    gather_qmm("scales of expert 0", "y", scales(taken(0, lambda at: at * 0))),
    gather_qmm("experts at 2^8", "y", option("rhs_indices", lambda ids: ids % 256)),
    gather_qmm("rows at 2^15", "y", inputs(taken(0, lambda at: at % 32768)), lambda s: s.m > 32768),
    gather_qmm("ragged k", "y", _LAST_SCALE, lambda s: s.k % 64 and s.m >= 64 < s.k and s.bf16),
    gather_mm("assumes sorted", "y", assumes_sorted),
    gather_mm("experts at 2^8", "y", option("rhs_indices", lambda i: i % 256)),
    gather_mm(
        "gradient's last expert", "dx", in_gradient(argument(1, last_repeats(0))), blamed="dx dw"
    ),
    segmented_mm("empty segments", "dw", argument(2, empty_segments_take_a_row)),
    segmented_mm(
        "ends at 2^16", "dw", argument(2, lambda s: mx.minimum(s, 65535)), lambda s: s.m > 65535
    ),
    segmented_mm(
        "through bf16", "dw", inputs(through(mx.bfloat16)), lambda s: s.fp16, kind=PRECISION
    ),
    quantize("nibble order", "codes", output(0, swapped_nibbles), lambda s: s.fp16 and s.flops),
    quantize(
        "scale of the last row",
        "scales codes",
        output(1, last_repeats(-2)),
        lambda s: s.m % 2 and s.m > 32,
    ),
    quantize("global scale dropped", "scales codes", no_globals, _scaled),
    quantize(
        "subnormal scales",
        "scales codes",
        output(1, lambda s: mx.where(s < 8, 0, s).astype(mx.uint8)),
        kind=PRECISION,
    ),
]
