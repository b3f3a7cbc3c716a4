import pytest

from backends.te_double import H100
from gemmwatch.records.record import Status
from mutation.eight_bit.hunt import backend_of, first_failure, records
from mutation.eight_bit.right import kernels
from mutation.eight_bit.wrong import faults

QUICK = ("one scale for all rows", "unscaled sums in bf16", "pairs saturate", "totals in half")


@pytest.mark.parametrize(
    "fault",
    [each if each.name in QUICK else pytest.param(each, marks=pytest.mark.slow) for each in faults],
    ids=str,
)
def test_the_blind_sweep_catches(fault):
    record = first_failure(fault)
    assert record, "every case passes"
    assert record.status is Status.WRONG, record.reason


@pytest.mark.slow
@pytest.mark.parametrize("kernel", kernels, ids=str)
def test_an_unusual_kernel_passes(kernel):
    found = []
    for gpu in (None, H100):
        with backend_of(gpu) as backend:
            found += records(kernel, backend)
    assert found
    assert [record for record in found if record.status is not Status.OK] == []
