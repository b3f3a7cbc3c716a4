"""On the CPU, MLX's qqmm divides by the extents of empty operands."""

from gemmwatch import NVFP4, Dtype, Operands, Report, Scale

report = Report(
    name="mlx-qqmm-empty-sigfpe",
    title="an empty qqmm kills the process on the CPU",
    cases=[NVFP4(m=(1,), n=0, k=32, dtype=Dtype.FP32, quantized=Operands.XW)],
    ops=("nvfp4", "mxfp4", "mxfp8"),
    trigger=lambda case: case.quantized is Operands.XW and case.rows * case.n * case.k == 0,
    crashes=("killed by SIGFPE",),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.30.4",  # the first release with qqmm on the CPU
)
