"""A contract that is wide enough for its GPU still catches a kernel that loses precision."""

from dataclasses import replace
from functools import cache

import pytest

from arithmetic.gpus import B200, GPUS, H100, MI250, MI300
from arithmetic.libraries import Blas, Modelled, te_on, torch_on
from arithmetic.slices import kinds, spread, sweeps
from backends.measuring import measured
from gemmwatch.ops.ids import format_id
from gemmwatch.ops.options import Recipe
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import Kind, Status
from mutation.damage import with_mantissa
from mutation.hunt import cost
from mutation.sites import sites_of
from mutation.wrong.precision import mutants

MOST = 3_000_000  # some triggers need sizes at which one case would take the model minutes
QUICK = ("linear-bf16_sums", "grouped_mm-tf32")

# What an MI250 does by design, so that its contract cannot call it a fault.
BY_DESIGN = {
    "linear-fp16_through_bf16",
    "linear-fp16_operands_flushed",
    "linear-weights_flushed",
    "linear-bias_flushed",
    "linear-flushed,_aligned",
    "grouped_mm-flushed",
}


@cache
def exposed(mutant):
    """The cases on which the mutant's trigger fires, the cheapest first."""
    cases = (case for case in sweeps() if (case.op, case.recipe) == (mutant.op, Recipe.NONE))
    return sorted((case for case in cases if any(map(mutant.fires, sites_of(case)))), key=cost)


def require_lost_precision(record, mutant):
    assert record, "every case that meets the trigger passes"
    found = {(fault.output, fault.kind) for fault in record.faults}
    assert found == {(mutant.outputs, Kind.PRECISION)}, record


def first_failure(backend, cases):
    records = (measured(backend, format_id(case)) for case in cases)
    return next((record for record in records if record.failed), None)


@pytest.mark.parametrize(
    "mutant",
    [
        pytest.param(mutant, id=str(mutant), marks=() if str(mutant) in QUICK else pytest.mark.slow)
        for mutant in mutants
    ],
)
@pytest.mark.parametrize("gpu", GPUS, ids=str)
def test_a_planted_fault_is_lost_precision(gpu, mutant):
    by_design = gpu is MI250 and str(mutant) in BY_DESIGN
    with torch_on(blas := Blas(gpu, most=MOST), mutant) as backend:
        record = first_failure(backend, exposed(mutant)[: 1 if by_design else None])
    if by_design:
        assert record is None
        return
    require_lost_precision(record, mutant)
    with torch_on(blas, replace(mutant, kernel=Modelled.right)) as backend:
        assert measured(backend, record.id).status is Status.OK


# TransformerEngine has no switch to turn rounded partial sums off, and their bound holds these.
AS_SMALL_AS_PARTIALS = {
    "bf16 sums",
    "fp16 sums",
    "half sums at very long m",
    "half sums in gemv",
    "half sums, aligned",
    "two half partials",
    "partials in fp16 range",
    "truncated at long k",
}


@pytest.mark.parametrize(
    "mutant",
    [
        pytest.param(
            mutant,
            id=str(mutant),
            marks=()
            if mutant.name in ("bf16 truncated", "ties away from zero")
            else pytest.mark.slow,
        )
        for mutant in mutants
        if mutant.op == "linear" and mutant.outputs != "db"
        if mutant.name not in AS_SMALL_AS_PARTIALS
    ],
)
@pytest.mark.parametrize("gpu", [B200, MI300], ids=str)
def test_a_planted_fault_is_lost_precision_in_transformer_engine(gpu, mutant, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")  # or else fp32 may lose all that TF32 does
    with te_on(Blas(gpu, most=MOST), mutant) as backend:
        record = first_failure(backend, exposed(mutant))
    require_lost_precision(record, mutant)


def caught(backend, wanted):
    """The kinds of fault in the first of a few small cases to fail."""
    cases = [case for cases in kinds(backend).values() for case in cases if wanted(case)]
    record = first_failure(backend, spread(cases, 8, 500_000))
    return record and {fault.kind for fault in record.faults}


@pytest.mark.parametrize("op", ["linear", pytest.param("grouped_mm", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("library", "gpu", "lossy", "dtype"),
    [
        *((torch_on, gpu, "tf32", Dtype.FP32) for gpu in (H100, B200, MI300)),
        *((torch_on, gpu, "fp16 totals", Dtype.FP16) for gpu in (H100, B200)),
        (te_on, MI300, "tf32", Dtype.FP32),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_a_lossy_instruction_that_nobody_asked_for_is_caught(library, gpu, lossy, dtype, op):
    def wanted(case):
        return (case.op, case.dtype, case.recipe) == (op, dtype, Recipe.NONE)

    with library(Blas(gpu, lossy)) as backend:
        assert caught(backend, wanted) == {Kind.PRECISION}


class TotalInBf16(Blas):
    def blocks(self, format, a, b):
        return super().blocks(format, a, b).bfloat16().float()


class TotalInFp16(Blas):
    def blocks(self, format, a, b):
        return super().blocks(format, a, b).half().float()


class TruncatedResult(Blas):
    def blocks(self, format, a, b):
        return with_mantissa(super().blocks(format, a, b), 7)


class SubnormalScalesFlushed(Blas):
    def blocks(self, format, *operands):
        return super().blocks(format, *((codes, s * (s >= 8)) for codes, s in operands))


@pytest.mark.parametrize("library", [torch_on, te_on])
@pytest.mark.parametrize(
    ("blas", "dtype"),
    [
        (TotalInBf16, Dtype.FP32),
        (TotalInFp16, Dtype.FP32),
        (TruncatedResult, Dtype.BF16),
        (SubnormalScalesFlushed, Dtype.FP32),
    ],
)
def test_a_fault_round_the_fp4_instruction_is_lost_precision(library, blas, dtype):
    with library(blas(B200)) as backend:

        def native(case):
            return case.op == "nvfp4" and case.dtype is dtype and not backend.kernel(case).emulated

        assert caught(backend, native) == {Kind.PRECISION}
