"""On Metal, MLX's addmm multiplies its addend by beta even if that is 0, so a NaN in it survives.

This is known from the source of August 2026 (TransformAxpby, and the gemv kernels), and has not
been seen on a GPU. On the CPU, addmm skips the addend.
"""

from gemmwatch import Report, Scale

report = Report(
    name="mlx-metal-addmm-keeps-nan",
    title="addmm with beta = 0 keeps the addend's NaN on Metal",
    cases=["matmul:m=8,n=32,k=64,dtype=fp32,alpha=2,beta=0"],
    ops=("matmul",),
    trigger=lambda case: case.beta == 0,
    outputs=("y",),
    backend="mlx",
    scale=Scale.LAPTOP,
)
