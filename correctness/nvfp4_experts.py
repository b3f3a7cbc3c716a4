"""Grouped NVFP4 with global scales or quantised activations, which no library has on a CPU."""

from gemmwatch import Case, Dtype, GroupedNVFP4, Operands, Scale

MODES = [(Operands.W, True), (Operands.XW, False), (Operands.XW, True)]
SHAPES = [((0, 5, 9), 8, 48), ((70, 0, 1, 34), 64, 512)]


def cases(scale: Scale) -> list[Case]:
    if scale is Scale.CPU:
        return []
    return [
        GroupedNVFP4(m=m, n=n, k=k, dtype=dtype, quantized=quantized, global_scale=global_scale)
        for dtype in Dtype
        for quantized, global_scale in MODES
        for m, n, k in SHAPES
    ]
