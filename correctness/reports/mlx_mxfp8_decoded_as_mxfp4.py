"""MLX's CPU kernels take each MXFP8 code for two of MXFP4."""

from gemmwatch import Operands, Report, Scale

report = Report(
    name="mlx-mxfp8-decoded-as-mxfp4",
    title="MXFP8 weights are decoded as MXFP4 on the CPU",
    cases=["mxfp8:m=4,n=32,k=64,dtype=fp32,quantized=w"],
    ops=("mxfp8",),
    trigger=lambda case: case.quantized is Operands.W and case.rows * case.n * case.k > 0,
    outputs=("y", "dx"),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.4",  # the first release with MXFP8
    first_good="0.30.3",
)
