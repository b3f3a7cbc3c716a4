"""torch.addmv of a matrix with no rows gives the shape of its addend, and not an empty vector.

So with a scalar addend the result is that scalar, and an empty dy no longer fits it.
"""

from gemmwatch import Report

report = Report(
    name="pytorch-addmv-empty-shape",
    title="addmv of no rows returns its broadcast addend",
    cases=["matmul:m=0,n=vector,k=3,dtype=fp32,beta=1,addend=none,grad=none"],
    ops=("matmul",),
    trigger=lambda case: case.vector and case.m == (0,) and bool(case.addend),
    outputs=("y",),
    crashes=("Mismatch in shape: grad_output[0]",),
    backend="torch",
)
