"""On an M1 under macOS 26, MPS's fused kernel leaves out the bias if each batch has one row."""

from gemmwatch import Case, Dtype, Grad, Layout, Linear, Report


def trigger(case: Case) -> bool:
    fused = case.bias and {case.x, case.w, case.b} <= {Layout.CONTIGUOUS, Layout.OFFSET}
    return fused and case.m[-1:] in ((), (1,))


report = Report(
    name="pytorch#188438",
    title="linear drops the bias of single rows on M1 under macOS 26",
    url="https://github.com/pytorch/pytorch/issues/188438",
    cases=[Linear(m=(80, 1), n=192, k=2, dtype=Dtype.FP32, bias=True, grad=Grad.NONE)],
    ops=("linear",),
    trigger=trigger,
    outputs=("y",),
    backend="torch-mps",
    device=r"Apple M1\b|Paravirtual",
    driver=r"macOS 26\b",
    first_bad="2.8.0",  # the first release that calls this kernel
    first_good="2.14.0",
)
