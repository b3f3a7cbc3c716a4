"""Under MPS, linear builds an array with an axis of length 0, which Apple's library rejects.

From macOS 15 the forward pass aborts the process. Before that, and in the backward pass, it raises.
"""

from gemmwatch import Dtype, Linear, Report

report = Report(
    name="pytorch#190050",
    title="linear aborts or raises for k = 0 under MPS",
    url="https://github.com/pytorch/pytorch/issues/190050",
    cases=[Linear(m=(3,), n=5, k=0, dtype=Dtype.FP32, bias=True)],
    ops=("linear", "nvfp4"),  # which is decoded, and given to linear
    trigger=lambda case: case.k == 0 and case.rows * case.n > 0 and not case.grouped,
    crashes=("SIGABRT", "Placeholder tensor is empty", "cannot reshape tensor of 0 elements"),
    backend="torch-mps",
    first_good="2.14.0",
)
