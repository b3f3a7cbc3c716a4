"""The blind sweep of the NVFP4 GEMM, on given codes and scales."""

from collections.abc import Iterator

from gemmwatch import (
    LAYOUTS,
    NVFP4,
    PAST_POWERS,
    REPEATED_CALLS,
    Axis,
    Case,
    Dtype,
    Grad,
    GroupedNVFP4,
    Lattice,
    Layout,
    Operands,
    Rng,
    Scale,
    mostly_contiguous,
    one_of,
    pairwise,
    random_dimensions,
    random_groups,
    random_sizes,
)

WEIGHTS = {"quantized": Operands.W}
BOTH = {"quantized": Operands.XW}
MODES = [WEIGHTS, BOTH, WEIGHTS | {"global_scale": True}, BOTH | {"global_scale": True}]
PACKED = [layout for layout in LAYOUTS if layout is not Layout.BROADCAST]


def cases(scale: Scale) -> list[Case]:
    groups = (shapes, tiles, layouts, experts, long_axes, repeats)
    found = [case for dtype in Dtype for group in groups for case in group(dtype)]
    return found if scale is Scale.CPU else found + [c for d in Dtype for c in many_tiles(d)]


def shapes(dtype: Dtype) -> Iterator[Case]:
    """Odd counts of blocks, n below 8, and rows on both sides of the 128 that scales pad to."""
    for row in pairwise(
        f"nvfp4 shapes {dtype}",
        m=[(1,), (2,), (7,), (32,), (131,), (2, 5)],
        n=[1, 5, 16, 33, 144],
        k=[16, 48, 64, 160, 272],
        mode=MODES,
    ):
        mode = row.pop("mode")
        yield NVFP4(dtype=dtype, **row, **mode)
    for m in (3, 4, 5, 6, 8, 9, 12, 16, 17):
        yield NVFP4(m=(m,), n=32, k=128, dtype=dtype, **WEIGHTS)
    for m, n, k in ((0, 8, 32), (3, 0, 32), (3, 8, 0)):
        yield NVFP4(m=(m,), n=n, k=k, dtype=dtype, **WEIGHTS)


def tiles(dtype: Dtype) -> Iterator[Case]:
    """The aligned sizes that fast vector and tile kernels ask for."""
    yield NVFP4(m=(1,), n=64, k=1024, dtype=dtype, **WEIGHTS)
    yield NVFP4(m=(64,), n=64, k=128, dtype=dtype, **WEIGHTS)
    yield NVFP4(m=(128,), n=128, k=128, dtype=dtype, **MODES[-1])


def layouts(dtype: Dtype) -> Iterator[Case]:
    for place, layout in enumerate(LAYOUTS):
        dy = (*LAYOUTS, Layout.SCALAR)[-1 - place]
        yield NVFP4(m=(2, 3), n=24, k=64, dtype=dtype, x=layout, dy=dy, **WEIGHTS)
    for layout in PACKED:
        yield NVFP4(m=(5,), n=24, k=64, dtype=dtype, w=layout, **WEIGHTS)
    for layout in (Layout.TRANSPOSED, Layout.SLICED, Layout.OFFSET):
        yield NVFP4(m=(4,), n=16, k=64, dtype=dtype, x=layout, **BOTH)


def experts(dtype: Dtype) -> Iterator[Case]:
    for row in pairwise(
        f"nvfp4 experts {dtype}",
        m=[(0, 5, 9), (7, 0, 0, 34), (1, 2, 1, 0), (0, 0)],
        sides=[(8, 48), (40, 128)],
    ):
        n, k = row.pop("sides")
        yield GroupedNVFP4(n=n, k=k, dtype=dtype, **row, **WEIGHTS)
    yield GroupedNVFP4(m=(41, 0, 30), n=32, k=80, dtype=dtype, **WEIGHTS)
    yield GroupedNVFP4(m=(1,) * 261, n=8, k=32, dtype=dtype, **WEIGHTS)


def long_axes(dtype: Dtype) -> Iterator[Case]:
    for size in PAST_POWERS[1::2]:
        grad = Grad.ALL if size < 5000 else Grad.NONE
        yield NVFP4(m=(size,), n=2, k=16, dtype=dtype, grad=grad, **WEIGHTS)
        yield NVFP4(m=(2,), n=size, k=16, dtype=dtype, grad=grad, **WEIGHTS)
        yield NVFP4(m=(2,), n=3, k=size // 16 * 16 + 16, dtype=dtype, grad=grad, **WEIGHTS)
    yield GroupedNVFP4(m=(3, PAST_POWERS[-2]), n=2, k=16, dtype=dtype, grad=Grad.NONE, **WEIGHTS)
    yield NVFP4(m=(1,), n=16, k=4112, dtype=dtype, **BOTH)


def repeats(dtype: Dtype) -> Iterator[Case]:
    """Enough calls for a fault that strikes one in fifty."""
    for m, mode in (((5,), WEIGHTS), ((2, 3), WEIGHTS), ((1,), BOTH), ((2, 2), BOTH)):
        yield NVFP4(m=m, n=16, k=64, dtype=dtype, calls=REPEATED_CALLS, **mode)


def many_tiles(dtype: Dtype) -> Iterator[Case]:
    for m, n, k in ((1, 2048, 2048), (260, 528, 1056), (32, 128, 16384)):
        for mode in (WEIGHTS, MODES[-1]):
            yield NVFP4(m=(m,), n=n, k=k, dtype=dtype, **mode)


def scanned(scale: Scale) -> list[Lattice]:
    """Blackwell's kernel takes k in multiples of 32 and n of 16, and MLX's fast ones want 64."""
    less = 5 if scale is Scale.CPU else 2
    dtypes = [{"dtype": dtype} for dtype in (Dtype.BF16, Dtype.FP32, Dtype.BF16, Dtype.FP16)]
    small = {"m": (1,), "n": 16, "k": 64, "dtype": Dtype.BF16, "grad": Grad.NONE}
    found = [Lattice(NVFP4(**small, **WEIGHTS), [*dtypes, {"grad": Grad.X}], k=Axis(64), less=less)]
    if scale is not Scale.CPU:  # no library has a fast kernel for these on a CPU
        native = {"n": Axis(16), "k": Axis(32)}
        scaled = [{}, {"global_scale": True}, {"global_scale": True, "dtype": Dtype.FP32}]
        found.append(Lattice(NVFP4(**small, **BOTH), scaled, **native, less=less))
        found.append(Lattice(GroupedNVFP4(**small, **BOTH), **native, less=less + 1))
    return found


def random_case(rng: Rng, scale: Scale) -> Case:
    rows, n, k = random_sizes(rng, scale, 3)
    common = {"k": k // 16 * 16 + 16, "dtype": one_of(rng, list(Dtype))}
    if rng.index(5) == 0:
        m = random_groups(rng, rows)
        return GroupedNVFP4(m=m, n=n // 32 * 8 + 8, **common, **WEIGHTS)
    return NVFP4(
        m=random_dimensions(rng, rows),
        n=n,
        x=mostly_contiguous(rng, PACKED),
        w=mostly_contiguous(rng, PACKED),
        **common,
        **one_of(rng, MODES),
    )


huge = [NVFP4(m=(65539,), n=65552, k=32, dtype=Dtype.BF16, grad=Grad.NONE, **WEIGHTS)]
