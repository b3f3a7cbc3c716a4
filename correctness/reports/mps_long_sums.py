"""On an M1 or M2, MPS does not clip the last tile of a long sum, and adds what lies beyond it.

It takes 32,767 terms (pytorch#195163), and a result of at least 16 rows and 16 columns.
"""

from itertools import permutations

from gemmwatch import Case, Dtype, Linear, Report

OUTPUTS = ("y", "dx", "dw")


def affects(case: Case, output: str) -> bool:
    rows = max(case.groups)
    sides = {"y": (rows, case.n), "dx": (rows, case.k), "dw": (case.n, case.k)}[output]
    return case.terms(output) >= 32767 and min(sides) >= 16


report = Report(
    name="pytorch#177116",
    title="a sum of 32,767 terms or more reads past its operands on M1 and M2",
    url="https://github.com/pytorch/pytorch/issues/177116",
    cases=[],
    large_cases=[
        Linear(m=(m,), n=n, k=k, dtype=Dtype.FP32)
        for m, n, k in sorted(set(permutations((16, 16, 32776))))
    ],
    ops=("linear", "grouped_mm", "nvfp4"),
    trigger=lambda case: any(affects(case, output) for output in OUTPUTS),
    outputs=OUTPUTS,
    affects=affects,
    backend="torch-mps",
    device=r"Apple M[12]\b|Paravirtual",  # GitHub's virtual machines run on these
    first_good="2.14.0",
)
