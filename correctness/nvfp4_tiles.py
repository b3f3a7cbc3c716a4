"""NVFP4 at the sizes that FP4 tensor cores take, which the sweeps of odd sizes seldom meet."""

from collections.abc import Iterator

from gemmwatch import NVFP4, REPEATED_CALLS, Case, Dtype, Operands, Quantize, Scale, pairwise


def cases(scale: Scale) -> list[Case]:
    return [*products(), *quantizers()] if scale is Scale.SERVER else []


def products() -> Iterator[Case]:
    """Each axis on both sides of the 128 by 64 that scales pad to, and past 2^16."""
    for dtype in (Dtype.FP32, Dtype.BF16):
        common = {"dtype": dtype, "quantized": Operands.XW}
        for row in pairwise(
            f"nvfp4 tiles {dtype}",
            m=[(16,), (128,), (144,), (2, 24)],
            n=[16, 128, 272],
            k=[32, 64, 96, 288],
            global_scale=[False, True],
        ):
            yield NVFP4(**row, **common)
        for m, n, k in ((65552, 16, 32), (16, 65552, 32), (16, 16, 65568)):
            yield NVFP4(m=(m,), n=n, k=k, global_scale=True, **common)
        yield NVFP4(m=(32,), n=48, k=96, global_scale=True, calls=REPEATED_CALLS, **common)


def quantizers() -> Iterator[Case]:
    for dtype in Dtype:
        for m, k in (((16,), 16), ((2, 24), 80), ((128,), 128), ((160,), 288), ((65552,), 16)):
            yield Quantize(m=m, k=k, dtype=dtype, global_scale=True)
