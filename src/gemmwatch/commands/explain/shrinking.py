"""Make a failing case small and plain. Nothing here does I/O."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

from gemmwatch.commands.explain.factors import (
    BATCH_RANK,
    RANK,
    Factor,
    attempt,
    choices,
    put_size,
    sizes,
    tied,
    vary,
)
from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import Grad
from gemmwatch.stats.minimizing import Oracle, fewest, shortest, smallest

_CAPS = (16, 128, 1024)
_FEW_GROUPS = 16  # up to here, each group is taken out and shrunk by itself
_ROOMY = (16, 17, 24, 32)
_ROOMY_ELEMENTS = 1 << 17


def shrink(case: Case, fails: Oracle[Case]) -> Case:
    """A case that fails, and that none of the steps here makes smaller. `case` must fail.

    The dtype and the kernel's form stay, and nothing becomes empty: those lead to other faults.
    """
    case = next((small for small in capped(case) if fails(small)), case)
    while True:
        before = case
        for step in (_plainer, _fewer_groups, _smaller):
            case = step(case, fails)
        if case == before:
            return case


def capped(case: Case) -> Iterator[Case]:
    """The case with all its large sizes cut at once, the smallest first."""
    for cap in _CAPS:
        large = [factor for factor in sizes(case) if factor.value > cap and factor.name != "groups"]
        if large and (small := vary(case, [(factor, cap) for factor in large])):
            yield small


def roomy(case: Case, fails: Oracle[Case]) -> Case:
    """A failing case clear of its edges, where layouts differ and a rare error can show."""
    for place in range(len(sizes(case))):
        factor = sizes(case)[place]
        values = _ROOMY if factor.name in ("M", "N", "K", "rows of a group") else (3,)
        if factor.value >= values[0] or not factor.value:
            values = (2 * factor.value,)
        larger = (vary(case, [(factor, value)]) for value in values)
        cheap = (each for each in larger if each and each.elements <= _ROOMY_ELEMENTS)
        case = next(filter(fails, cheap), case)
    return case


def _plainer(case: Case, fails: Oracle[Case]) -> Case:
    for factor in choices(case):
        wanted = [] if factor.plain in (None, factor.value) else [factor.plain]
        if factor.name == RANK and factor.value > 2:
            wanted = list(range(2, factor.value))
        elif factor.name == BATCH_RANK:
            wanted = list(range(factor.value))
        elif factor.name == "beta" and wanted and factor.value != 1:
            wanted.append(1.0)
        elif factor.value is Grad.ALL and not case.quantizes and len(case.gradients) > 1:
            wanted += [Grad.X, Grad.W]
        plainer = (vary(case, [(factor, value)]) for value in wanted)
        case = next((each for each in plainer if each and fails(each)), case)
    return case


def _fewer_groups(case: Case, fails: Oracle[Case]) -> Case:
    if not case.grouped:
        return case

    factor = Factor("groups", case.m, lambda case, groups: replace(case, m=groups))

    def with_groups(groups: tuple[int, ...]) -> bool | None:
        emptied = any(case.m) and not any(groups)
        return attempt(case, factor, groups, fails) if groups and not emptied else False

    groups = case.m[: fewest(len(case.m), lambda count: with_groups(case.m[:count]))]
    if len(groups) <= _FEW_GROUPS:
        groups = shortest(groups, with_groups)
    return replace(case, m=groups)


def _smaller(case: Case, fails: Oracle[Case]) -> Case:
    for name in [factor.name for factor in sorted(sizes(case), key=lambda each: -each.value)]:
        case = _least(case, next(each for each in sizes(case) if each.name == name), fails)
    for count in (3, 2):
        for equal in combinations(sizes(case), count):
            if len({factor.value for factor in equal}) == 1:
                smaller = _least(case, tied(list(equal)), fails)
                if smaller != case:
                    return smaller
    if case.grouped and len(case.m) <= _FEW_GROUPS:
        for place, size in enumerate(case.m):
            case = _least(case, Factor("group", size, partial(put_size, place)), fails)
    return case


def _least(case: Case, factor: Factor, fails: Oracle[Case]) -> Case:
    value = smallest(factor.value, lambda value: attempt(case, factor, value, fails))
    return factor.put(case, value)
