"""The case of the `te.Linear` that makes a call of TransformerEngine's GEMM."""

import math

from gemmwatch.ops.cases import Case, Linear
from gemmwatch.ops.options import Grad, Recipe
from gemmwatch.programs import quantized_cases
from gemmwatch.programs.calls import Call, dtype_named
from gemmwatch.programs.stated import Stated


def layer(call: Call, grads: str) -> Stated:
    """Its `layout` tells the pass: TN gives y, NN gives dx, and NT gives dw."""
    if call.family == "linear":
        x, w = (call.tensors[name].shape for name in "xw")
        rows, columns, terms = x[:-1], w[0], w[1]
        dtype, recipe = call.dtype(*"xw"), Recipe.NONE
    else:
        product = quantized_cases.scaled_mm(call, grads).case
        rows, columns, terms = product.m, product.n, product.k
        dtype, recipe = dtype_named(call.options["dtype"]), _recipe_of(product, call)
    adds = "in_place" in call.options
    m, n, k, grad = {
        "TN": (rows, columns, terms, Grad.NONE),
        "NN": (rows, terms, columns, Grad.X),
        "NT": ((terms,), math.prod(rows), columns, Grad.W),
    }[call.options["layout"]]
    bias = "b" in call.tensors and not adds
    differences = ["it adds to its result"] if adds else []
    if "grouped" in call.op:
        differences.append("it is one group of a grouped product")
    case = Linear(m=m, n=n, k=k, dtype=dtype, bias=bias, grad=grad, recipe=recipe)
    return Stated(case, {}, differences)


def _recipe_of(product: Case, call: Call) -> Recipe:
    """Codes do not show how their scales were chosen, so this is the plainest of their format."""
    by_block = product.op == "fp8" and len(call.tensors["x_scales"].shape) == 2
    return Recipe.FP8_BLOCK if by_block else Recipe(product.op)
