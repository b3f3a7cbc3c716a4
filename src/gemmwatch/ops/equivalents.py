"""Other ways to get a case's result, at least as accurately. None should be much faster."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gemmwatch.ops.broadcasting import NO_AXES, WHOLE
from gemmwatch.ops.cases import Case, Linear
from gemmwatch.ops.layouts import Layout
from gemmwatch.ops.options import Entry, Form, Grad, ModeName, Pass, Recipe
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
    if case.mode is not ModeName.EAGER:
        yield Equivalent("in eager mode", (replace(case, mode=ModeName.EAGER),))
    if case.dtype is not Dtype.FP32 and case.recipe is Recipe.NONE and not case.sums_integers:
        yield Equivalent("in fp32", (replace(case, dtype=Dtype.FP32),))
    if not case.grouped and len(case.m) > 1:
        yield Equivalent("with x flattened to 2-D", (replace(case, m=(case.rows,)),))
    if strided := [
        name for name, layout in case.layouts.items() if layout is not Layout.CONTIGUOUS
    ]:
        plain = replace(case, **dict.fromkeys(strided, Layout.CONTIGUOUS))  # type: ignore[arg-type]
        yield Equivalent(f"with {' and '.join(strided)} contiguous", (plain,))
    if case.op == "matmul" and not (case.addend or case.reduce or case.x_batch):
        yield from _of_matmul(case)
    if case.quantized and not (case.grouped or case.sums_integers):
        grad = Grad.X if case.gradients else Grad.NONE
        dense = Linear(m=case.m, n=case.n, k=case.k, dtype=case.dtype, grad=grad, time=case.time)
        yield Equivalent("with decoded weights", (dense,))
    looped = case.op == "grouped_mm" and case.entry is not Entry.WGRAD_BACKWARD
    if looped and len(case.m) <= _LONGEST_LOOP:
        yield Equivalent("as a loop of linear over its groups", _loop(case))


def _of_matmul(case: Case) -> Iterator[Equivalent]:
    one = replace(case, batch=(), w_batch=WHOLE)
    if case.w_batch == NO_AXES:
        folded = replace(one, m=(case.matrices * case.rows,))
        yield Equivalent("with the batch folded into the rows", (folded,))
    elif 1 < case.matrices <= _LONGEST_LOOP:
        yield Equivalent("as a loop over its batch", (one,) * case.matrices)
    elif not (case.batch or case.adds or case.rare_options):
        kept = {name: getattr(case, name) for name in ("m", "n", "k", "dtype", "grad", "time")}
        yield Equivalent("as linear", (Linear(**kept),))


def _loop(case: Case) -> tuple[Case, ...]:
    """An empty group costs a loop nothing, unless its weight needs a gradient of zeros."""
    grad, time = (Grad.W, Pass.BACKWARD) if case.form is Form.WGRAD else (case.grad, case.time)
    zeros = time is Pass.BACKWARD and grad is not Grad.X
    return tuple(
        Linear(m=(rows,), n=case.n, k=case.k, dtype=case.dtype, grad=grad, time=time)
        for rows in case.m
        if rows or zeros
    )
