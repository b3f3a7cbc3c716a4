"""MLX's CPU kernels take NVFP4 weights for MXFP4: blocks of 32, with E8M0 scales."""

from gemmwatch import NVFP4, Dtype, Operands, Report, Scale

report = Report(
    name="mlx-nvfp4-decoded-as-mxfp4",
    title="NVFP4 weights are decoded as MXFP4 on the CPU",
    cases=[NVFP4(m=(4,), n=32, k=64, dtype=Dtype.FP32, quantized=Operands.W)],
    ops=("nvfp4",),
    trigger=lambda case: case.quantized is Operands.W and case.rows * case.n * case.k > 0,
    outputs=("y", "dx"),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.4",  # the first release with NVFP4
    first_good="0.30.3",
)
