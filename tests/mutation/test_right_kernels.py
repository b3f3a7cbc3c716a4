from importlib.util import find_spec

import pytest

from gemmwatch.oracle.contract import Contract
from gemmwatch.records.record import Kind, Status
from mutation.hunt import backend_of, exposed, failures, installed, judge
from mutation.right_kernels import allowed, kernels

# On a GPU, autograd runs these NumPy kernels in a thread of its own, outside any np.errstate.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SLICE = 24
EXTENTS = ["slice", pytest.param("whole", marks=pytest.mark.slow)]


def require_right(kernel, extent):
    if not find_spec("torchao" if kernel.entry == "nvfp4_quantize" else kernel.package):
        pytest.skip("its library is not installed")
    jobs = exposed(kernel)
    if extent == "slice":
        jobs = jobs[: len(jobs) * 9 // 10][:: max(len(jobs) // SLICE, 1)]  # the dearest come last
    with installed(kernel):
        records = [judge(kernel, job) for job in jobs]
    assert [record for record in records if record.failed] == []
    assert sum(record.status is Status.OK for record in records) > len(records) / 2


@pytest.fixture
def declare(monkeypatch):
    def declare(contract):
        def contracts(backend, case):
            return dict.fromkeys(case.outputs, contract)

        monkeypatch.setattr(type(backend_of("torch")), "contracts", contracts)
        monkeypatch.setattr(backend_of("torch").device, "strict", lambda dtype: None)

    return declare


@pytest.mark.parametrize("extent", EXTENTS)
@pytest.mark.parametrize("kernel", kernels, ids=str)
def test_an_unusual_kernel_passes(kernel, extent):
    require_right(kernel, extent)


@pytest.mark.parametrize("extent", EXTENTS)
@pytest.mark.parametrize("kernel", allowed, ids=str)
def test_a_shortcut_passes_under_a_contract_that_allows_it(kernel, extent, declare):
    declare(allowed[kernel])
    require_right(kernel, extent)


@pytest.mark.parametrize("kernel", allowed, ids=str)
def test_a_shortcut_is_lost_precision_under_one_that_does_not(kernel, declare):
    declare(Contract(flushes=True))
    record = next(failures(kernel, exposed(kernel)))
    assert {fault.kind for fault in record.faults} == {Kind.PRECISION}
