from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmwatch.oracle.contract import Bound, Contract
from gemmwatch.oracle.exact import verify_exact
from gemmwatch.oracle.formats import Dtype
from gemmwatch.oracle.product import ORIGIN, Product, Tally
from gemmwatch.oracle.real import statistical_excess, verify_real
from gemmwatch.oracle.rng import Rng

sides = st.integers(1, 130)


def claim(a, b, got):
    return Product(got[None], ORIGIN, ORIGIN, a[None], b[None])


def exactly(a, b, got):
    tally = Tally()
    with np.errstate(all="ignore"):
        verify_exact(claim(a, b, got), Dtype.FP32.info, Rng("weights"), tally)
    return tally


def really(a, b, got, dtype, contract=None):
    tally, bound = Tally(), Bound(dtype.info, contract or Contract())
    with np.errstate(all="ignore"):
        verify_real(claim(a, b, got), bound, None, True, Rng("rows"), tally)
    return tally


@given(sides, sides, sides, st.sampled_from([1, -2, 2**-10, 1e30, np.nan, np.inf]), st.data())
def test_one_wrong_element_is_found_and_located(m, n, k, error, data):
    rng = Rng(f"{m} {n} {k}")
    a, b = rng.signs((m, k)), rng.signs((k, n))
    got = a @ b
    assert exactly(a, b, got).wrong == 0
    row, column = data.draw(st.integers(0, m - 1)), data.draw(st.integers(0, n - 1))
    got[row, column] += error
    tally = exactly(a, b, got)
    assert (tally.wrong, tally.rows, tally.columns) == (1, {row}, {column})


def test_errors_that_cancel_along_a_row_are_found():
    rng = Rng("cancel")
    a, b = rng.signs((64, 64)), rng.signs((64, 64))
    got = a @ b
    got[5, :2] += [1, -1]
    assert exactly(a, b, got).wrong == 2


@given(st.sampled_from(list(Dtype)), st.integers(1, 3000), st.booleans(), st.booleans())
def test_a_sequential_fp32_sum_is_within_the_bound_even_when_sorted(dtype, k, positive, ordered):
    rng = Rng(f"{dtype} {k}")
    a, b = rng.gaussian(dtype, (4, k)), rng.gaussian(dtype, (k, 4))
    a, b = (np.abs(a), np.abs(b)) if positive else (a, b)
    terms = a[:, :, None] * b[None]
    terms = np.sort(terms, axis=1) if ordered else terms
    got = dtype.info.round(np.cumsum(terms, axis=1, dtype=np.float32)[:, -1])
    assert really(a, b, got, dtype).wrong == 0


@pytest.mark.parametrize("dtype", [Dtype.BF16, Dtype.FP16])
def test_correct_rounding_has_error_one_and_rounding_twice_is_beyond_the_bound(dtype):
    rng = Rng("twice")
    a, b = rng.gaussian(dtype, (64, 64)), rng.gaussian(dtype, (64, 64))
    round = dtype.info.round
    assert really(a, b, round(a @ b), dtype).error == pytest.approx(1, abs=0.05)
    split = round(round(a[:, :32] @ b[:32]) + round(a[:, 32:] @ b[32:]))
    assert really(a, b, split, dtype).wrong > 100
    assert really(a, b, split, dtype, Contract(partials=2)).wrong == 0


def test_a_sampled_product_still_shows_one_nan_anywhere():
    rng = Rng("stray")
    a, b = rng.gaussian(Dtype.FP32, (900, 32)), rng.gaussian(Dtype.FP32, (32, 900))
    got = a @ b
    assert really(a, b, got, Dtype.FP32).judged < got.size / 10
    got[417, 301] = np.nan
    tally = really(a, b, got, Dtype.FP32)
    assert (tally.rows, tally.columns) == ({417}, {301})


def test_a_global_scale_may_follow_a_rounding_among_subnormals():
    bf16, rng = Dtype.BF16.info, Rng("subnormal")
    a = bf16.round(rng.gaussian(Dtype.BF16, (64, 16)) * np.float32(2.0**-131))
    b, scale, tally = rng.gaussian(Dtype.BF16, (16, 64)), np.float32(0.375), Tally()
    got = bf16.round(bf16.round(a.astype(np.float64) @ b) * scale)
    bound = Bound(bf16, Contract(), scaled_late=True)
    verify_real(claim(a, b * scale, got), bound, None, True, rng, tally)
    assert tally.wrong == 0
    assert really(a, b * scale, got, Dtype.BF16).wrong > 0


def truncated(values, dtype):
    dropped = 24 - dtype.info.precision
    return (values.view(np.int32) >> dropped << dropped).view(np.float32)


@pytest.mark.parametrize("dtype", [Dtype.BF16, Dtype.FP16])
def test_rounded_partial_sums_do_not_excuse_a_truncated_result(dtype):
    rng, round = Rng("shrink"), dtype.info.round
    a, b = rng.gaussian(dtype, (64, 128)), rng.gaussian(dtype, (128, 64))
    contract = Contract(partials=64, truncates=True)

    def excess(got):
        tally = really(a, b, got, dtype, contract)
        assert tally.wrong == 0
        return statistical_excess(tally, Bound(dtype.info, contract), 128)

    for parts in (1, 2, 8):
        sums = (round(a[:, at::parts] @ b[at::parts]) for at in range(parts))
        assert not excess(reduce(lambda total, part: round(total + part), sums))
    assert excess(truncated(a @ b, dtype))


def test_a_sum_too_short_to_split_is_rounded_once():
    rng, round = Rng("short"), Dtype.BF16.info.round
    a, b = rng.gaussian(Dtype.BF16, (64, 16)), rng.gaussian(Dtype.BF16, (16, 64))
    cut = truncated(a @ b, Dtype.BF16)
    assert really(a, b, round(a @ b), Dtype.BF16, Contract(partials=64)).wrong == 0
    assert really(a, b, cut, Dtype.BF16, Contract(partials=64)).wrong > 1000
