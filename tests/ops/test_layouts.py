import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gemmwatch.ops.layouts import GUARD_BYTES, Layout, place, repeat_as, view_of


@given(
    st.sampled_from(list(Layout)),
    st.lists(st.integers(1, 5), min_size=2, max_size=4),
    st.booleans(),
)
def test_the_view_holds_the_values_and_all_else_is_nan(layout, shape, guarded):
    values = repeat_as(layout, np.arange(np.prod(shape), dtype=np.float32).reshape(shape))
    placed = place(values, view_of(layout, tuple(shape)), guarded)
    view, memory = placed.view, placed.memory
    window = np.lib.stride_tricks.as_strided(
        memory[view.offset :], shape, np.multiply(view.strides, 4)
    )
    assert np.array_equal(window, values)
    assert np.isfinite(memory).sum() == len(np.unique(values))
    if guarded:
        assert np.isnan(memory[: GUARD_BYTES // 4]).all()
        assert np.isnan(memory[-GUARD_BYTES // 4 :]).all()


def test_each_layout_of_a_4d_operand_is_a_different_one():
    assert len({view_of(layout, (2, 3, 4, 5)) for layout in Layout}) == len(Layout)
