import numpy as np
import pytest
import torch

from gemmwatch.errors import CannotRun
from gemmwatch.ops.broadcasting import pattern_of, shape_from
from gemmwatch.ops.equivalents import equivalents
from gemmwatch.ops.ids import format_id, parse_id
from gemmwatch.ops.products import products
from gemmwatch.ops.real_probes import RealProbes
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.rng import Rng

PLAIN = "matmul:m=3,n=4,k=5,dtype=fp32"


@pytest.mark.parametrize(
    "id",
    [
        "matmul:m=8,n=32,k=64,dtype=fp32,batch=4,alpha=2,beta=0",
        f"{PLAIN},batch=2x3,alpha=-0.3,beta=1.5,addend=bx1xn,w_batch=1xb,x_batch=bx1",
        f"{PLAIN},batch=2,beta=1,addend=mx1,reduce=1",
        "matmul:m=vector,n=4,k=5,dtype=fp32,batch=3,beta=2,addend=none,x_batch=none",
        "matmul:m=3,n=vector,k=5,dtype=fp32,batch=2,w_batch=none",
        "matmul:m=vector,n=vector,k=5,dtype=fp32",
    ],
)
def test_its_products_are_what_autograd_gives_in_float64(id):
    case = parse_id(id)
    assert format_id(case) == id
    probe = RealProbes(case, Contract(), Rng(id)).gaussian()
    given = {name: torch.tensor(fed.memory).double() for name, fed in probe.feed().items()}
    leaves = [given[name].requires_grad_() for name in case.gradients]
    y = case.alpha * (given["x"] @ given["w"])
    y = y.sum(0) if case.reduce else y
    y = y + case.addend_scale * given["b"] if "b" in case.gradients else y
    for output, got in zip(
        case.outputs, (y, *torch.autograd.grad(y, leaves, given["dy"])), strict=True
    ):
        assert got.shape == case.shape(output)
        (claim,) = products(case, probe.values, output, got.detach().numpy())
        wanted = claim.a.astype(float) @ claim.b + (0 if claim.bias is None else claim.bias)
        np.testing.assert_allclose(claim.got, wanted, rtol=1e-9)


@pytest.mark.parametrize(
    ("id", "cause"),
    [
        (f"{PLAIN},alpha=nan", "should be a number"),
        (f"{PLAIN},beta=1e9", "from 1/4096 to 4096"),
        (f"{PLAIN},addend=n", "need a beta"),
        (f"{PLAIN},beta=1,addend=bxmxn", "the last axes of mxn"),
        (f"{PLAIN},w_batch=none", "needs a batch"),
        (f"{PLAIN},batch=3,w_batch=1,x_batch=none", "each axis of the batch"),
        (f"{PLAIN},out=expanded", "overlap"),
        (f"{PLAIN},out_dtype=bf16", "must be fp32"),
        ("matmul:m=3,n=vector,k=5,dtype=fp32,batch=2", "needs w_batch=none"),
        ("grouped_mm:m=3+4,n=8,k=8,dtype=fp32,top_k=2", "multiple of top_k"),
        ("grouped_mm:m=3+4,n=8,k=8,dtype=fp32,rows_per_index=2", "multiple of rows_per_index"),
        ("grouped_mm:m=3+4,n=8,k=8,dtype=fp32,entry=batched", "groups of one size"),
        ("nvfp4:m=4,n=8,k=16,dtype=fp32,quantized=w,indexed=1", "need groups"),
    ],
)
def test_an_impossible_call_is_refused_with_its_cause(id, cause):
    with pytest.raises(CannotRun, match=cause):
        parse_id(id)


@pytest.mark.parametrize("shape", [(), (4,), (3, 1), (2, 1, 4), (2, 3, 4)])
def test_a_pattern_gives_back_the_shape_that_it_was_read_from(shape):
    assert shape_from(pattern_of(shape, (2, 3, 4), "bmn"), (2, 3, 4)) == shape


@pytest.mark.parametrize("rest", ["", ",batch=3", ",batch=2x3,w_batch=none,beta=2"])
def test_an_equivalent_form_does_the_same_work(rest):
    case = parse_id(PLAIN + rest)
    (other,) = equivalents(case)
    assert sum(each.flops for each in other.cases) == case.flops
