"""From macOS 15, torch 2.8 hands linear's operands to MPS as if they were contiguous."""

from gemmwatch import Dtype, Grad, Layout, Linear, Report

report = Report(
    name="pytorch#162730",
    title="linear is wrong for operands that are not contiguous under MPS",
    url="https://github.com/pytorch/pytorch/issues/162730",
    cases=[Linear(m=(8,), n=24, k=40, dtype=Dtype.FP32, w=Layout.TRANSPOSED, grad=Grad.NONE)],
    ops=("linear",),
    trigger=lambda case: not {case.x, case.w, case.b} <= {Layout.CONTIGUOUS, Layout.OFFSET},
    outputs=("y",),
    backend="torch-mps",
    driver=r"macOS (1[5-9]|[2-9]\d)",
    first_bad="2.8.0",
    first_good="2.9.0",
)
