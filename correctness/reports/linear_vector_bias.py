"""F.linear sends a 1-D weight with a bias to addmm, which takes only a matrix.

That is decided before any device's kernel is chosen. On 2.13 only a 2-D x goes that way, and on 2.9
one of any rank can. MPS has a linear of its own.
"""

from gemmwatch import Report

report = Report(
    name="pytorch-linear-vector-bias",
    title="F.linear raises for a 1-D weight with a bias",
    url="https://github.com/pytorch/pytorch/pull/188931",
    cases=["linear:m=8,n=vector,k=4,dtype=fp32,bias=1"],
    ops=("linear",),
    trigger=lambda case: case.vector and case.bias,
    crashes=("mat2 must be a matrix, got 1-D tensor",),
    backend="torch",
    device="^(?!Apple)",
)
