from importlib import import_module
from importlib.util import find_spec
from itertools import starmap

import pytest

from gemmwatch.errors import Unsupported
from gemmwatch.ops.ids import parse_id
from gemmwatch.records.record import Status
from gemmwatch.suite.jobs import Job
from mutation.calls import right
from mutation.calls.entries import exposed, failures, judged, suspected
from mutation.hunt import backend_of, judge

MUTANTS = [
    mutant
    for package in ("torch", "mlx")
    if find_spec(package)
    for mutant in import_module(f"mutation.calls.wrong_{package}").mutants
]
SLICE = 6


def marked(place, mutant):
    """One in six runs by default, unless only the scan catches it, which takes a second."""
    return pytest.param(mutant, marks=[pytest.mark.slow] if mutant.large or place % 6 else [])


@pytest.mark.parametrize("mutant", list(starmap(marked, enumerate(MUTANTS))), ids=str)
def test_the_blind_sweep_catches(mutant):
    record = next(failures(mutant, suspected(mutant) if mutant.large else exposed(mutant)), None)
    assert record, "no case fails"
    assert record.faults, record.reason


@pytest.mark.parametrize("extent", ["slice", pytest.param("whole", marks=pytest.mark.slow)])
@pytest.mark.parametrize("kernel", right.kernels, ids=str)
def test_an_unusual_kernel_passes(kernel, extent):
    jobs = list(exposed(kernel))
    if extent == "slice":
        jobs = jobs[:: max(len(jobs) // SLICE, 1)]
    records = [(job, judged(kernel, job)) for job in jobs]
    assert [r for job, r in records if r.failed and not judge(kernel, job).failed] == []
    assert sum(record.status is Status.OK for _, record in records) > len(jobs) / 2


@pytest.mark.parametrize(
    "rest", ["", ",batch=3,alpha=0.3,beta=-1.7,addend=n", ",beta=0,out=padded"]
)
def test_out_dtype_is_judged_in_fp32(rest):
    job = Job(parse_id(f"matmul:m=9,n=17,k=300,dtype=bf16,out_dtype=fp32{rest}"))
    try:
        backend_of("torch").require(job.subject)
    except Unsupported as reason:
        pytest.skip(str(reason))
    assert judged(right.kernels[0], job).status is Status.OK
    assert judged(right.widened_too_late, job).status is Status.WRONG
