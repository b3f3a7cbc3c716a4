"""The scan's guarantee, as a property of the list of cases."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from command import ROOT
from gemmwatch import Axis, Dtype, Grad, Lattice, Layout, Linear, Rng, Scale, parse_id
from gemmwatch.errors import CannotRun
from gemmwatch.ops.ids import format_id
from gemmwatch.suite.loading import Suite

BUDGETS = {Scale.CPU: (28, 24), Scale.LAPTOP: (36, 27), Scale.SERVER: (39, 29)}
each_scale = pytest.mark.parametrize("scale", Scale)


@cache
def scanned(op, scale):
    return [job.subject for job in Suite(ROOT, (op,)).scanned(scale)]


def sizes_of(cases, dtype):
    return np.array([(c.rows, c.n, c.k, len(c.groups)) for c in cases if c.dtype is dtype])


def thresholds(work, elements, groups=0):
    levels = np.array(list(product(range(22), range(22), range(22), range(groups + 1))))
    m, n, k, g = levels.T
    fit = (m + n + k <= work) & (np.maximum(m + np.maximum(n, k), g + n + k) <= elements)
    return 1 << levels[fit]


def unmet(triggers, sizes):
    left = np.ones(len(triggers), bool)
    for size in sizes[np.argsort(-sizes.prod(axis=1))][:900]:
        left[left] = (triggers[left] > size).any(axis=1)
    return triggers[left].tolist()


@each_scale
def test_every_threshold_in_the_budget_is_met_with_whole_tiles_and_with_ragged_ones(scale):
    for dtype in Dtype:
        sizes = sizes_of(scanned("linear", scale), dtype)
        whole = sizes[(sizes & sizes - 1 == 0).all(axis=1)]
        ragged = sizes[(sizes[:, :3] % 2 == 1).all(axis=1)]
        assert unmet(thresholds(*BUDGETS[scale]), whole) == []
        assert unmet(thresholds(*BUDGETS[scale]), ragged) == []
        for has in (
            lambda case: case.bias,
            lambda case: "dx" in case.outputs and "dw" in case.outputs,
            lambda case: {*case.layouts.values()} == {Layout.CONTIGUOUS},
        ):
            having = sizes_of(filter(has, scanned("linear", scale)), dtype)
            assert unmet(thresholds(*BUDGETS[scale]), having) == []
        assert unmet(thresholds(BUDGETS[scale][0] + 1, BUDGETS[scale][1] + 1), sizes) != []


@each_scale
def test_grouped_thresholds_are_met_too_and_so_are_those_on_the_number_of_groups(scale):
    work, elements = BUDGETS[scale]
    sizes = sizes_of(scanned("grouped_mm", scale), Dtype.BF16)

    def with_rows_of_16_bytes(triggers):
        m, n, k, g = np.maximum(triggers, (1, 8, 8, 1)).T
        fit = (m * n * k <= 1 << work) & (
            np.maximum(m * np.maximum(n, k), g * n * k) <= 1 << elements
        )
        return triggers[fit]

    assert unmet(with_rows_of_16_bytes(thresholds(work, elements)), sizes) == []
    work, elements = work - 4, elements - 3
    assert unmet(with_rows_of_16_bytes(thresholds(work, elements, groups=9)), sizes) == []


@each_scale
def test_no_case_is_far_past_the_budget(scale):
    work, elements = BUDGETS[scale]
    for case in scanned("linear", scale) + scanned("grouped_mm", scale):
        slack = 2.3 if case.grouped else 1.3  # a ragged size of 16 is 17, or in steps of 8, 24
        assert case.rows * case.n * case.k <= slack * 2**work
        assert max(np.prod(case.shape(name)) for name in ("x", "w", "y")) <= slack * 2**elements


@pytest.mark.parametrize("octave", [int.bit_length, lambda size: (size - 1).bit_length() + 1])
def test_every_combination_of_small_octaves_is_visited(octave):
    for dtype in Dtype:
        sizes = sizes_of(scanned("linear", Scale.CPU), dtype)[:, :3].tolist()
        assert {tuple(map(octave, size)) for size in sizes} >= {*product(range(1, 10), repeat=3)}


def test_large_shapes_take_turns_at_layouts_biases_ranks_and_gradients():
    large = [case for case in scanned("linear", Scale.CPU) if case.flops >= 1 << 29]
    for has in (
        lambda case: case.bias,
        lambda case: case.w is Layout.TRANSPOSED,
        lambda case: case.x is not Layout.CONTIGUOUS,
        lambda case: len(case.m) > 1,
        lambda case: "dx" in case.outputs,
        lambda case: "dw" in case.outputs,
    ):
        for axis in ("rows", "n", "k"):
            assert max(getattr(case, axis) for case in large if has(case)) >= 1 << 18


def test_a_vocabulary_projection_is_scanned_where_it_fits():
    def rows_at(scale):
        return {c.rows for c in scanned("linear", scale) if (c.n, c.k) == (128256, 4096)}

    assert rows_at(Scale.SERVER) == {1, 8, 437}
    assert rows_at(Scale.CPU) == set()


axes = st.builds(
    lambda multiple, least, room: Axis(multiple, least, least + multiple + room),
    st.sampled_from([1, 2, 8, 24, 128]),
    st.sampled_from([1, 3, 100]),
    st.sampled_from([0, 70, 5000, 1 << 20]),
)


@given(axes, axes, axes)
def test_a_lattice_stays_inside_a_kernel_s_limits_and_reaches_their_ends(m, n, k):
    template = Linear(m=(1,), n=1, k=1, dtype=Dtype.BF16, grad=Grad.NONE)
    lattice = Lattice(template, m=m, n=n, k=k, splits=[(-1,), (2, -1)], less=6)
    rng = Rng("limits")
    cases = [*lattice.cases(Scale.CPU), *(lattice.random_case(rng, Scale.CPU) for _ in range(20))]
    for name, axis in (("rows", m), ("n", n), ("k", k)):
        sizes = {getattr(case, name) for case in cases}
        assert all(size % axis.multiple == 0 and axis.least <= size <= axis.most for size in sizes)
        assert min(sizes) < 2 * (axis.least + axis.multiple)


def test_a_long_least_size_does_not_carry_the_small_shapes_past_the_budget():
    template = Linear(m=(1,), n=1, k=1, dtype=Dtype.BF16)
    cases = Lattice(template, m=Axis(least=1 << 19)).cases(Scale.CPU)
    assert max(case.flops // 2 for case in cases) < 8 << 28


@pytest.mark.parametrize("limits", [(0,), (32, 1, 31), (1, 9, 8)])
def test_an_axis_without_a_size_is_refused(limits):
    with pytest.raises(CannotRun, match="no size"):
        Axis(*limits)


def test_ids_read_back_as_the_same_cases():
    for case in (scanned("linear", Scale.CPU) + scanned("grouped_mm", Scale.CPU))[::37]:
        assert parse_id(format_id(case)) == case
