"""The blind sweep of int8: products of codes, whose sums are exact, and of weights alone."""

from collections.abc import Iterator
from functools import partial

from gemmwatch import (
    LAYOUTS,
    REPEATED_CALLS,
    Axis,
    Case,
    Dtype,
    Lattice,
    Layout,
    Operands,
    Rng,
    Scale,
    Scales,
    case_of,
    mostly_contiguous,
    one_of,
    pairwise,
    random_dimensions,
    random_sizes,
)

STORED = [layout for layout in LAYOUTS if layout is not Layout.BROADCAST]
EMPTY = ((0, 8, 32), (3, 0, 32), (3, 8, 0))
LONGEST_SUM = (1 << 17) - 8  # of products of -128 that int32 holds, in whole steps of 8

both = partial(case_of, "int8", quantized=Operands.XW, dtype=Dtype.FP32)
weights = partial(case_of, "int8", quantized=Operands.W)


def cases(scale: Scale) -> list[Case]:
    found = [*of_codes(), *of_weights(), *quantizers()]
    if scale is not Scale.CPU:
        for m, n, k in ((32, 2048, 2048), (260, 544, 1056)):
            found += [both(m=(m,), n=n, k=k), weights(m=(m,), n=n, k=k, dtype=Dtype.BF16)]
    return found


def of_codes() -> Iterator[Case]:
    """Any sizes and layouts for the CPU; for CUDA, more than 16 rows and multiples of 8."""
    for place, layout in enumerate(STORED):
        for m, n, k in (((2, 3), 1 + 13 * place, 39 - 6 * place), ((17 + place,), 72, 40)):
            yield both(m=m, n=n, k=k, x=layout)
            yield both(m=m, n=n, k=k, w=layout)
    for m, n, k in ((1, 24, 64), (1, 1, 7), (5, 9, 131), (64, 64, 64), *EMPTY):
        yield both(m=(m,), n=n, k=k)
    yield both(m=(2,), n=2, k=LONGEST_SUM)
    for m, n, k in ((17, 8, 4104), (65539, 8, 8), (17, 32776, 8)):
        yield both(m=(m,), n=n, k=k)
    yield both(m=(24,), n=16, k=64, calls=REPEATED_CALLS)
    for dtype, scales in zip(Dtype, (Scales.TENSOR, Scales.ROW, Scales.ROW), strict=True):
        yield both(m=(19,), n=24, k=136, dtype=dtype, scales=scales)


def of_weights() -> Iterator[Case]:
    """MPS takes multiples of 32, and has another kernel from 12 rows."""
    for row in pairwise(
        "int8 weights",
        m=[(1,), (3,), (2, 7), (33,)],
        n=[5, 32, 96],
        k=[32, 80, 288],
        dtype=list(Dtype),
    ):
        yield weights(**row)
    for dtype in Dtype:
        yield weights(m=(2,), n=32, k=8224, dtype=dtype)
        yield weights(m=(5,), n=32, k=48, dtype=dtype, x=Layout.PADDED)
        # Further rows would start at unaligned addresses, at which torch's bf16 kernel crashes.
        m, n = (1, 1) if dtype is Dtype.BF16 else (6, 7)
        yield weights(m=(m,), n=n, k=45, dtype=dtype)
    yield weights(m=(4,), n=32, k=64, dtype=Dtype.FP16, scales=Scales.TENSOR, x=Layout.OFFSET)
    yield weights(m=(5,), n=32, k=64, dtype=Dtype.BF16, calls=REPEATED_CALLS)
    for m, n, k in EMPTY:
        yield weights(m=(m,), n=n, k=k, dtype=Dtype.FP32)


def quantizers() -> Iterator[Case]:
    for dtype in Dtype:
        for scales, m, k in ((Scales.TENSOR, (5,), 33), (Scales.ROW, (2, 9), 264)):
            yield case_of("int8_quantize", m=m, k=k, dtype=dtype, scales=scales)


def scanned(scale: Scale) -> list[Lattice]:
    """At the sizes that every device takes, and the k of a whole tile."""
    less, k = 4 if scale is Scale.CPU else 3, Axis(128)
    rows = Axis(least=17 if scale is Scale.SERVER else 1)
    return [
        Lattice(both(m=(1,), n=8, k=128), m=rows, n=Axis(8), k=k, less=less),
        Lattice(weights(m=(1,), n=32, k=128, dtype=Dtype.BF16), n=Axis(32), k=k, less=less),
    ]


def random_case(rng: Rng, scale: Scale) -> Case:
    rows, n, k = random_sizes(rng, scale, 3)
    if scale is not Scale.CPU or rng.index(2):
        n, k = n // 32 * 32 + 32, k // 32 * 32 + 32
    sizes = {"m": random_dimensions(rng, rows), "n": n, "k": k}
    dtype, scales = one_of(rng, list(Dtype)), one_of(rng, [Scales.TENSOR, Scales.ROW])
    if rng.index(2):
        return weights(**sizes, dtype=dtype, scales=scales)
    layouts = {name: mostly_contiguous(rng, STORED) for name in "xw"}
    return both(**sizes, **layouts, **one_of(rng, [{}, {}, {"dtype": dtype, "scales": scales}]))


huge = [both(m=(65539,), n=65544, k=8), weights(m=(65539,), n=65568, k=32, dtype=Dtype.BF16)]
