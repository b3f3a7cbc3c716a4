"""On a real GPU. GEMMWATCH_TEST_BACKEND=torch-cuda runs tests/mutation there too."""

import pytest
import torch

from backends.measuring import measured
from gemmwatch.backends.opening import open_backend
from gemmwatch.records.record import Status

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA or ROCm GPU")


def judged(id, timed=False):
    return measured(open_backend("torch-cuda"), id, timed)


def test_the_default_check_raises_no_alarm(gemmwatch):
    finished = gemmwatch("check", "--backend", "torch-cuda", "--fail-on", "new")
    assert finished.code == 0, finished.out


@pytest.mark.filterwarnings("ignore")
def test_a_timing_has_a_cold_cache_and_names_its_kernels():
    timing = judged("linear:m=256,n=1024,k=1024,dtype=bf16,grad=none", timed=True).timing
    assert timing.cache == "cold L2"
    assert timing.kernels


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("flag", "dtype"), [("allow_tf32", "fp32"), ("allow_fp16_accumulation", "fp16")]
)
def test_the_hardwares_own_lossy_modes_are_caught_if_they_become_the_default(request, flag, dtype):
    case = f"linear:m=256,n=256,k=1024,dtype={dtype}"
    backend = open_backend("torch-cuda")
    assert measured(backend, case).status is Status.OK
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, flag, False))
    setattr(torch.backends.cuda.matmul, flag, True)
    assert {fault.kind for fault in measured(backend, case).faults} == {"precision"}


@pytest.mark.filterwarnings("ignore")
def test_tf32_passes_when_the_user_asks_for_it(gemmwatch):
    case = "linear:m=256,n=256,k=1024,dtype=fp32"
    finished, found = gemmwatch.json("check", case, TORCH_ALLOW_TF32_CUBLAS_OVERRIDE="1")
    assert finished.code == 0
    assert found["cases"][0]["errors"]["y"] > 1000


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("size", [8, 300, 1024, 4096])
def test_an_unwritten_result_is_nan_in_every_pool_of_the_allocator(monkeypatch, size):
    def unwritten(x, w, b):
        return torch.empty(len(x), len(w), dtype=x.dtype, device=x.device)

    monkeypatch.setattr(torch.nn.functional, "linear", unwritten)
    [fault] = judged(f"linear:m={size},n={size},k=8,dtype=bf16,grad=none").faults
    assert fault.wrong_elements == size * size
    assert fault.got_nan
