"""What the decorator accepts, and what it says of the rest."""

import functools
import inspect
import subprocess
import sys

import mlx.core as mx
import pytest
import torch
import torch.nn.functional as F

import gemmwatch
from gemmwatch import CannotRun
from gemmwatch.backends.frameworks import framework_of

CASE = "linear:m=3,n=8,k=32,dtype=fp32"


def plain(x, w):
    return x @ w.T


def test_the_function_stays_callable_and_undeclared():
    declared = gemmwatch.kernel("linear", dtypes=["bf16"])(plain)
    assert declared(torch.ones(1, 3), w=torch.ones(2, 3)).tolist() == [[3, 3]]
    assert (declared.__name__, inspect.signature(declared)) == ("plain", inspect.signature(plain))
    assert gemmwatch.assert_correct(plain, CASE).ran == 1


class Layer(torch.nn.Module):
    def forward(self, x, w):
        return x @ w.T


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a @ b.T,
        lambda w, x: x @ w.T,
        lambda x, weight, /: x @ weight.T,
        lambda *, x, w: x @ w.T,
        lambda *operands: operands[0] @ operands[1].T,
        lambda x, w, block=64: x @ w.T * (block == 64),
        lambda x, w, m, n, dtype: (x @ w.T).view(m, n).to(getattr(torch, dtype)),
        F.linear,
        functools.partial(lambda scale, x, w: scale * x @ w.T, 1),
        Layer(),
        gemmwatch.kernel(plain),
        gemmwatch.kernel(prepare=lambda w: {"packed": w.T.clone()})(lambda x, packed: x @ packed),
    ],
)
def test_any_signature_that_takes_two_operands(function):
    assert gemmwatch.assert_correct(function, CASE).ran == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, b=None: F.linear(x, w, b),
        lambda a, b, *, bias: F.linear(a, b, bias),
        gemmwatch.kernel(bias=True)(lambda a, b, c: F.linear(a, b, c)),
        gemmwatch.kernel(bias=True)(F.linear),
    ],
)
def test_any_signature_that_takes_a_bias(function):
    assert gemmwatch.assert_correct(function, f"{CASE},bias=1").ran == 1


@pytest.mark.parametrize("dtype", ["bf16", "bfloat16", torch.bfloat16, mx.bfloat16])
def test_any_spelling_of_a_dtype(dtype):
    with pytest.raises(CannotRun, match=r"dtype must be bf16$"):
        gemmwatch.check(gemmwatch.kernel(dtypes=[dtype])(plain), CASE)


def test_stacked_declarations_each_have_their_limits():
    in_fp16 = gemmwatch.kernel(dtypes="fp16", multiple_of={"k": 64})
    both = in_fp16(gemmwatch.kernel(dtypes="fp32")(plain))
    assert gemmwatch.assert_correct(both, [CASE, "linear:m=1,n=1,k=64,dtype=fp16"]).ran == 2
    with pytest.raises(CannotRun, match="outside the limits"):
        gemmwatch.check(both, "linear:m=1,n=1,k=32,dtype=fp16")


def test_a_decorator_on_top_is_judged_too():
    declared = gemmwatch.kernel(dtypes="fp32")(plain)
    doubled = functools.wraps(declared)(lambda x, w: 2 * declared(x, w))
    assert gemmwatch.check(doubled, CASE)


def test_the_framework_is_the_one_that_the_function_reaches():
    def helper(x, w):
        return mx.matmul(x, w.T)

    assert framework_of(lambda x, w: helper(x, w)) == "mlx"

    def uses_torch_further_on():
        return torch.pi

    assert framework_of(lambda x, w: mx.matmul(x, w.T) * uses_torch_further_on()) == "mlx"
    assert framework_of(functools.partial(helper)) == "mlx"
    assert framework_of(lambda x, w: F.linear(x, w)) == "torch"


@pytest.mark.parametrize(
    ("limits", "problem"),
    [
        ({"op": "lienar"}, "unknown op 'lienar'; did you mean 'linear'"),
        ({"dtype_s": ["bf16"]}, "unknown limit 'dtype_s'; did you mean 'dtypes'"),
        ({"dtypes": ["fp64"]}, "unknown value of dtype 'fp64'"),
        ({"dtypes": []}, "leave no case, since it takes no dtype"),
        ({"multiple_of": {"K": 32}}, "unknown size 'K'"),
        ({"multiple_of": {"k": 0}}, "positive number for k, not 0"),
        ({"multiple_of": 32}, "multiple_of should be a dictionary"),
        ({"ranges": {"m": 16}}, r"a pair such as \(1, 16\) for m"),
        (
            {"multiple_of": {"k": 32}, "ranges": {"k": (1, 16)}},
            "no k is a multiple of 32 and from 1 to 16",
        ),
        ({"layouts": {"y": ["padded"]}}, "unknown operand 'y'"),
        ({"layouts": ["dense"]}, "unknown value of [bwx] 'dense'"),
        ({"ndim": 0}, "ndim should be a number"),
        ({"allow": ["tf23"]}, "did you mean 'tf32'"),
        ({"device": "tpu"}, "unknown device 'tpu'"),
        ({"bias": True}, "bias=True needs"),
        ({"where": lambda m, rows: True}, "unknown parameter of where 'rows'"),
        ({"where": True}, "where should be a function"),
        ({"ranks": 2}, "unknown limit 'ranks'"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(limits, problem):
    with pytest.raises(CannotRun, match=f"the kernel plain is not well declared: .*{problem}"):
        gemmwatch.kernel(**limits)(plain)


@pytest.mark.parametrize(
    ("kernel", "problem"),
    [
        (lambda x: x, "it should take x and w"),
        ("k.py:f", "a kernel must be a function, not str"),
        (lambda x, w, out: out, "parameter out, but this form of linear gives only x, w"),
        (gemmwatch.kernel("nvfp4")(plain), "parameter w, but .* gives only x, w_codes, w_scales"),
        (gemmwatch.kernel("grouped_mm")(plain), "it must have a parameter ends"),
        (gemmwatch.kernel(where=lambda k: False)(plain), "takes no case: `where` must hold"),
        (gemmwatch.kernel(where=lambda k: k.real.x)(plain), "`where` of plain raised on linear:"),
        (
            gemmwatch.kernel("nvfp4", ranges={"k": (1, 8)})(lambda x, w_codes, w_scales: x),
            "nvfp4 needs k to be a multiple of 16",
        ),
    ],
)
def test_a_kernel_that_can_take_no_case_is_refused(kernel, problem):
    with pytest.raises(CannotRun, match=problem):
        gemmwatch.check(kernel)


def test_declaring_needs_no_more_than_a_worker_has():
    code = """
import sys, numpy, ml_dtypes
before = {*sys.modules}
import gemmwatch
gemmwatch.kernel, gemmwatch.cases
print(*{name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names)
print("tomllib" in sys.modules)  # which Python 3.10 lacks
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert {word for word in printed.split() if word[0] != "_"} <= {
        "gemmwatch",
        "numpy",
        "cython_runtime",
        "False",
    }
