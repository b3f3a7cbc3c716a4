"""Empty experts get a non-zero weight gradient on B200, with torch 2.9.1 and CUDA 12.9."""

from gemmwatch import Dtype, GroupedMM, Report

report = Report(
    name="pytorch#172439",
    title="empty groups get a non-zero weight gradient on B200",
    url="https://github.com/pytorch/pytorch/issues/172439",
    cases=[GroupedMM(m=(10, 0, 161, 28, 0, 5), n=48, k=128, dtype=Dtype.BF16)],
    large_cases=[GroupedMM(m=(162, 0, 2577, 446, 0, 83), n=768, k=2048, dtype=Dtype.BF16)],
    workarounds=("zero_empty_expert_gradients",),
    ops=("grouped_mm",),
    trigger=lambda case: 0 in case.m,
    outputs=("dw",),
    backend="torch-cuda",
    device="B200",
)
