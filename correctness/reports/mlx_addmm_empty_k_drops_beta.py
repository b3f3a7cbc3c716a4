"""With k = 0, MLX's addmm copied its addend to the result, whatever beta was."""

from gemmwatch import Report, Scale

report = Report(
    name="mlx-addmm-empty-k-drops-beta",
    title="addmm ignores beta if k is 0",
    url="https://github.com/ml-explore/mlx/pull/2715",
    cases=["matmul:m=2,n=3,k=0,dtype=fp32,beta=2"],
    ops=("matmul",),
    trigger=lambda case: case.k == 0 and case.addend_scale not in (0, 1),
    outputs=("y",),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.0",  # the oldest release tested
    first_good="0.29.4",
)
