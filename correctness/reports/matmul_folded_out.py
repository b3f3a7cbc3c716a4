"""torch.matmul folds a batch of x into rows if w has none, and then mishandles a strided `out`.

It computes into a reshaped copy, and copies that back without restoring its shape. That happens
before any device's kernel is chosen.
"""

from gemmwatch import Layout, Report

report = Report(
    name="pytorch-matmul-folded-out",
    title="matmul raises if out is not contiguous and w has no batch",
    cases=["matmul:m=3,n=5,k=4,dtype=fp32,batch=2,out=transposed,w_batch=none"],
    ops=("matmul",),
    trigger=lambda case: (
        case.out not in (None, Layout.CONTIGUOUS)
        and len(case.shape("x")) > 2
        and not case.batch_of("w")
    ),
    crashes=("must match the size of tensor b", "doesn't match the broadcast shape"),
    backend="torch",
)
