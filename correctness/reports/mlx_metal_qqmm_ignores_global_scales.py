"""On Metal, the qqmm of MLX 0.31 accepts global scales and applies neither.

This is known from the source, and has not been seen on a GPU. 0.32.0 refuses them.
"""

from gemmwatch import NVFP4, Dtype, Operands, Report, Scale

report = Report(
    name="mlx-metal-qqmm-ignores-global-scales",
    title="qqmm ignores its global scales on Metal",
    cases=[NVFP4(m=(1,), n=16, k=64, dtype=Dtype.FP32, quantized=Operands.XW, global_scale=True)],
    ops=("nvfp4",),
    trigger=lambda case: case.quantized is Operands.XW and case.global_scale,
    outputs=("y",),
    backend="mlx",
    scale=Scale.LAPTOP,
    first_bad="0.31.0",  # the first release with global scales
    first_good="0.32.0",
)
