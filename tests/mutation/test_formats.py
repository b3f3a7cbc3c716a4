"""The sweeps of the formats, against planted faults and against unusual kernels that are right."""

from functools import cache
from itertools import islice

import numpy as np
import pytest

from command import ROOT
from gemmwatch.errors import Unsupported
from gemmwatch.ops.ids import format_id, parse_id
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import Role, Scale, Status
from gemmwatch.suite.loading import Suite
from gemmwatch.worker.measuring import measure, scan_case
from mutation import hunt
from mutation.formats import right, wrong
from mutation.formats.model import backend_with

TRIES = 60
SMALL = 1 << 15  # elements, up to which a right kernel is tried on every case of a sweep

# No library has FP8 scales by block on a CPU, and a CPU has no time to quantise 2^16 rows.
ONLY_ON_GPUS = {
    *(f"{format}_quantize-rows_at_2^16" for format in ("affine", "mxfp4", "mxfp8")),
    "fp8-scales_cut_to_powers_of_two",
    "fp8-a_tile_spans_two_blocks",
    "fp8-block_scales_transposed",
    "fp8-ragged_last_block_of_n",
}

# No library has these, but a user's kernel may.
UNSWEPT = [
    f"{id},dtype={dtype}"
    for dtype in Dtype
    for id in (
        "fp8:m=3,n=130,k=200,quantized=w,scales=block,grad=all",
        "fp8:m=2+0+3,n=9,k=33,quantized=w,scales=row,w_type=e5m2fnuz",
        "int8:m=2+0+3,n=9,k=33,quantized=xw,scales=tensor",
        "affine:m=3,n=9,k=96,quantized=w,bits=7,group=32,grad=all",
    )
]


def runs_on_a_cpu(case):
    for package in ("mlx", "torch"):
        try:
            hunt.backend_of(package).require(case)
        except Unsupported:
            continue
        return True
    return False


@cache
def sweep(op, scale=Scale.CPU):
    """The cases of a default check, the cheapest first."""
    jobs = Suite(ROOT, (op,)).default(scale)
    jobs = [job for job in jobs if job.role in (Role.SWEEP, Role.SCAN)]
    return sorted(jobs, key=lambda job: hunt.cost(job.subject))


def judged(variant, id, role=Role.SWEEP):
    backend = backend_with(variant)
    with np.errstate(all="ignore"):
        if role is Role.SCAN:
            record, scanned = scan_case(backend, parse_id(id), lambda: None)
            if not (scanned and scanned.wrong):
                return record
        return measure(backend, id, 0, lambda: None)[0]


def assert_caught(variant):
    on_gpus = str(variant) in ONLY_ON_GPUS
    jobs = sweep(variant.op, Scale.SERVER if on_gpus else Scale.CPU)
    jobs = [job for job in jobs if variant.fires(job.subject)]
    jobs = [job for job in jobs if on_gpus or runs_on_a_cpu(job.subject)]
    assert jobs, "no case of the sweep meets the trigger"
    # The costliest too, since some faults need a long sum or many calls.
    checked = [job for job in jobs[TRIES:] if job.role is Role.SWEEP]
    records = (judged(variant, job.id, job.role) for job in jobs[:TRIES] + checked[::-1])
    record = next((record for record in records if record.failed), None)
    assert record, f"the {len(jobs)} cases that meet the trigger pass"
    assert record.status is Status.WRONG, record.reason


def assert_passes(variant, cases):
    for case in cases:
        record = judged(variant, format_id(case))
        assert record.status is Status.OK, (record.id, record.reason, record.faults)


def small_cases(variant):
    cases = [job.subject for job in sweep(variant.op) if job.role is Role.SWEEP]
    cases += [case for case in map(parse_id, UNSWEPT) if case.op == variant.op]
    return [c for c in cases if variant.fires(c) and c.elements < SMALL and not c.calls]


@pytest.mark.parametrize(
    "variant",
    [
        pytest.param(
            variant, marks=[pytest.mark.slow] if at % 4 or str(variant) in ONLY_ON_GPUS else []
        )
        for at, variant in enumerate(wrong.variants)
    ],
    ids=str,
)
def test_the_default_check_finds_a_planted_fault(variant):
    assert_caught(variant)


@pytest.mark.parametrize("variant", right.variants, ids=str)
def test_a_right_kernel_passes_the_cheapest_cases(variant):
    cases = small_cases(variant)
    assert cases
    assert_passes(variant, islice(cases, 4))


@pytest.mark.slow
@pytest.mark.parametrize("variant", right.variants, ids=str)
def test_a_right_kernel_passes_every_small_case(variant):
    assert_passes(variant, small_cases(variant))
