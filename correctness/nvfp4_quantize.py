"""The blind sweep of a library's NVFP4 quantiser."""

from collections.abc import Iterator

from gemmwatch import (
    LAYOUTS,
    PAST_POWERS,
    REPEATED_CALLS,
    Case,
    Dtype,
    Quantize,
    Rng,
    Scale,
    mostly_contiguous,
    one_of,
    pairwise,
    random_dimensions,
    random_sizes,
)


def cases(scale: Scale) -> list[Case]:
    # A CPU has time for a million values in one dtype.
    dtypes = [Dtype.BF16] if scale is Scale.CPU else Dtype
    tall = [Quantize(m=(PAST_POWERS[-1] + 1,), k=16, dtype=dtype) for dtype in dtypes]
    return [case for dtype in Dtype for case in sweep(dtype)] + tall


def sweep(dtype: Dtype) -> Iterator[Case]:
    for row in pairwise(
        f"quantize {dtype}",
        m=[(1,), (3,), (32,), (131,), (2, 5)],
        k=[16, 48, 256],
        global_scale=[False, True],
    ):
        yield Quantize(dtype=dtype, **row)
    for global_scale in (False, True):
        yield Quantize(m=(128,), k=128, dtype=dtype, global_scale=global_scale)
    for layout in LAYOUTS:
        yield Quantize(m=(2, 4), k=64, dtype=dtype, x=layout)
    yield Quantize(m=(0,), k=32, dtype=dtype)
    yield Quantize(m=(PAST_POWERS[5] + 1,), k=16, dtype=dtype)
    yield Quantize(m=(2,), k=PAST_POWERS[-1] // 16 * 16 + 16, dtype=dtype, global_scale=True)
    for m in ((4,), (2, 2)):
        yield Quantize(m=m, k=32, dtype=dtype, calls=REPEATED_CALLS)


def random_case(rng: Rng, scale: Scale) -> Case:
    rows, k = random_sizes(rng, Scale.CPU, 2)
    return Quantize(
        m=random_dimensions(rng, -(-rows // 8)),
        k=k // 64 * 16 + 16,
        dtype=one_of(rng, list(Dtype)),
        x=mostly_contiguous(rng),
        global_scale=bool(rng.index(2)),
    )
