"""On the CPU, MLX's qqmm accepts global_scale_x and global_scale_w, and applies neither."""

from gemmwatch import NVFP4, Dtype, Operands, Report, Scale

report = Report(
    name="mlx-qqmm-ignores-global-scales",
    title="qqmm ignores its global scales on the CPU",
    cases=[NVFP4(m=(1,), n=16, k=64, dtype=Dtype.FP32, quantized=Operands.XW, global_scale=True)],
    ops=("nvfp4",),
    trigger=lambda case: case.quantized is Operands.XW and case.global_scale,
    outputs=("y",),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.31.0",  # the first release with global scales
    first_good="0.32.5",
)
