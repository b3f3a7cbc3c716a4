"""A known loss of precision excuses errors of its own size, and no larger ones."""

from dataclasses import replace
from unittest.mock import patch

import mlx.core as mx
import numpy as np
import pytest

import samples
from command import ROOT
from gemmwatch.history.finding_keys import FindingIndex
from gemmwatch.journal.decoding import read_record
from gemmwatch.journal.storage import Journal
from gemmwatch.records.record import Kind, to_json
from gemmwatch.records.severity import Severity, severity
from gemmwatch.suite.findings import fold
from gemmwatch.suite.loading import Suite
from gemmwatch.worker.measuring import measure
from history.histories import add
from history.telling import only_series
from mutation.hunt import backend_of

REPORTS = Suite(ROOT).reports
AFFECTED = replace(samples.PLATFORM, version="0.32.2")
ROCM = replace(samples.PLATFORM, backend="te", device="AMD Instinct MI300X")
NVFP4 = "nvfp4:m=4,n=32,k=256,dtype=bf16,quantized=w,grad=none"
TINY = "nvfp4:m=1,n=1,k=32,dtype=bf16,quantized=w,grad=none"


def named(id, entry, kernel):
    """The reports that account for a case, and those that it is like, with `kernel` planted."""
    with patch.object(mx, entry, kernel), np.errstate(all="ignore"):
        record = measure(backend_of("mlx"), id, 0, lambda: None)[0]
    assert severity(record) is Severity.IMPRECISE, record
    stored = read_record(to_json(record))
    [here] = fold([stored], REPORTS, AFFECTED)
    [later] = fold([stored], REPORTS, replace(AFFECTED, version="0.33.0"))
    assert later.alike == here.known
    return [report.name for report in here.known]


def sums_in_half(x, w, scales, **options):
    """As MLX 0.32.4 does: each block, and then the running total, in the format of x."""
    terms = x[:, None] * mx.dequantize(w, scales, mode="nvfp4", dtype=x.dtype)
    total = 0
    for start in range(0, x.shape[-1], 16):
        total += sum(terms[..., index] for index in range(start, start + 16))
    return total


def is_exact_probe(x):
    return bool(mx.all(4 * x == mx.round(4 * x)))


@pytest.mark.parametrize("id", [NVFP4, TINY, NVFP4.replace("bf16", "fp16")])
def test_sums_in_half_precision_are_known(id):
    assert named(id, "quantized_matmul", sums_in_half) == ["mlx-nvfp4-sums-in-half"]


@pytest.mark.parametrize(
    ("id", "strikes"),
    [
        pytest.param(NVFP4, lambda x, w: True, id="on every real input"),
        pytest.param(TINY, lambda x, w: True, id="on one element"),
        pytest.param(NVFP4, lambda x, w: mx.all(x > 0), id="only on positive inputs"),
        pytest.param(NVFP4, lambda x, w: mx.mean(w & 7 == 0) > 0.6, id="only on sparse weights"),
        pytest.param(
            NVFP4,
            lambda x, w: mx.max(x) > 1e6 and mx.all(mx.isfinite(x)),
            id="only on large inputs",
        ),
    ],
)
def test_an_error_of_a_half_beside_them_is_new(id, strikes):
    def kernel(x, w, scales, **options):
        y = sums_in_half(x, w, scales)
        return 1.5 * y if not is_exact_probe(x) and strikes(x, w) else y

    assert named(id, "quantized_matmul", kernel) == []


def test_a_swallowed_nan_beside_them_is_new():
    def kernel(x, *arguments, **options):
        return sums_in_half(mx.where(mx.isnan(x), 0, x), *arguments, **options)

    assert named(NVFP4, "quantized_matmul", kernel) == []


@pytest.mark.parametrize(("shrink", "known"), [(1 - 2**-20, True), (0.9, False)])
def test_ties_toward_zero_do_not_excuse_other_roundings(shrink, known):
    real = mx.quantize

    def kernel(x, **options):
        """Values that round up to 1, 2 or 4, and lie near enough to the midpoint, go down."""
        blocks = mx.abs(x.reshape(-1, 16))
        step = mx.dequantize(*real(x, **options), **options, dtype=x.dtype).reshape(-1, 16)
        ratio = blocks / mx.max(mx.abs(step), axis=1, keepdims=True) * 6
        near = sum((ratio >= tie) & (ratio * shrink < tie) for tie in (0.75, 1.75, 3.5)) > 0
        return real(mx.where(near.reshape(x.shape), x * 0.85, x), **options)

    found = named("nvfp4_quantize:m=16,k=64,dtype=fp32", "quantize", kernel)
    assert found == (["mlx-quantize-ties-toward-zero"] if known else [])


@pytest.mark.parametrize(
    ("id", "output", "platform", "own"),
    [
        (NVFP4, "y", AFFECTED, 4),
        ("linear:m=64,n=64,k=8,dtype=bf16,bias=1", "db", AFFECTED, 5),
        ("linear:m=32,n=128,k=128,dtype=fp32,bias=1,recipe=nvfp4", "y", ROCM, 1.5 * 2**16),
    ],
)
def test_a_record_with_only_its_gaussian_error_is_judged_by_that(id, output, platform, own):
    def known(error):
        record = samples.wrong(id, output, Kind.PRECISION, errors={output: error})
        return bool(fold([record], REPORTS, platform)[0].known)

    assert known(own) and not known(20 * own)


def test_the_board_tells_two_sizes_of_one_failure_apart(tmp_path):
    journal = Journal(tmp_path, pytest.fail)
    for build, error in (("0.32.1", 4), ("0.32.2", 300)):
        add(journal, build, samples.wrong(NVFP4, "y", Kind.PRECISION, errors={"y": error}))
    index = FindingIndex(REPORTS)
    found = [index.of(snapshot)[NVFP4][0].report for snapshot in only_series(journal).snapshots]
    assert found == ["mlx-nvfp4-sums-in-half", ""]
