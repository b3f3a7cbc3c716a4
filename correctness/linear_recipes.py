"""The blind sweep of a linear that quantises to NVFP4 inside, which only server GPUs have.

An FP4 GEMM sums multiples of 32 terms, so each size is one, or a multiple of 16 where no product
sums over it.
"""

from collections.abc import Iterator

from gemmwatch import REPEATED_CALLS, Case, Dtype, Grad, Layout, Linear, Recipe, Scale, pairwise

# FP4 GEMMs give no fp16, and the default recipe's Hadamard transform takes only bf16.
MODES = [
    {"recipe": Recipe.NVFP4, "dtype": Dtype.FP32},
    {"recipe": Recipe.NVFP4, "dtype": Dtype.BF16},
    {"recipe": Recipe.NVFP4_DEFAULT, "dtype": Dtype.BF16},
]
BACKWARD = [{}, {"grad": Grad.X}, {"grad": Grad.W}, {"dy": Layout.SCALAR}, {"dy": Layout.SLICED}]


def cases(scale: Scale) -> list[Case]:
    if scale is not Scale.SERVER:
        return []
    return [
        case for mode in MODES for group in (shapes, long_axes, repeats) for case in group(mode)
    ]


def shapes(mode: dict[str, object]) -> Iterator[Case]:
    """Both sides of the 128 by 64 that scales pad to, and that fused quantisers ask for."""
    for row in pairwise(
        f"recipe shapes {mode['recipe']} {mode['dtype']}",
        m=[(32,), (128,), (160,), (4, 16)],
        sides=[(32, 96), (128, 128), (160, 32), (256, 288)],
        x=[Layout.CONTIGUOUS, Layout.TRANSPOSED],
        bias=[False, True],
        backward=BACKWARD,
    ):
        (n, k), backward = row.pop("sides"), row.pop("backward")
        yield Linear(n=n, k=k, **row, **backward, **mode)
    for m, n in ((16, 48), (144, 16)):
        yield Linear(m=(m,), n=n, k=160, grad=Grad.NONE, **mode)


def long_axes(mode: dict[str, object]) -> Iterator[Case]:
    """Each axis past 2^16, and a size that fills a GPU."""
    for m, n, k in ((65568, 32, 32), (32, 65568, 32), (32, 32, 65568), (1088, 1152, 1280)):
        yield Linear(m=(m,), n=n, k=k, **mode)


def repeats(mode: dict[str, object]) -> Iterator[Case]:
    """Enough calls for a fault that strikes one in fifty."""
    for bias in (False, True):
        yield Linear(m=(64,), n=96, k=128, bias=bias, calls=REPEATED_CALLS, **mode)
