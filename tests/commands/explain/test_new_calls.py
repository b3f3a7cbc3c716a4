import random

import pytest

from backends.scripting import ending, script_for
from commands.explain.planting import plant, run_script
from gemmwatch.backends.opening import open_backend
from gemmwatch.commands.explain.boundary import challenge, map_boundary
from gemmwatch.commands.explain.script import WRONG
from gemmwatch.commands.explain.shrinking import roomy, shrink
from gemmwatch.commands.explain.wording import need
from gemmwatch.ops.ids import format_id, parse_id
from gemmwatch.ops.options import ModeName
from gemmwatch.records.record import Claim
from mutation.calls.entries import installed

BUSY = "matmul:m=35,n=19,k=72,dtype=bf16,batch=2x3,alpha=0.3,beta=-1.7,addend=bx1xn,w_batch=bx1"


@pytest.mark.parametrize(
    ("id", "trigger", "minimal", "needs"),
    [
        (
            BUSY,
            lambda case: case.alpha != 1 and case.matrices >= 3,
            "matmul:m=1,n=1,k=1,dtype=bf16,batch=3,alpha=0.3,beta=1,grad=none",
            ["batch ≥ 3", "alpha not 1", "an addend", "a batch"],
        ),
        (
            "matmul:m=9,n=vector,k=40,dtype=fp32,alpha=2,beta=0,out=strided",
            lambda case: case.vector and case.beta == 0,
            "matmul:m=1,n=vector,k=1,dtype=fp32,beta=0,grad=none",
            ["a 1-D w", "beta=0"],
        ),
        (
            "grouped_mm:m=15+0+27+6,n=40,k=32,dtype=fp32,rows_per_index=3,shuffled=1,top_k=2",
            lambda case: case.top_k > 1,
            "grouped_mm:m=1+1,n=1,k=1,dtype=fp32,grad=none,top_k=2",
            ["top_k=2 or 4"],
        ),
        (
            "affine:m=9,n=24,k=256,dtype=fp16,quantized=w,bits=3,group=64,mode=compile",
            lambda case: case.bits == 3 and case.mode is ModeName.COMPILE,
            "affine:m=1,n=1,k=64,dtype=fp16,quantized=w,bits=3,group=64,mode=compile",
            ["mode=compile", "bits=3"],
        ),
    ],
)
def test_the_search_names_the_options_that_matter(id, trigger, minimal, needs):
    small, chance = shrink(parse_id(id), trigger), random.Random(0)
    assert format_id(small) == minimal
    boundary = challenge(
        map_boundary(small, roomy(small, trigger), trigger, chance), trigger, chance
    )
    assert list(map(need, boundary.needs)) == needs


@pytest.mark.parametrize(
    ("name", "id"),
    [
        ("torch-cpu", "matmul:m=3,n=5,k=8,dtype=bf16,batch=2,alpha=0.3,beta=2,addend=n,w=expanded"),
        ("torch-cpu", "matmul:m=vector,n=vector,k=8,dtype=fp16"),
        ("torch-cpu", "matmul:m=3,n=5,k=8,dtype=fp32,beta=0,out=padded"),
        ("torch-cpu", "grouped_mm:m=8+0+16,n=8,k=8,dtype=bf16,entry=wgrad_backward"),
        ("torch-cpu", "int8:m=32,n=32,k=64,dtype=fp32,quantized=xw"),
        ("torch-cpu", "fp8:m=16,n=32,k=128,dtype=bf16,quantized=xw,scales=row"),
        ("mlx", "matmul:m=3,n=5,k=8,dtype=fp16,batch=2x2,beta=-2,w_batch=b"),
        ("mlx", "grouped_mm:m=4+2+6,n=5,k=8,dtype=fp32,indexed=1,shuffled=1,top_k=2"),
        ("mlx", "affine:m=3+5,n=8,k=64,dtype=fp32,quantized=w,bits=4,group=32,grad=all,indexed=1"),
        ("mlx", "mxfp4:m=4,n=32,k=64,dtype=fp16,quantized=w"),
    ],
)
def test_a_script_passes_on_a_right_library(name, id):
    for output in parse_id(id).outputs:
        for option in ("gaussian", "periodic", "guarded"):
            script = script_for(open_backend(name), id, output, {option: True})
            assert ending(script) is None, script


def test_a_script_sees_a_write_beside_out():
    def overruns(call):
        call.out.as_strided((6,), (1,)).zero_()
        return call.right()

    id = "matmul:m=3,n=5,k=8,dtype=fp32,out=padded"
    script = script_for(open_backend("torch-cpu"), id, "out", claim=Claim.UNCHANGED)
    assert ending(script) is None
    with installed("torch", ["mm"], overruns):
        assert ending(script).startswith(WRONG)


@pytest.mark.parametrize(
    ("name", "id"),
    [
        ("torch-cpu", "linear:m=2x3001,n=70,k=99,dtype=fp32,bias=1,x=padded,w=transposed"),
        ("torch-cpu", "matmul:m=3,n=200,k=300,dtype=fp32,batch=150,alpha=2,beta=1,addend=n"),
        ("torch-cpu", "grouped_mm:m=700+0+1300,n=64,k=264,dtype=fp32"),
        ("mlx", "nvfp4:m=300,n=70,k=1024,dtype=fp32,quantized=w"),
    ],
)
def test_the_script_of_a_scanned_case_is_small_and_passes_on_a_right_library(name, id):
    for output in parse_id(id).outputs:
        script = script_for(open_backend(name), id, output, {"scanned": True}, calls=1)
        assert "repeated(" in script and ending(script) is None, script


_AT_A_SIZE = """
import torch.nn.functional as F
real = F.linear
def linear(x, w, b=None):
    y, (n, k) = real(x, w, b).clone(), w.shape
    m = x.numel() // max(k, 1)
    if {}:
        y.view(-1)[-1] += 8
    return y
F.linear = linear
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trigger", "sizes", "needs"),
    [
        ("k > 32768 and min(m, n) >= 16", "m=25,n=25,k=50000", "M ≥ 16; N ≥ 16; K ≥ 32769"),
        ("m > 1 << 19", "m=600000,n=4,k=4", "M ≥ 524289"),
        ("m >= 1025 and n > 32768", "m=1100,n=33000,k=2", "M ≥ 1025; N ≥ 32769"),
    ],
)
def test_a_scanned_failure_shrinks_to_its_thresholds(trigger, sizes, needs, gemmwatch, tmp_path):
    variables = plant(tmp_path, _AT_A_SIZE.format(trigger))
    arguments = f"linear:{sizes},dtype=fp32", "--out", tmp_path / "out", "--backend", "torch-cpu"
    ran = gemmwatch("explain", *arguments, **variables)
    assert ran.code == 0 and f"with {needs}\n" in ran.out, ran.out
    script = tmp_path / "out" / "repro.py"
    assert script.stat().st_size < 20_000 and run_script(script).returncode == 0
