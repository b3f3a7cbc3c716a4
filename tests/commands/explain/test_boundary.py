"""Shrinking and mapping, against oracles that are formulas."""

import random

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from gemmwatch.commands.explain.boundary import challenge, map_boundary
from gemmwatch.commands.explain.shrinking import roomy, shrink
from gemmwatch.commands.explain.sizes import survey
from gemmwatch.commands.explain.wording import need, size_need
from gemmwatch.ops.ids import format_id, parse_id

LIMIT = 4096


def surveyed(start, fails, seed=0):
    return survey(start, fails, LIMIT, random.Random(seed))


@pytest.mark.parametrize(
    ("start", "fails", "words"),
    [
        (256, lambda k: k >= 256, "K ≥ 256"),
        (3, lambda k: k <= 8, "K ≤ 8"),
        (641, lambda k: 640 < k <= 896, "641 ≤ K ≤ 896"),
        (7, lambda k: k == 7, "K = 7"),
        (128, lambda k: k % 128 == 0, "K a multiple of 128"),
        (96, lambda k: k % 48 == 0, "K a multiple of 48"),
        (1, lambda k: k % 2 == 1, "K odd"),
        (1, lambda k: k % 16 != 0, "K not a multiple of 16"),
        (65, lambda k: k % 8 != 0 and k > 64, "K ≥ 65 and not a multiple of 8"),
        (160, lambda k: k % 64 == 32 and k > 128, "K ≥ 160 and 32 more than a multiple of 64"),
        (16, lambda k: None if k % 16 else k % 32 != 0, "K 16 more than a multiple of 32"),
        (64, lambda k: k in (64, 128, 1024), "some values of K"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_size_is_described_as_what_it_is(start, fails, words, seed):
    assert size_need("K", surveyed(start, fails, seed)) == words


@given(st.integers(1, 900), st.integers(0, 5000), st.sampled_from([1, 2, 4, 16, 64]), st.data())
def test_a_range_with_a_period_is_predicted_right_everywhere(low, width, period, data):
    remainder = data.draw(st.integers(0, period - 1))

    def fails(size):
        return low <= size <= low + width and size % period == remainder

    wrong = [size for size in range(1, LIMIT + 1) if fails(size)]
    assume(len(wrong) > 4)
    rule = surveyed(wrong[0], fails)
    assert all(rule.predicts(size) in (fails(size), None) for size in range(1, LIMIT + 1))
    assert rule.period is not None


@given(st.integers(1, 200), st.randoms(use_true_random=True))
def test_a_rule_never_contradicts_an_answer_whatever_the_oracle(start, chance):
    answers = {start: True}
    rule = surveyed(
        start, lambda size: answers.setdefault(size, chance.choice([True, False, None]))
    )
    assert all(answers[size] is True for size in rule.wrong)
    assert all(answers[size] is False for size in rule.right)
    if rule.period:
        inside = [size for size in rule.right if rule.wrong[0] < size < rule.wrong[-1]]
        assert all(map(rule.period, rule.wrong))
        assert not any(map(rule.period, inside))


def explained(id, trigger):
    def fails(case):
        return bool(trigger(case))

    small, chance = shrink(parse_id(id), fails), random.Random(0)
    boundary = challenge(map_boundary(small, roomy(small, fails), fails, chance), fails, chance)
    return format_id(small), [need(each) for each in boundary.conditions if each.matters], boundary


LINEAR = "linear:m=4x32,n=512,k=512,dtype=bf16,bias=1,w=transposed"
GROUPED = "grouped_mm:m=162+0+2577+446+0+83,n=768,k=2048,dtype=bf16"


@pytest.mark.parametrize(
    ("id", "trigger", "minimal", "needs"),
    [
        (
            LINEAR,
            lambda c: len(c.m) > 1 and c.dtype != "fp32" and c.bias,
            "linear:m=1x1,n=1,k=1,dtype=bf16,bias=1,grad=none",
            ["rank above 2", "bf16 or fp16", "a bias"],
        ),
        (
            LINEAR,
            lambda c: c.rows % 32 == 0 and c.k >= 300 and c.w == "transposed",
            "linear:m=32,n=1,k=300,dtype=bf16,grad=none,w=transposed",
            ["M a multiple of 32", "K ≥ 300", "w transposed"],
        ),
        (
            LINEAR,
            lambda c: c.n == c.k >= 64 and "w" in c.gradients,
            "linear:m=1,n=64,k=64,dtype=bf16,grad=w",
            ["N = K ≥ 64", "grad=all or w"],
        ),
        (LINEAR, lambda c: c.n * c.k > 1 << 16, None, ["N·K ≥ 65537"]),
        (
            GROUPED,
            lambda c: 0 in c.m and c.rows,
            "grouped_mm:m=1+0,n=1,k=1,dtype=bf16,grad=none",
            ["an empty group"],
        ),
        (
            "grouped_mm:m=1000of3,n=8,k=8,dtype=fp32",
            lambda c: len(c.m) > 256,
            "grouped_mm:m=257of1,n=1,k=1,dtype=fp32,grad=none",
            ["groups ≥ 257"],
        ),
        (
            "linear:m=9,n=7,k=0,dtype=fp32",
            lambda c: c.k == 0,
            "linear:m=1,n=1,k=0,dtype=fp32,grad=none",
            ["K = 0"],
        ),
    ],
)
def test_a_trigger_is_recovered_and_holds_at_random_points(id, trigger, minimal, needs):
    small, found, boundary = explained(id, trigger)
    assert found == needs
    assert minimal in (None, small)
    assert not boundary.exceptions
    assert min(sum(p.predicted is side for p in boundary.points) for side in (True, False)) == 16


def test_random_points_expose_a_boundary_that_is_not_one_factor_at_a_time():
    *_, boundary = explained(LINEAR, lambda c: c.k >= 256 and (c.rows < 20 or c.n < 20))
    assert boundary.exceptions


@given(st.integers(0, 1000))
def test_a_shrunk_case_fails_and_is_no_larger_whatever_the_oracle(seed):
    start = parse_id([LINEAR, GROUPED][seed % 2])

    def fails(case):
        return case == start or random.Random(f"{seed}{case}").choice([True, False, False, None])

    small = shrink(start, fails)
    assert fails(small) is True
    assert 0 < small.rows <= start.rows
    assert small.elements <= start.elements
    assert small.dtype is start.dtype
