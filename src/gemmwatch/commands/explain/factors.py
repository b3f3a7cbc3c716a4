"""The things about a case that can be changed one at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from math import prod
from typing import Any

from gemmwatch.errors import CannotRun
from gemmwatch.ops.broadcasting import NO_AXES, WHOLE, axes_of
from gemmwatch.ops.cases import DEFAULTS, Case
from gemmwatch.ops.layouts import MATRIX_LAYOUTS, Layout
from gemmwatch.ops.options import Grad, ModeName, Parallel
from gemmwatch.stats.minimizing import Oracle
from gemmwatch.words import Word

RANK, BATCH_RANK, EMPTY = "rank", "batch axes", "empty groups"
ABSENT, ALL_AXES = "none", "whole"
_RANKS = (1, 2, 3, 4, 5)
_SPARE_ROWS = 8
_OPTIONS = (
    *(
        "dtype",
        "quantized",
        "form",
        "entry",
        "recipe",
        "global_scale",
        "scales",
        "x_type",
        "w_type",
    ),
    *("fast_accum", "shuffled", "indexed", "reduce", "inplace", "bias", "grad"),
)
_NUMBERS = {"bits": (2, 3, 4, 5, 6, 8), "group": (32, 64, 128)}
_GATHERS = {"top_k": (1, 2, 4), "rows_per_index": (1, 2)}
_SCALARS = (1.0, 0.0, 2.0, -1.0, 0.3)  # libraries have a path for each of the first two


class Empty(Word):
    """Which groups have no rows."""

    NONE = "none"
    FIRST = "the first"
    MIDDLE = "a middle one"
    LAST = "the last"
    SEVERAL = "several"
    ALL = "all"


@dataclass(frozen=True)
class Factor:
    name: str
    value: Any
    """In the case that the factor was read from."""
    put: Callable[[Case, Any], Case] = field(compare=False)
    """Raises `CannotRun` if there is no such case."""
    choices: tuple[Any, ...] = ()
    """Empty for a size."""
    plain: Any = None
    """The choice that makes a case simpler, if one does."""


def vary(case: Case, changes: Iterable[tuple[Factor, Any]]) -> Case | None:
    """None if there is no such case. Sizes must come before choices, which may move them."""
    try:
        for factor, value in changes:
            case = factor.put(case, value)
    except CannotRun:
        return None
    return case


def attempt(case: Case, factor: Factor, value: Any, fails: Oracle[Case]) -> bool | None:
    changed = vary(case, [(factor, value)])
    return fails(changed) if changed else None


def sizes(case: Case) -> list[Factor]:
    if case.grouped:
        found = [Factor("rows of a group", max(case.m), _put_group_size)] if any(case.m) else []
        found.append(Factor("groups", len(case.m), _put_group_count))
    else:
        names = ["M"] if len(case.m) == 1 else [f"x.shape[{axis}]" for axis in range(len(case.m))]
        found = [
            Factor(name, case.m[axis], partial(put_size, axis)) for axis, name in enumerate(names)
        ]
    for axis, size in enumerate(case.batch):
        name = "batch" if len(case.batch) == 1 else f"batch[{axis}]"
        found.append(Factor(name, size, partial(_put_batch_size, axis)))
    named = [name for name in ("k" if case.vector else "nk") if name in case.fields]
    return found + [
        Factor(name.upper(), getattr(case, name), partial(_put, name)) for name in named
    ]


def choices(case: Case) -> list[Factor]:
    found = []
    if case.mode is not ModeName.EAGER:  # first, as every later trial is quicker without it
        found.append(_among("mode", case.mode, (ModeName.EAGER,)))
    if case.grouped:
        own = _empty(case)
        places = dict.fromkeys((Empty.NONE, Empty.FIRST, Empty.MIDDLE, Empty.LAST, own))
        found.append(Factor(EMPTY, own, _put_empty, tuple(places), Empty.NONE))
    elif not case.batch:
        rank, ranks = len(case.m) + 1, _RANKS[:2] if case.op == "matmul" else _RANKS
        found.append(Factor(RANK, rank, _put_rank, tuple(sorted({*ranks, rank})), 2))
    for name, layout in case.layouts.items():
        layouts = _with(Layout if len(case.shape(name)) > 2 else MATRIX_LAYOUTS, layout)
        found.append(Factor(f"layout of {name}", layout, partial(_put, name), layouts, layouts[0]))
    if case.vector:
        found.append(_among("vector", True, (False,)))
    if case.op == "matmul":
        found += _of_matmul(case)
    if case.gathers:
        found += [_among(name, getattr(case, name), values) for name, values in _GATHERS.items()]
    for name in filter(case.fields.__contains__, _NUMBERS):
        value = getattr(case, name)
        found.append(Factor(name, value, partial(_put, name), _with(_NUMBERS[name], value)))
    if case.ranks > 1:
        put = partial(_put_parallel, case.ranks)
        found.append(Factor("parallel", case.parallel, put, tuple(Parallel), Parallel.NONE))
    if case.op == "grouped_mm":
        spares = (0, case.spare or _SPARE_ROWS)
        found.append(Factor("spare", case.spare, partial(_put, "spare"), spares, 0))
    for name in filter(case.fields.__contains__, _OPTIONS):
        value = getattr(case, name)
        kind: Any = type(value)
        values: tuple[Any, ...] = (False, True) if kind is bool else tuple(filter(None, kind))
        values = _with(values, value)
        if name != "grad" or case.trainable:
            plain = next((each for each in values if each in (False, "none", "plain")), None)
            found.append(Factor(name, value, partial(_put, name), values, plain))
    return found


def _of_matmul(case: Case) -> list[Factor]:
    """The order is that in which they are put, and each may undo those before it."""
    found = []
    for name in ("x_batch", "w_batch") if case.batch else ():
        found.append(_among(name, getattr(case, name) or ALL_AXES, (ALL_AXES, NO_AXES)))
    if case.adds:
        shapes = (ALL_AXES, NO_AXES, "n", "mx1")
        found.append(_among("addend", case.addend or ALL_AXES, shapes))
        found.append(_among("alpha", case.alpha, _SCALARS))
    beta = case.addend_scale if case.adds else ABSENT
    found.append(Factor("beta", beta, _put_beta, _with((ABSENT, *_SCALARS), beta), ABSENT))
    for name, values in (("out", (Layout.CONTIGUOUS, Layout.TRANSPOSED)), ("out_dtype", ())):
        if value := getattr(case, name):
            found.append(_among(name, value, (ABSENT, *values)))
    rank = len(case.batch)
    return [*found, Factor(BATCH_RANK, rank, _put_batch_rank, _with((0, 1, 2), rank), 0)]


def _among(name: str, value: Any, values: tuple[Any, ...]) -> Factor:
    """The first of `values` is the plain one, and stands for the field's default."""

    def put(case: Case, new: Any) -> Case:
        return _put(name, case, DEFAULTS[name] if new == values[0] else new)

    return Factor(name, value, put, _with(values, value), values[0])


def _with(values: Iterable[Any], own: Any) -> tuple[Any, ...]:
    return tuple(dict.fromkeys((*values, own)))


def tied(factors: list[Factor]) -> Factor:
    """Sizes that are equal, as one."""

    def put(case: Case, value: int) -> Case:
        for factor in factors:
            case = factor.put(case, value)
        return case

    return Factor(" = ".join(factor.name for factor in factors), factors[0].value, put)


def multiplied(factors: list[Factor]) -> Factor:
    """The product of sizes, shared among them as evenly as its divisors allow."""

    def put(case: Case, value: int) -> Case:
        for place, factor in enumerate(factors):
            even = round(value ** (1 / (len(factors) - place)))
            share = next(size for size in range(even, 0, -1) if value % size == 0)
            case, value = factor.put(case, share), value // share
        return case

    value = prod(factor.value for factor in factors)
    return Factor("·".join(factor.name for factor in factors), value, put)


def forward_only(case: Case) -> Case:
    return _put("grad", case, Grad.NONE) if case.gradients else case


def _put(name: str, case: Case, value: Any) -> Case:
    unused = {"dy": Layout.CONTIGUOUS} if value is Grad.NONE else {}
    changes: dict[str, Any] = {name: value, **unused}
    return replace(case, **changes)


def _put_parallel(ranks: int, case: Case, parallel: Parallel) -> Case:
    return replace(case, parallel=parallel, ranks=1 if parallel is Parallel.NONE else ranks)


def _put_beta(case: Case, beta: Any) -> Case:
    if beta != ABSENT:
        return replace(case, beta=beta)
    return replace(
        case, **{n: DEFAULTS[n] for n in ("alpha", "beta", "addend", "b", "inplace", "reduce")}
    )


def _put_batch_size(axis: int, case: Case, size: int) -> Case:
    return replace(case, batch=(*case.batch[:axis], size, *case.batch[axis + 1 :]))


def _put_batch_rank(case: Case, rank: int) -> Case:
    """Leading axes are dropped, or axes of length 2 are added."""
    extra = rank - len(case.batch)
    batch = (2,) * extra + case.batch[max(-extra, 0) :]

    def cut(pattern: str, axes: int) -> str:
        kept = axes_of(pattern)[::-1][:axes][::-1]
        return pattern and ("x".join(kept) or NO_AXES)

    x, w = (cut(each, rank) if rank else WHOLE for each in (case.x_batch, case.w_batch))
    addend = cut(case.addend, len(case.letters) + (0 if case.reduce else extra))
    reduce = case.reduce and bool(rank)
    return replace(case, batch=batch, x_batch=x, w_batch=w, addend=addend, reduce=reduce)


def put_size(axis: int, case: Case, size: int) -> Case:
    return replace(case, m=(*case.m[:axis], size, *case.m[axis + 1 :]))


def _put_rank(case: Case, rank: int) -> Case:
    """With the same rows: leading axes are merged, or axes of length 1 are added."""
    extra = len(case.m) + 1 - rank
    if extra <= 0:
        return replace(case, m=(1,) * -extra + case.m)
    if rank == 1 and case.rows != 1:
        raise CannotRun("a vector is one row")
    return replace(case, m=(prod(case.m[: extra + 1]), *case.m[extra + 1 :]) if rank > 1 else ())


def _put_group_size(case: Case, size: int) -> Case:
    """The largest groups get this size, and no other stays above it."""
    largest = max(case.m)
    return replace(case, m=tuple(size if own == largest else min(own, size) for own in case.m))


def _put_group_count(case: Case, count: int) -> Case:
    """The longest run of equal groups grows or shrinks."""
    runs = [(len(list(run)), size) for size, run in groupby(case.m)]
    place = runs.index(max(runs))
    length, size = runs[place]
    runs[place] = length + count - len(case.m), size
    if runs[place][0] < 1:
        raise CannotRun("so few groups cannot keep the pattern")
    return replace(case, m=tuple(size for length, size in runs for _ in range(length)))


def _empty(case: Case) -> Empty:
    count = case.m.count(0)
    if count == len(case.m):
        return Empty.ALL
    if count != 1:
        return Empty.SEVERAL if count else Empty.NONE
    return Empty.FIRST if not case.m[0] else Empty.MIDDLE if case.m[-1] else Empty.LAST


def _put_empty(case: Case, which: Empty) -> Case:
    if which is _empty(case):
        return case
    if which in (Empty.SEVERAL, Empty.ALL):
        raise CannotRun("only the case itself has this pattern")
    filler = max(case.m) or 1
    groups = [size or filler for size in case.m]
    if which is not Empty.NONE:
        groups += [filler] * ((3 if which is Empty.MIDDLE else 2) - len(groups))
        groups[{Empty.FIRST: 0, Empty.MIDDLE: 1, Empty.LAST: -1}[which]] = 0
    return replace(case, m=tuple(groups))
