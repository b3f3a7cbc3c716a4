"""Other ways to get a case's result, at least as accurately. None should be much faster."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gemmwatch.ops.cases import Case, Form, Grad, Linear, Pass, Recipe
from gemmwatch.ops.layouts import Layout
from gemmwatch.oracle.formats import Dtype

_LONGEST_LOOP = 512  # groups; each has its operands made by itself


@dataclass(frozen=True)
class Equivalent:
    how: str
    cases: tuple[Case, ...]
    """Called one after another."""


def equivalents(case: Case) -> Iterator[Equivalent]:
    """Operands are taken to be in the other form already, as a model's weights would be."""
    if not case.flops:
        return
    case = replace(case, calls=0)
    if case.dtype is not Dtype.FP32 and case.recipe is Recipe.NONE:
        yield Equivalent("in fp32", (replace(case, dtype=Dtype.FP32),))
    if not case.grouped and len(case.m) > 1:
        yield Equivalent("with x flattened to 2-D", (replace(case, m=(case.rows,)),))
    if strided := [
        name for name, layout in case.layouts.items() if layout is not Layout.CONTIGUOUS
    ]:
        plain = replace(case, **dict.fromkeys(strided, Layout.CONTIGUOUS))  # type: ignore[arg-type]
        yield Equivalent(f"with {' and '.join(strided)} contiguous", (plain,))
    if case.quantized and not case.grouped:
        grad = Grad.X if case.gradients else Grad.NONE
        dense = Linear(m=case.m, n=case.n, k=case.k, dtype=case.dtype, grad=grad, time=case.time)
        yield Equivalent("with decoded weights", (dense,))
    if case.op == "grouped_mm" and len(case.m) <= _LONGEST_LOOP:
        yield Equivalent("as a loop of linear over its groups", _loop(case))


def _loop(case: Case) -> tuple[Case, ...]:
    """An empty group costs a loop nothing, unless its weight needs a gradient of zeros."""
    grad, time = (Grad.W, Pass.BACKWARD) if case.form is Form.WGRAD else (case.grad, case.time)
    zeros = time is Pass.BACKWARD and grad is not Grad.X
    return tuple(
        Linear(m=(rows,), n=case.n, k=case.k, dtype=case.dtype, grad=grad, time=time)
        for rows in case.m
        if rows or zeros
    )
