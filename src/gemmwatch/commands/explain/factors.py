"""The things about a case that can be changed one at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from math import prod
from typing import Any

from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import Case, Grad, Parallel
from gemmwatch.ops.layouts import Layout
from gemmwatch.stats.minimizing import Oracle
from gemmwatch.words import Word

RANK, EMPTY = "rank", "empty groups"
_RANKS = (1, 2, 3, 4, 5)
_SPARE_ROWS = 8
_OPTIONS = ("dtype", "quantized", "form", "recipe", "global_scale", "shuffled", "bias", "grad")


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
    named = [name for name in "nk" if name in case.fields]
    return found + [
        Factor(name.upper(), getattr(case, name), partial(_put, name)) for name in named
    ]


def choices(case: Case) -> list[Factor]:
    if case.grouped:
        own = _empty(case)
        places = dict.fromkeys((Empty.NONE, Empty.FIRST, Empty.MIDDLE, Empty.LAST, own))
        found = [Factor(EMPTY, own, _put_empty, tuple(places), Empty.NONE)]
    else:
        rank = len(case.m) + 1
        found = [Factor(RANK, rank, _put_rank, tuple(sorted({*_RANKS, rank})), 2)]
    for name in case.layouts:
        put = partial(_put, name)
        layouts = tuple(Layout)
        found.append(Factor(f"layout of {name}", getattr(case, name), put, layouts, layouts[0]))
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
        if name != "grad" or (case.trainable):
            plain = next((each for each in values if each in (False, "none")), None)
            found.append(Factor(name, value, partial(_put, name), values, plain))
    return found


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
