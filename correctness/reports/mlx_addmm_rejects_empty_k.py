"""MLX's addmm flattens x to (-1, k), which has no solution for k = 0; matmul takes the same x.

It raises while it builds the graph, so on every device.
"""

from gemmwatch import Dtype, Linear, Report

report = Report(
    name="mlx-addmm-rejects-empty-k",
    title="addmm raises for k = 0 when x has a rank above 2",
    cases=[Linear(m=(2, 3), n=4, k=0, dtype=Dtype.FP32, bias=True)],
    ops=("linear", "matmul"),
    trigger=lambda case: case.k == 0 and case.adds and len(case.shape("x")) > 2,
    crashes=("[reshape] Cannot infer the shape of an empty array",),
    backend="mlx",
    first_bad="0.26.5",  # the oldest release tested
)
