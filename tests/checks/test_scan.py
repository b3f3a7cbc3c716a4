"""The scan's one call, on torch's real kernels and on damaged ones."""

import numpy as np
import pytest
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from command import ROOT
from gemmwatch import Scale, parse_id
from gemmwatch.ops.ids import format_id
from gemmwatch.ops.layouts import window
from gemmwatch.ops.scan_probe import is_scannable, scan_probe
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Status
from gemmwatch.suite.loading import Suite
from gemmwatch.worker.measuring import measure, scan_case
from mutation.hunt import backend_of


def wrong(case, package="torch"):
    with np.errstate(all="ignore"):
        _, found = scan_case(backend_of(package), case, lambda: None)
    return found and found.wrong


def damaged(monkeypatch, damage):
    real = F.linear
    monkeypatch.setattr(F, "linear", lambda x, w, b=None: damage(real, x, w, b))


@pytest.mark.parametrize("package", ["torch", "mlx"])
def test_right_kernels_pass_a_slice_of_every_lattice(package):
    cases = [job.subject for job in Suite(ROOT).scanned(Scale.CPU)]
    cases = [case for case in cases if is_scannable(case) and case.flops + case.elements < 1 << 20]
    found = {case: wrong(case, package) for case in cases[:: len(cases) // 500 | 1]}
    assert sum(outputs is not None for outputs in found.values()) > 200
    for case in (case for case, outputs in found.items() if outputs):
        with np.errstate(all="ignore"):  # only a real fault of the library may show
            assert measure(backend_of(package), format_id(case), 0, lambda: None)[0].failed, case


@pytest.mark.parametrize(
    "id",
    [
        "linear:m=300x3x130,n=70,k=2,dtype=bf16,bias=1,x=permuted,dy=permuted",
        "linear:m=130,n=140,k=150,dtype=fp16,bias=1,b=strided,x=broadcast,w=broadcast",
        "linear:m=130,n=140,k=150,dtype=fp32,bias=1,b=broadcast,dy=scalar",
        "linear:m=vector,n=500,k=700,dtype=fp32,w=strided",
        "linear:m=0,n=500,k=700,dtype=fp32,bias=1",
        "linear:m=300,n=500,k=0,dtype=fp32,bias=1",
        "linear:m=3,n=2,k=2097155,dtype=fp16",
        "grouped_mm:m=300+0+7+1000+5,n=136,k=200,dtype=bf16,w=permuted",
        "grouped_mm:m=304+0+1000,n=136,k=200,dtype=fp32,form=wgrad,dy=transposed",
        "nvfp4:m=200,n=300,k=1040,dtype=bf16,quantized=xw,global_scale=1",
    ],
)
def test_unusual_cases_pass(id):
    assert wrong(parse_id(id)) == ()


@given(st.integers(1, 700), st.integers(1, 300), st.integers(1, 700), st.data())
def test_any_one_wrong_element_shows(m, n, k, data):
    at = data.draw(st.tuples(st.integers(0, m - 1), st.integers(0, n - 1)))
    case = parse_id(f"linear:m={m},n={n},k={k},dtype=fp32,grad=none")
    probe = scan_probe(case, Rng("one element"))
    small = probe.small.values["x"] @ probe.small.values["w"][0].T
    fed = probe.feed()
    y = window(fed["x"]) @ window(fed["w"]).T
    assert np.array_equal(probe.fold("y", y), small)
    y[at] += 1
    assert not np.array_equal(probe.fold("y", y), small)


def without(terms):
    def damage(real, x, w, b):
        x = x.clone()
        x[..., terms] = 0
        return real(x, w, b)

    return damage


@pytest.mark.parametrize("k", [65536, 50000, 70001])
@pytest.mark.parametrize(
    "terms", [-1, 31337, slice(4096, 4160), *(slice(1 << at, None) for at in (6, 10, 15))]
)
def test_any_lost_terms_show_in_one_call_of_a_half_format(monkeypatch, k, terms):
    damaged(monkeypatch, without(terms))
    assert wrong(parse_id(f"linear:m=3,n=3,k={k},dtype=bf16,grad=none")) == ("y",)


@pytest.mark.parametrize(
    "damage",
    [
        lambda real, x, w, b: real(x[np.arange(len(x)) % 4096], w, b),
        lambda real, x, w, b: real(x, w, b).roll(128, 0),
        lambda real, x, w, b: real(x, w, b).flip(1),
        lambda real, x, w, b: real(x, w, b) * 0,
        lambda real, x, w, b: real(x, w),
        lambda real, x, w, b: real(x, w, b).float(),
        lambda real, x, w, b: real(x, w, b)[1:],
        lambda real, x, w, b: real(x.as_strided(x.shape, x.stride(), x.storage_offset() + 1), w, b),
    ],
)
def test_misplaced_values_and_wrong_forms_show(monkeypatch, damage):
    damaged(monkeypatch, damage)
    assert wrong(parse_id("linear:m=4100,n=130,k=9,dtype=bf16,bias=1,grad=none")) == ("y",)


def test_the_full_check_covers_a_long_sum_in_few_calls_and_still_finds_one_lost_term(monkeypatch):
    case = parse_id("linear:m=3,n=3,k=50000,dtype=bf16,grad=none")

    def checked():
        with np.errstate(all="ignore"):
            return measure(backend_of("torch"), format_id(case), 0, lambda: None)[0]

    assert (checked().status, checked().calls < 15) == (Status.OK, True)
    damaged(monkeypatch, without(31337))
    assert checked().status is Status.WRONG
