"""MPS's fused kernel for a product with a bias keeps 16 bits of its innermost batch index.

Batch b overwrites batch b mod 65,536, and its own result is never written. torch gives that kernel
contiguous operands only, from macOS 15.
"""

from gemmwatch import Case, Dtype, Grad, Layout, Linear, Report


def trigger(case: Case) -> bool:
    fused = case.bias and {case.x, case.w, case.b} <= {Layout.CONTIGUOUS, Layout.OFFSET}
    return fused and len(case.m) > 1 and case.m[-2] > 65536


report = Report(
    name="pytorch#189495",
    title="linear with a bias is wrong for a batch above 65,536 under MPS",
    url="https://github.com/pytorch/pytorch/issues/189495",
    cases=[],
    large_cases=[Linear(m=(65537, 2), n=8, k=8, dtype=Dtype.FP32, bias=True, grad=Grad.NONE)],
    ops=("linear",),
    trigger=trigger,
    outputs=("y",),
    backend="torch-mps",
    driver=r"macOS (1[5-9]|[2-9]\d)",
    first_bad="2.8.0",  # the first release that calls this kernel
    first_good="2.14.0",
)
