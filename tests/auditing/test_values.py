"""A program's own values: those that are no fault, and faults that only they show."""

import numpy as np
import pytest
import torch
from torch import nn, randn

import gemmwatch
from gemmwatch.auditing.comparison import compare
from gemmwatch.backends.arithmetic import Arithmetic
from gemmwatch.oracle.contract import Bound, Contract
from gemmwatch.oracle.formats import Dtype
from gemmwatch.oracle.product import ORIGIN, Product
from gemmwatch.oracle.rng import Rng

BF16 = Dtype.BF16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_nan_in_an_operand_is_no_fault_and_its_first_place_is_named():
    layers = nn.Sequential(nn.Linear(8, 200), nn.Identity(), nn.Linear(200, 8), nn.Linear(8, 8))
    layers[1].register_forward_hook(
        lambda layer, given, y: y.index_fill(0, torch.tensor(3), np.nan)
    )
    with gemmwatch.audit() as report:
        layers(randn(5, 8))
    found = report.non_finite
    assert (report.findings, found.tensor, found.place.layer) == ([], "x", "2 (Linear)")


def test_nan_that_a_kernel_makes_is_a_fault_even_beside_nan_that_it_was_given(plant):
    x = randn(50, 8)
    x[3] = torch.nan
    plant("mm", lambda y, *operands: y[40, 150].fill_(torch.nan))
    with gemmwatch.audit() as report:
        x @ randn(8, 200)
    assert (report.findings[0].elements.wrong, report.findings[0].elements.example) == (
        1,
        (40, 150),
    )


def test_an_overflow_is_no_fault_and_a_mask_is_no_overflow():
    mask = torch.full((4, 200), -torch.inf).triu(1)
    with gemmwatch.audit() as report:
        torch.addmm(mask, randn(4, 8), randn(8, 200))
        torch.full((4, 8), 300.0).half() @ torch.full((8, 200), 300.0).half()
    assert (report.findings, report.non_finite.tensor, report.non_finite.op) == ([], "y", "mm")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("of_x", "of_w"), [(1e-15, 1e-15), (1e18, 1e18), (1e-30, 1e37)])
def test_one_wrong_element_shows_at_either_end_of_the_range(plant, dtype, of_x, of_w):
    x, w = (randn(40, 64) * of_x).to(dtype), (randn(64, 600) * of_w).to(dtype)
    plant("mm", lambda y, *operands: y[31, 407].add_(8 * of_x * of_w))
    with gemmwatch.audit() as report:
        x @ w
    found = report.findings[0].elements
    assert (found.wrong, found.example) == (1, (31, 407))


def test_a_lower_precision_is_allowed_only_while_the_program_asks_for_it(plant):
    plant(
        "mm", lambda y, x, w: y.copy_(torch.bmm(*(it.bfloat16().float()[None] for it in (x, w)))[0])
    )
    with gemmwatch.audit() as report:
        torch.set_float32_matmul_precision("medium")
        try:
            randn(4, 64) @ randn(64, 200)
        finally:
            torch.set_float32_matmul_precision("highest")
        randn(5, 64) @ randn(64, 200)
    assert [finding.place.call for finding in report.findings] == [2]


def test_a_kernel_that_keeps_a_stale_weight_is_caught_although_checksums_are_kept(plant):
    layer = nn.Linear(64, 4096, bias=False).requires_grad_(False)
    old = layer.weight.clone()
    with gemmwatch.audit() as report:
        for rows in (1, 2):
            layer(randn(rows, 64))
            layer.weight.mul_(1.01)
        assert report.judged_calls == 2
        plant("mm", lambda y, x, w: y.copy_(torch.bmm(x[None], old.t()[None])[0] * 1.01))
        layer(randn(3, 64))
    assert [finding.place.step for finding in report.findings] == [3]


def summed(a, b, parts, round):
    """In `parts` runs, each of which is rounded and then added to a rounded total."""
    total = np.zeros((len(a), b.shape[1]))
    for left, right in zip(np.split(a, parts, 1), np.split(b, parts), strict=True):
        total = round(total + round(left @ right))
    return total


def wrong_elements(got, a, b, bound):
    window = Product(got[None].astype(float), ORIGIN, ORIGIN, a[None], b[None])
    return compare(window, bound, Rng("")).tally.wrong


@pytest.mark.parametrize("first", [0.1, 3000.0], ids=["equal terms", "terms that vanish"])
def test_a_plain_loop_passes_on_values_whose_roundings_all_go_one_way(first):
    a, b = np.full((1, 16384), np.float32(0.1), float), np.ones((16384, 1))
    if first > 1:
        a = np.abs(Rng("").gaussian(Dtype.FP32, a.shape)).astype(float) * 2.0**-15
        a[0, 0] = first
    got = np.cumsum(a, dtype=np.float32)[-1:, None]
    bound = Bound(Dtype.FP32.info, Contract())
    assert abs(got - a.sum()) > bound.allowed(a @ b, a @ b, None, a.size)
    assert not wrong_elements(got, a, b, bound)


@pytest.mark.parametrize("cancels", [False, True])
def test_split_sums_on_a_gpu_pass_and_a_fault_within_their_bound_does_not(cancels):
    rng, bound = Rng(""), Bound(BF16.info, Arithmetic({}).torch_cuda(BF16))
    a, b = (rng.gaussian(BF16, shape).astype(float) for shape in ((16, 4096), (4096, 32)))
    if cancels:
        a, b = np.abs(a) * np.repeat([1, -1], 2048), np.abs(b)
    got = summed(a, b, 64, BF16.info.round)
    assert not wrong_elements(got, a, b, bound)
    got[:, -8:] = 0
    assert cancels or wrong_elements(got, a, b, bound)
