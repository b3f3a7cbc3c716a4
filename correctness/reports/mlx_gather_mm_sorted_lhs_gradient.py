"""Given sorted lhs_indices alone, the gradient of gather_mm's right operand ignores them.

It is computed by a segmented product that pairs the left matrices with the results in order. If
there are as many indices as left matrices, the left gradient ignores them too. The graph is built
so on every device.
"""

from gemmwatch import Entry, Report

report = Report(
    name="mlx-gather-mm-sorted-lhs-gradient",
    title="gather_mm with sorted lhs_indices gives a wrong gradient for its right operand",
    cases=["grouped_mm:m=2+1,n=8,k=8,dtype=fp32,entry=transposed"],
    ops=("grouped_mm",),
    trigger=lambda case: case.entry is Entry.TRANSPOSED,
    outputs=("dx", "dw"),
    affects=lambda case, output: output == "dx" or case.rows == len(case.m),
    backend="mlx",
    first_bad="0.29.0",  # the oldest release tested
)
