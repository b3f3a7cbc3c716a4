import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmwatch.hooks.quota import MOST_CALLS, Quota
from gemmwatch.ops.layouts import Layout, view_of
from gemmwatch.programs.strides import Strided, layout_of


@given(st.sampled_from(Layout), st.lists(st.integers(2, 40), min_size=4, max_size=5))
def test_every_layout_is_recognised_from_its_strides(layout, sizes):
    view = view_of(layout, tuple(sizes))
    assert layout_of("dy", Strided("float16", view.shape, view.strides, 2 * view.offset)) == (
        layout,
        "",
    )


@pytest.mark.parametrize(
    ("shape", "strides", "misaligned", "nearest", "exact"),
    [
        ((1, 1, 8), (96, 8, 1), 0, "contiguous", True),
        ((4, 8), (8, 1), 8, "offset", False),
        ((4, 8), (24, 1), 0, "padded", False),
        ((4, 8), (9, 1), 0, "sliced", False),
        ((4, 8), (1, 6), 0, "transposed", False),
        ((4, 8), (24, 3), 0, "strided", False),
        ((2, 4, 8), (0, 8, 1), 0, "expanded", True),
        ((2, 4, 8), (16, 32, 1), 0, "permuted", False),
    ],
)
def test_other_strides_get_the_nearest_layout_and_are_said_to(
    shape, strides, misaligned, nearest, exact
):
    layout, how = layout_of("x", Strided("float32", shape, strides, misaligned))
    assert (layout, not how) == (nearest, exact)


def test_endless_families_end_too():
    quota = Quota()
    refusals = [quota.refusal(family, 1, 1, False) for family in range(MOST_CALLS + 1)]
    assert not any(refusals[:-1]) and "after the first 2,000" in refusals[-1]
    assert not quota.refusal(0, 1, 1, False)
