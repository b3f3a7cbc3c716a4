"""NVFP4 at the sizes that FP4 tensor cores take, which the sweeps of odd sizes seldom meet."""

from collections.abc import Iterator

from gemmwatch import (
    LADDER,
    NVFP4,
    PAST_POWERS,
    REPEATED_CALLS,
    Case,
    Dtype,
    GroupedNVFP4,
    Operands,
    Quantize,
    Scale,
    pairwise,
)

BOTH = {"quantized": Operands.XW}
SCALED = BOTH | {"global_scale": True}


def cases(scale: Scale) -> list[Case]:
    if scale is not Scale.SERVER:
        return []
    dense = (case for dtype in Dtype for group in (products, decode) for case in group(dtype))
    return [*dense, *ladder(), *experts(), *quantizers()]


def products(dtype: Dtype) -> Iterator[Case]:
    """Each axis on both sides of the 128 by 64 that scales pad to, and past 2^16."""
    for row in pairwise(
        f"nvfp4 tiles {dtype}",
        m=[(16,), (128,), (144,), (2, 24)],
        n=[16, 128, 272],
        k=[32, 64, 96, 288],
        global_scale=[False, True],
    ):
        yield NVFP4(**row, dtype=dtype, **BOTH)
    for m, n, k in ((65552, 16, 32), (16, 65552, 32), (16, 16, 65568)):
        yield NVFP4(m=(m,), n=n, k=k, dtype=dtype, **SCALED)
    yield NVFP4(m=(32,), n=48, k=96, dtype=dtype, calls=REPEATED_CALLS, **SCALED)


def decode(dtype: Dtype) -> Iterator[Case]:
    """Rows that fill no whole tile. With so few, a long sum may be split among thread blocks."""
    for row in pairwise(
        f"nvfp4 decode {dtype}",
        m=[(1,), (2,), (3,), (8,), (17,), (33,), (65,), (127,)],
        sides=[(48, 160), (256, 512), (1040, 64), (32, 4128)],
        global_scale=[False, True],
    ):
        n, k = row.pop("sides")
        yield NVFP4(n=n, k=k, dtype=dtype, **row, **BOTH)


def ladder() -> Iterator[Case]:
    """cuBLASLt chooses its kernel by windows of sizes."""
    common = {"dtype": Dtype.BF16, **SCALED}
    for size in LADDER:
        yield NVFP4(m=(size,), n=64, k=64, **common)
        yield NVFP4(m=(32,), n=size, k=64, **common)
        yield NVFP4(m=(32,), n=64, k=size, **common)


def experts() -> Iterator[Case]:
    """The grouped kernel gives only bf16. It pads each group's scales to 128 rows by itself."""
    for row in pairwise(
        "nvfp4 tiles of experts",
        m=[
            (128,),
            (1, 2, 1, 0),
            (0, 0, 37),
            (128, 256, 128),
            (127, 129, 1),
            (32, 0, 160, 96),
            (257, 0, 0, 3, 130),
            (5,) * 33,
        ],
        n=[16, 48, 128, 144, 272],
        k=[32, 64, 96, 256, 288],
        global_scale=[False, True],
    ):
        yield GroupedNVFP4(dtype=Dtype.BF16, **row, **BOTH)
    common = {"dtype": Dtype.BF16, **SCALED}
    for size in PAST_POWERS:
        yield GroupedNVFP4(m=(3, size, 0, 5), n=16, k=32, **common)
        yield GroupedNVFP4(m=(3, 0, 5), n=size // 16 * 16 + 16, k=32, **common)
        yield GroupedNVFP4(m=(3, 0, 5), n=16, k=size // 32 * 32 + 32, **common)
    for groups in PAST_POWERS[:3]:
        yield GroupedNVFP4(m=tuple(group % 3 for group in range(groups)), n=16, k=32, **common)
    for m in ((32, 64), (5, 0, 130)):
        yield GroupedNVFP4(m=m, n=48, k=96, calls=REPEATED_CALLS, **common)


def quantizers() -> Iterator[Case]:
    for dtype in Dtype:
        for m, k in (((16,), 16), ((2, 24), 80), ((128,), 128), ((160,), 288), ((65552,), 16)):
            yield Quantize(m=m, k=k, dtype=dtype, global_scale=True)
