"""With k = 0, MLX's addmm multiplies its addend by beta, although it skips it otherwise at 0."""

from gemmwatch import Report, Scale

report = Report(
    name="mlx-addmm-empty-k-keeps-nan",
    title="addmm with beta = 0 keeps the addend's NaN if k is 0",
    cases=["matmul:m=2,n=3,k=0,dtype=fp32,beta=0"],
    ops=("matmul",),
    trigger=lambda case: case.k == 0 and case.beta == 0,
    outputs=("y",),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.0",  # the oldest release tested
)
