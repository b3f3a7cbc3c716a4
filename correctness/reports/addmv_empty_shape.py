"""torch.addmv of an empty matrix gives its result the shape of the addend, without broadcasting.

So with a scalar addend the result is a scalar, which dy no longer fits.
"""

from gemmwatch import Report

report = Report(
    name="pytorch-addmv-empty-shape",
    title="addmv of an empty matrix does not broadcast its addend",
    cases=["matmul:m=3,n=vector,k=0,dtype=fp32,beta=1,addend=none,grad=none"],
    ops=("matmul",),
    trigger=lambda case: case.vector and not case.flops and bool(case.addend),
    outputs=("y",),
    crashes=("Mismatch in shape: grad_output[0]",),
    backend="torch",
)
