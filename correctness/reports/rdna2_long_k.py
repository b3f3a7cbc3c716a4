"""On AMD RDNA2 in an Intel Mac, linear is off by 30 to 90 from K = 256, while mm is right.

Seen with torch 2.2.2 and 2.7.1.
"""

from gemmwatch import Dtype, Linear, Report

report = Report(
    name="pytorch-mps-rdna2",
    title="linear is wrong for K >= 256 on AMD RDNA2 under MPS",
    cases=[Linear(m=(1,), n=1280, k=320, dtype=dtype) for dtype in (Dtype.FP32, Dtype.FP16)],
    workarounds=("linear_through_mm",),
    ops=("linear",),
    trigger=lambda case: case.k >= 256 and case.dtype is not Dtype.BF16,
    outputs=("y",),
    backend="torch-mps",
    device="AMD|Radeon|Intel",  # before 2.9 torch does not name the GPU, so the CPU stands for it
)
