"""With sorted_indices, the gradient of MLX's gathered weights takes the indices to have one axis.

It raises while it builds the graph, so on every device. An affine w's scales go the same way.
"""

from gemmwatch import Report

report = Report(
    name="mlx-gather-mm-sorted-2d-gradient",
    title="gather_mm's weight gradient raises for sorted indices of two axes",
    cases=["grouped_mm:m=1+1+1+1,n=8,k=8,dtype=fp32,top_k=2"],
    ops=("grouped_mm", "affine"),
    trigger=lambda case: case.top_k > 1 and not (case.shuffled or case.indexed),
    crashes=("[scatter_add_axis] Indices of dimension 2 does not match",),
    backend="mlx",
    first_bad="0.29.0",  # the oldest release tested
)
