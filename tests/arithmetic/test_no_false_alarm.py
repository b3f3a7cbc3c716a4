"""Each GPU's own arithmetic passes the sweeps, under the contract that its backend declares."""

import pytest
import torch

from arithmetic.gpus import B200, GPUS, H100, MI300, multiply
from arithmetic.libraries import Blas, SwitchedBlas, te_on, torch_on
from arithmetic.slices import kinds, spread
from backends.measuring import measured
from gemmwatch.backends.te_limits import format_of
from gemmwatch.ops.ids import format_id
from gemmwatch.oracle.formats import BLOCK_FORMATS, Dtype
from gemmwatch.records.record import Status

# How many cases of each kind, and the most that one may cost. Long sums are few and dear.
QUICK, WIDE = [(1, 250_000)], [(12, 2_000_000), (2, 10_000_000)]


def slices(wide, quick):
    rows = [pytest.param(gpu, QUICK, id=f"{gpu}-quick") for gpu in quick]
    rows += [pytest.param(gpu, WIDE, id=f"{gpu}-wide", marks=pytest.mark.slow) for gpu in wide]
    return pytest.mark.parametrize(("gpu", "extent"), rows)


def require_quiet(backend, blas, extent, dtypes=tuple(Dtype), formats=("", "nvfp4")):
    """Returns the cases that ran."""
    chosen = {
        case: None
        for cases in kinds(backend).values()
        for count, most in extent
        for case in spread(cases, count, most)
        if case.dtype in dtypes and format_of(case) in formats
    }
    records = [measured(backend, format_id(case)) for case in chosen]
    assert [record for record in records if record.status is not Status.OK] == []
    assert blas.modelled > len(records)
    print(f"{len(records)} cases, {blas.modelled} products on the model")
    return list(chosen)


@slices(GPUS, quick=GPUS)
def test_torch_is_right(gpu, extent):
    with torch_on(blas := Blas(gpu)) as backend:
        ran = require_quiet(backend, blas, extent)
        native = {case.op for case in ran if not backend.kernel(case).emulated}
    assert native >= {"linear", "matmul", "grouped_mm", *gpu.instructions.keys() & {"nvfp4"}}


@slices(GPUS, quick=[B200, MI300])
def test_transformer_engine_is_right(gpu, extent):
    """On NVIDIA's GPUs it multiplies fp32 as TF32."""
    with te_on(blas := Blas(gpu, "" if gpu.properties.gcnArchName else "tf32")) as backend:
        ran = require_quiet(backend, blas, extent)
    assert gpu not in (B200, MI300) or len({case.recipe for case in ran}) >= 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "gpu"), [(torch_on, H100), (torch_on, B200), (torch_on, MI300), (te_on, H100)]
)
def test_one_fp8_or_mx_case_of_each_kind_is_right(library, gpu):
    with library(blas := Blas(gpu)) as backend:
        require_quiet(backend, blas, QUICK, formats=("fp8", "mxfp8", "mxfp4"))


@slices([H100, B200, MI300], quick=[B200, MI300])
def test_tf32_is_right_if_the_user_asks_for_it(gpu, extent, monkeypatch):
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    with torch_on(blas := Blas(gpu, "tf32")) as backend:
        require_quiet(backend, blas, extent, [Dtype.FP32])


@slices([H100, B200], quick=[])
def test_fp16_totals_are_right_if_the_user_asks_for_them(gpu, extent, request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(lambda: setattr(matmul, "allow_fp16_accumulation", False))
    matmul.allow_fp16_accumulation = True
    with torch_on(blas := SwitchedBlas(gpu)) as backend:
        require_quiet(backend, blas, extent, [Dtype.FP16])


@pytest.mark.slow
@pytest.mark.parametrize(("gpu", "k"), [(H100, 65536), (MI300, 8192)], ids=str)
def test_a_long_sum_is_right(gpu, k):
    """Errors of one sign add up along it. The B200 has the H100's arithmetic for half types."""
    with torch_on(Blas(gpu)) as backend:
        record = measured(backend, f"linear:m=8,n=8,k={k},dtype=fp16,grad=none")
    assert record.status is Status.OK, record


@pytest.mark.parametrize("gpu", GPUS, ids=str)
def test_signs_sum_exactly(gpu):
    """So the other tests may keep exact probes from the model. All ones make the largest total."""
    signs = torch.randint(-1, 2, (4, 512), generator=torch.Generator().manual_seed(0)).float()
    signs[0] = 1
    for name, instruction in gpu.instructions.items():
        if name not in BLOCK_FORMATS and name[0] != "mxfp8":
            operand = signs.to(instruction.a_type)
            assert torch.equal(multiply(instruction, operand, operand), signs @ signs.t()), name
