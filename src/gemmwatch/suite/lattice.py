"""The shapes that the scan visits. docs/scan.md states the guarantee that they give."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, product
from typing import Any

from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import Case
from gemmwatch.ops.ids import seed_of
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Scale
from gemmwatch.suite.budgets import ALIGNED, BUDGETS, Axis, Budget, Sizes, frontier
from gemmwatch.suite.features import one_of
from gemmwatch.suite.models import expert_layers, layers

_GROUPS_LEVEL = 10  # DeepSeek-V3 has 256 experts and Kimi K2 384; torch's kernel takes 1,023
_THIN = 2  # the level up to which libraries use matrix-vector kernels in any case
_DECODE_LEVELS = 7  # servers decode up to about 128 rows at once, with a kernel for each octave
_FEW_GROUPS = 8
_TILE = 128  # rows
# By how much sizes pass a power of two, in turn. 0 leaves them whole.
_STEPS = (1, 0, ALIGNED, 1, 0, _TILE // 2, 1, 0, 2 * ALIGNED)
_NEAR_EXTENTS = 6  # from 2, these reach the primes that divide every second odd number


# Every combination of octaves is visited if each level is at most the first of these. Along one
# longer axis, up to the second, it is visited if the levels add up to at most the third.
_SMALL = {Scale.CPU: (8, 13, 18), Scale.LAPTOP: (9, 14, 22), Scale.SERVER: (10, 14, 24)}


@dataclass(frozen=True)
class Lattice:
    """One case at every size. Its own sizes play no part."""

    template: Case
    forms: Sequence[Mapping[str, Any]] = ({},)
    """Values of other fields, such as a layout or a bias, that the shapes take in turn.

    Each shape of the frontier comes twice, and takes two in a row.
    """
    m: Axis = field(default_factory=Axis)
    """Of the rows in all, or if its multiple is above 1, of each group."""
    n: Axis = field(default_factory=Axis)
    k: Axis = field(default_factory=Axis)
    splits: Sequence[tuple[int, ...]] = ((-1,),)
    """Leading dimensions for the rows, as `reshape` takes them, which the shapes take in turn."""
    less: int = 0
    """Levels to take off the budget, for a kernel that is slow or a variant of another."""

    def __post_init__(self) -> None:
        if not (self.forms and self.splits) or any(each.count(-1) != 1 for each in self.splits):
            raise CannotRun("a lattice needs a form and a split, and each split needs one -1")

    def cases(self, scale: Scale) -> list[Case]:
        """The smallest first."""
        rng = Rng(f"lattice {seed_of(self.template)}")
        budget = BUDGETS[scale].less(self.less, self.less)
        middle = budget.second
        thin = Budget(middle.elements, middle.elements)
        any_form = [
            *self._small(scale, budget, rng),
            *self._varied(levels for levels in self._frontier(thin, 0) if min(levels[:3]) < _THIN),
            *self._varied(self._frontier(middle)),
        ]
        forward = [form for form in self.forms if "grad" not in form] or self.forms
        plain = [form for form in forward if not form.keys() & {"x", "w"}] or forward
        found = [
            self._case(shape, forms[turn % len(forms)], turn, rng)
            for shapes, forms in (
                (any_form, self.forms),
                (self._top(budget), self.forms),
                (self._varied(self._few_rows(budget)), forward),
                (dict.fromkeys(self._of_models(budget)), plain),
            )
            for turn, shape in enumerate(shapes)
        ]
        return sorted(dict.fromkeys(found), key=lambda case: case.rows * case.n * case.k)

    def samples(self) -> list[Case]:
        """A small case in each form, on which a mistake shows at once."""
        shape = self._whole((1, 1, 1, 1))
        return [self._case(shape, form, 0, Rng("")) for form in self.forms]

    def random_case(self, rng: Rng, scale: Scale) -> Case:
        """Log-uniform under a random shape of the frontier, and often at or beside a power of 2."""
        largest = self._frontier(BUDGETS[scale].less(self.less, self.less))
        *top, groups = one_of(rng, largest or [(*(axis.levels[0] for axis in self._axes), 0)])
        sizes = []
        for axis, highest in zip(self._axes, top, strict=True):
            level = highest - min(rng.index(highest + 1), rng.index(highest + 1))
            inside = axis.within(max(level - 1, 0), rng)
            beside = axis.legal((1 << level) - 1), axis.legal(1 << level), axis.ragged(level)
            sizes.append(one_of(rng, (*beside, inside, inside, inside)))
        rows, n, k = sizes
        many = 1 + rng.index(1 << rng.index(groups + 1))
        return self._case((rows, n, k, many), one_of(rng, self.forms), rng.index(1 << 30), rng)

    @property
    def _axes(self) -> tuple[Axis, Axis, Axis]:
        return self.m, self.n, self.k

    def _frontier(self, budget: Budget, groups: int = _GROUPS_LEVEL) -> list[Sizes]:
        levels = (axis.levels for axis in self._axes)
        return frontier(budget, *levels, range(groups + 1 if self.template.grouped else 1))

    def _whole(self, levels: Sizes) -> Sizes:
        rows, n, k = (axis.legal(1 << at) for axis, at in zip(self._axes, levels, strict=False))
        return rows, n, k, 1 << levels[3]

    def _past(self, levels: Sizes, step: int = 1) -> Sizes:
        rows, n, k = (axis.ragged(at, step) for axis, at in zip(self._axes, levels, strict=False))
        return rows, n, k, (1 << levels[3]) - (levels[3] == _GROUPS_LEVEL)

    def _varied(self, shapes: Iterable[Sizes]) -> Iterator[Sizes]:
        """In turn odd, whole, and aligned but past a whole tile."""
        for levels, step in zip(shapes, cycle(_STEPS)):
            yield self._past(levels, step) if step else self._whole(levels)

    def _few_rows(self, budget: Budget) -> Iterator[Sizes]:
        """The largest matrices, beside one row or one column. Smaller ones beside a few rows."""
        if self.template.grouped:  # its frontiers give most groups only a few rows
            return
        rows, n, k = (axis.levels for axis in self._axes)
        yield from frontier(budget, rows[:1], n, k, range(1))
        yield from frontier(budget, rows, n[:1], k, range(1))
        lowest = min((levels[0] for levels in self._frontier(budget)), default=0)
        for level in range(rows[0] + 1, min(lowest, _DECODE_LEVELS)):
            yield from frontier(budget.less(0, 2), range(level, level + 1), n, k, range(1))

    def _top(self, budget: Budget) -> Iterator[Sizes]:
        """A grouped shape comes with all the groups that fit, and again with one large group."""
        for at, (rows, n, k, _) in enumerate(self._frontier(budget, 0)):
            levels = rows, n, k, min(budget.elements - n - k, _GROUPS_LEVEL) * self.template.grouped
            many, few = (self._past, self._whole) if at % 2 else (self._whole, self._past)
            yield many(levels)
            yield *few(levels)[:3], min(1 << levels[3], _FEW_GROUPS)

    def _small(self, scale: Scale, budget: Budget, rng: Rng) -> Iterator[Sizes]:
        """2 stands beside 3, so that an octave is met whether it holds its lower end or not."""
        each, longest, total = _SMALL[scale]
        each, total = each - self.less // 3, total - self.less
        choices = (
            [(level, 0) for level in axis.levels if level <= max(longest, axis.levels[0])]
            + [(1, 2)] * (axis.legal(2) == 2)
            for axis in self._axes
        )
        for shape in product(*choices):
            levels = [level for level, _ in shape]
            above = (
                at - max(each, axis.levels[0]) for at, axis in zip(levels, self._axes, strict=True)
            )
            # A kernel whose least sizes are past the budget still gets those.
            least = levels == [axis.levels[0] for axis in self._axes]
            small = max(above) <= 0 or sum(levels) <= total
            if least or (small and budget.fits(*(1 << level for level in levels))):
                rows, n, k = (
                    size or axis.within(level, rng)
                    for axis, (level, size) in zip(self._axes, shape, strict=True)
                )
                yield rows, n, k, 1 + rng.index(1 << rng.index(5))

    def _of_models(self, budget: Budget) -> Iterator[Sizes]:
        """At decode, alone and in a batch, and at the longest prefill that fits."""
        for n, k, groups, batches in expert_layers() if self.template.grouped else layers():
            if (n, k) == (self.n.legal(n), self.k.legal(k)):
                legal = map(self.m.legal, batches)
                fitting = [
                    (rows, n, k, groups) for rows in legal if budget.fits(rows, n, k, groups)
                ]
                yield from fitting[:2] + fitting[-1:]

    def _case(self, shape: Sizes, form: Mapping[str, Any], turn: int, rng: Rng) -> Case:
        rows, n, k, groups = shape
        if self.template.grouped:
            m = _routed(rows, groups, self.m.multiple, rng)
        else:
            m = _split(rows, self.splits[turn % len(self.splits)])
        return replace(self.template, m=m, n=n, k=k, **form)


def _split(rows: int, split: tuple[int, ...]) -> tuple[int, ...]:
    """An extent that does not divide the rows gives way to the next few, and at last to 1."""
    extents = []
    for wanted in split:
        near = range(abs(wanted), abs(wanted) + _NEAR_EXTENTS)
        extents.append(next((extent for extent in near if rows % extent == 0), 1))
        rows //= extents[-1]
    extents[split.index(-1)] = rows
    return tuple(extents)


def _routed(rows: int, groups: int, multiple: int, rng: Rng) -> tuple[int, ...]:
    """Among few groups one has all the rows, and two a few more. Many share them, but for one.

    Rows that are a power of two go in whole tiles, as far as they can.
    """
    unit = max(multiple, min(_TILE, rows // (4 * groups)) if rows.bit_count() == 1 else 1)
    unit = unit if rows % unit == 0 == unit % multiple else multiple
    units = rows // unit
    if groups <= _FEW_GROUPS:
        sizes = [units, 0, *[int(units >= 16)] * 2, *[0] * _FEW_GROUPS][:groups]
    else:
        busy = min(groups - 1, units)
        share, more = divmod(units, busy)
        sizes = [share + 1] * more + [0] * (groups - busy) + [share] * (busy - more)
    turn = rng.index(groups)
    return tuple(size * unit for size in sizes[turn:] + sizes[:turn])
