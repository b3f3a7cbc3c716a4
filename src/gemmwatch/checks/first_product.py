"""Try the device once, so that one which can run nothing is not blamed case by case."""

from gemmwatch.backends.backend import Backend
from gemmwatch.checks.evidence import fault
from gemmwatch.ops.cases import Linear
from gemmwatch.ops.ids import format_id
from gemmwatch.ops.options import Grad
from gemmwatch.ops.probe import ProbeKind
from gemmwatch.oracle.formats import Dtype
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import CallPattern, Kind, Record, Status

_CASE = Linear(m=(4,), n=8, k=16, dtype=Dtype.FP32, grad=Grad.NONE)


def first_product(backend: Backend) -> Record:
    """Upload, multiply and download. Whatever the device raises is passed on.

    It uses the tensors' own `@`, so that a build whose `linear` raises still gets its finding.
    """
    rng = Rng("first product")
    x, w = rng.signs(_CASE.shape("x")), rng.signs(_CASE.shape("w"))
    got = backend.device.download(backend.device.upload(x) @ backend.device.upload(w).T)
    # A product in NumPy would trust a BLAS that the library may share.
    if got.tolist() == (x[:, None] * w).sum(axis=2).tolist():
        return Record(format_id(_CASE), Status.OK, calls=1)
    detail = "x @ w.T, the first product of the process, is wrong"
    wrong = fault("y", Kind.STRUCTURE, ProbeKind.EXACT, CallPattern.FRESH, detail)
    return Record(format_id(_CASE), Status.WRONG, faults=(wrong,), calls=1, alone=True)
