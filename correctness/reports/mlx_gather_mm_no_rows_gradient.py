"""Unless its indices are sorted, a gathering product scatters dx, and scatter refuses no rows.

It raises while it builds the graph, so on every device.
"""

from gemmwatch import Report

report = Report(
    name="mlx-gather-mm-no-rows-gradient",
    title="the input gradient of gather_mm and gather_qmm raises if there are no rows",
    cases=["grouped_mm:m=0+0,n=8,k=8,dtype=fp32,grad=x,indexed=1"],
    ops=("grouped_mm", "nvfp4", "affine", "mxfp4", "mxfp8"),
    trigger=lambda case: case.rows == 0 and (case.shuffled or case.gathers),
    crashes=("[scatter] Updates with shape (0,",),
    backend="mlx",
    first_bad="0.29.0",  # the oldest release tested
)
