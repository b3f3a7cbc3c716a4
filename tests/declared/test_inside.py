"""Cases are generated inside the limits, and are not merely filtered by them."""

import functools

import pytest

import gemmwatch
from declared.right_kernels import aligned, decode, experts
from gemmwatch import Layout
from gemmwatch.records.record import Role

cases_of = functools.cache(gemmwatch.cases)


def test_every_case_is_legal():
    for case in cases_of(aligned):
        assert (case.dtype, case.k % 32, case.n % 8, len(case.m)) == ("bf16", 0, 0, 1)
        assert case.rows and not (case.bias or case.gradients)
        assert {*case.layouts.values()} == {Layout.CONTIGUOUS}


def test_every_count_of_tiles_meets_few_and_many_of_the_other_axes():
    seen = {(case.k, case.rows > 16, case.n > 128) for case in cases_of(aligned)}
    for k in range(32, 577, 32):
        assert {(k, m, n) for m in (False, True) for n in (False, True)} <= seen
    assert {*range(1, 34)} <= {case.rows for case in cases_of(aligned)}


def test_each_axis_passes_the_largest_power_of_two_that_fits():
    cases = cases_of(aligned)
    assert max(case.rows for case in cases) > 2**24 // 32
    assert max(case.k for case in cases) > 2**24 // 8
    assert max(min(case.rows, case.n, case.k) for case in cases) > 512


def test_a_range_is_filled_and_kept():
    cases = cases_of(decode)
    assert {case.rows for case in cases} == {*range(1, 9)}
    assert min(case.n for case in cases) == 16
    assert {case.bias for case in cases} == {False, True}
    assert {Layout.TRANSPOSED, Layout.SLICED, Layout.BROADCAST} <= {case.w for case in cases}


@pytest.mark.slow
def test_groups_are_limited_and_may_be_empty():
    cases = cases_of(experts)
    assert max(len(case.m) for case in cases) == 64
    assert all(any(case.m) for case in cases)
    assert any(not case.m[0] for case in cases) and any(not case.m[-1] for case in cases)


@pytest.mark.slow
def test_a_multiple_that_only_a_predicate_states_is_generated_too():
    kernel = gemmwatch.kernel(dtypes="fp32", where=lambda k: k % 48 == 0)(lambda x, w: x @ w.T)
    assert {*range(48, 48 * 19, 48)} <= {case.k for case in gemmwatch.cases(kernel)}


@pytest.mark.slow
def test_a_kernel_for_one_large_weight_gets_full_checks_and_each_small_batch():
    ranges = dict.fromkeys("nk", (4096, 4096))
    cases = gemmwatch.cases(gemmwatch.kernel(dtypes="fp32", ranges=ranges)(lambda x, w: x @ w.T))
    assert {(case.n, case.k) for case in cases} == {(4096, 4096)}
    assert {*range(1, 33)} <= {case.rows for case in cases}
    assert 0 < sum(case.job.role is Role.SWEEP for case in cases) < 20


def test_the_first_cases_are_small_and_of_both_depths():
    first = cases_of(aligned)[:30]
    assert first[0].job.role is Role.SWEEP
    assert {case.job.role for case in first} == {Role.SWEEP, Role.SCAN}
    assert max(case.elements for case in first) < 2**18


@pytest.mark.slow
def test_empty_cases_come_only_when_a_range_starts_at_zero():
    kernel = gemmwatch.kernel(dtypes="fp32", ranges={"m": (0, None)})(lambda x, w: x @ w.T)
    cases = gemmwatch.cases(kernel)
    assert any(not case.rows for case in cases) and all(case.n and case.k for case in cases)


@pytest.mark.slow
def test_a_thorough_sweep_meets_every_pair_of_thresholds_in_each_dtype():
    kernel = gemmwatch.kernel(dtypes=["fp16", "fp32"], multiple_of={"k": 32})(lambda x, w: x @ w.T)
    cases = gemmwatch.cases(kernel, thorough=True)
    for dtype in ("fp16", "fp32"):
        for level in range(5, 20):
            m, k = 1 << 24 - level, 1 << level
            assert any(c.dtype == dtype and c.rows >= m and c.k >= k for c in cases)
