"""On an M5, linear without bias varies between identical calls when x has a rank above 2.

The forward pass had the same fault (pytorch#180776), and was fixed first.
"""

from gemmwatch import Dtype, Layout, Linear, Report

HALF = (Dtype.BF16, Dtype.FP16)

report = Report(
    name="pytorch#181936",
    title="half-precision linear without bias is wrong for x of rank above 2 on M5",
    url="https://github.com/pytorch/pytorch/issues/181936",
    cases=[Linear(m=(2, 13), n=1024, k=1024, dtype=dtype) for dtype in HALF],
    large_cases=[
        Linear(m=m, n=size, k=size, dtype=dtype, w=w, calls=20)
        for m, size in (((2, 13), 1024), ((6, 6), 634), ((1, 3, 28), 315))
        for dtype in HALF
        for w in (Layout.CONTIGUOUS, Layout.TRANSPOSED)
    ],
    workarounds=("flatten_input",),
    ops=("linear",),
    trigger=lambda case: len(case.m) > 1 and case.dtype in HALF and not case.bias,
    outputs=("y", "dx"),
    backend="torch-mps",
    device=r"\b(M5|A19)\b",  # the chips of Apple's GPU family 10
    first_good="2.14.0",
)
