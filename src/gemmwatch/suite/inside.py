"""Generate cases inside a kernel's limits, from the suite's own cases of its op."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import combinations, product
from typing import Any

from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import DEFAULTS, Case, GroupedMM, Linear
from gemmwatch.ops.limits import LAYOUT_FIELDS, Domain, Limits, SizeLimit
from gemmwatch.ops.op_table import OPS
from gemmwatch.ops.scan_probe import is_scannable
from gemmwatch.oracle.formats import Dtype
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Scale
from gemmwatch.suite.budgets import BUDGETS, LONGEST, Axis, Budget
from gemmwatch.suite.features import LAYOUTS
from gemmwatch.suite.lattice import Lattice

Shape = tuple[tuple[int, ...] | int, int, int]
"""The rows or the groups, n and k."""

_EVERY_TILE = 18  # past two rounds of a loop that is unrolled eight times
_EVERY_ROW = 33  # decode kernels are specialised on each m up to 32
_OCTAVES = tuple(1 << power for power in range(5, 12))
_BANDS = ((1, 16), (17, 128), (129, 320))  # within a tile, a few tiles, and past the largest tile
_FEW = 6  # groups of a shape that has only rows; cases of a value that the suite's cases lack
_LEAST_CHECKED = 200  # full checks, where the suite has few cases of the kernel's form
_QUICK_LEVELS = 2  # a lattice's cost is that of its largest tensors, so this leaves a quarter
_GROWTH = 4  # a case that the limits have made so many times larger is only scanned


class Extent(Enum):
    WHOLE = auto()
    """Every shape in every dtype."""
    QUICK = auto()
    """The dtypes share the shapes out, and a smaller lattice stands for the whole one."""
    OPENING = auto()
    """As that, but with no lattice, so that it takes little time to generate."""


@dataclass(frozen=True)
class Sweep:
    """The cases of one kernel. Its *forms* are cases that stand for their layouts and options."""

    SMALL_ELEMENTS = 1 << 16  # a full check of so many takes a few milliseconds

    domain: Domain
    scale: Scale
    extent: Extent
    images: list[tuple[Case, Case]]
    """Each case of the suite, with the one inside the limits that it has become."""
    taken: list[Case]
    """Those of the latter that the kernel takes."""

    @cached_property
    def checked(self) -> list[Case]:
        grown = {
            new
            for old, new in self.images
            if new.elements > max(_GROWTH * old.elements, self.SMALL_ELEMENTS)
        }
        found = [case for case in self.taken if case not in grown]
        if self.extent is not Extent.WHOLE:
            alike = defaultdict(list)
            for case in found:
                alike[(*(getattr(case, n) for n in case.fields if n != "dtype"),)].append(case)
            found = [cases[turn % len(cases)] for turn, cases in enumerate(alike.values())]
        if (lacking := _LEAST_CHECKED - len(found)) > 0:
            by_size = sorted(self._shaped, key=lambda case: case.elements)
            small = [case for case in by_size if case.elements < self.SMALL_ELEMENTS]
            found += small[:: len(small) // lacking + 1] or by_size[:_FEW]
        return list(dict.fromkeys(found))

    @cached_property
    def scanned(self) -> list[Case]:
        """The smallest first. Those of an op that cannot be scanned are small enough to check."""
        checked, budget = {*self.checked}, BUDGETS[self.scale].less(-1, -1)  # room for ragged ones
        rest = [replace(case, calls=0) for case in self.taken if case not in checked]
        found = [
            case
            for case in dict.fromkeys(rest + self._shaped)
            if case not in checked
            and budget.fits(
                case.matrices * case.rows, case.n, case.k, case.matrices * len(case.groups)
            )
            and (case.elements < self.SMALL_ELEMENTS or is_scannable(case))
        ]
        return sorted(found, key=lambda case: case.rows * max(case.n, 1) * case.k)

    def like(self, cases: Sequence[Case]) -> list[Case]:
        """The nearest cases that the kernel takes. If none is of its op, their shapes serve."""
        limits = self.domain.limits
        found = [new for case in _own(limits, cases) for new in _fit(limits, case)]
        if not found:
            plain = [
                case for case in cases if case.grouped == limits.grouped and not case.quantized
            ]
            shapes = dict.fromkeys((case.m, case.n, case.k) for case in plain if case.n)
            firsts = [forms[0] for forms in self._forms]
            found = [
                case for form in firsts for shape in shapes for case in self._at(form, shape, 1)
            ]
        return _taken(self.domain, found)

    def drawn(self, rng: Rng, number: int) -> list[Case]:
        cases = (self._lattice.random_case(rng, self.scale) for _ in range(number))
        found = self._in_forms([self._shape_of(case) for case in cases], rng)
        return [each for each in found if each.elements < self.SMALL_ELEMENTS or is_scannable(each)]

    @cached_property
    def _shaped(self) -> list[Case]:
        shapes = [*_remainders(self._axes)]
        if self.extent is Extent.WHOLE:
            shapes += map(self._shape_of, self._lattice.cases(self.scale))
        elif self.extent is Extent.QUICK:
            budget = BUDGETS[self.scale]
            dear = 1 << budget.elements - _QUICK_LEVELS
            # Each of the dearest shapes comes in whole tiles and just past them. One is enough.
            shapes += [
                self._shape_of(case)
                for case in replace(self._lattice, less=_QUICK_LEVELS).cases(self.scale)
                if case.elements < dear or (case.rows * case.n * case.k).bit_count() > 1
            ]
            shapes += _extremes(self._axes, budget)
        return self._in_forms(shapes, Rng("forms"), shared=self.extent is not Extent.WHOLE)

    @cached_property
    def _forms(self) -> list[list[Case]]:
        """Of each dtype, the plainest first."""
        found: dict[str, dict[tuple[object, ...], Case]] = {}
        for case in self.taken or [new for _, new in self.images]:
            options = [getattr(case, name) for name in case.fields if name not in ("m", "n", "k")]
            if case.rows and not case.calls:
                key = (*options, *map(bool, case.m[:_FEW]))
                found.setdefault(case.dtype, {}).setdefault(key, case)

        def oddities(case: Case) -> int:
            return sum(getattr(case, name) != DEFAULTS[name] for name in case.fields)

        return [sorted(forms.values(), key=oddities) for forms in found.values()]

    @cached_property
    def _axes(self) -> list[SizeLimit]:
        """Of m, n and k, with the least multiple that the op itself needs in any form."""
        limits, forms = self.domain.limits, [form for each in self._forms for form in each]
        choices = [limits.sizes_of(form) for form in forms] or [dict(limits.axes)]
        return [
            min((axes.get(name, SizeLimit(most=1)) for axes in choices), key=lambda a: a.multiple)
            for name in "mnk"
        ]

    @cached_property
    def _lattice(self) -> Lattice:
        """Only its shapes are used."""
        template = (GroupedMM if self.domain.limits.grouped else Linear)(
            m=(1,), n=1, k=1, dtype=Dtype.FP32
        )
        m, n, k = (Axis(a.multiple, max(a.least, 1), min(a.most, LONGEST)) for a in self._axes)
        return Lattice(template, m=m, n=n, k=k)

    def _shape_of(self, case: Case) -> Shape:
        return case.m if case.grouped else case.rows, case.n, case.k

    def _in_forms(self, shapes: Sequence[Shape], rng: Rng, shared: bool = False) -> list[Case]:
        """Each shape in each dtype, or in one. Half have plain layouts, as fast paths want."""
        found = []
        for place, forms in enumerate(self._forms):
            turns = rng.below(1 << 20, (len(shapes),)).tolist()
            for at, (turn, shape) in enumerate(zip(turns, shapes, strict=True)):
                # A Latin square: beside each size, every band of another axis meets every dtype.
                if not shared or (at + at // len(_BANDS)) % len(self._forms) == place:
                    found += self._at(forms[turn // 2 % len(forms)], shape, turn)
        return _taken(self.domain, found)

    def _at(self, form: Case, shape: Shape, turn: int) -> list[Case]:
        m, n, k = shape
        sizes: dict[str, object] = {
            "m": _spread(form, m) if isinstance(m, int) else m,
            "n": n,
            "k": k,
        }
        sizes["batch"] = tuple(min(size, 2) for size in form.batch)
        plain = {name: DEFAULTS[name] for name in LAYOUT_FIELDS} if turn % 2 else {}
        changes = {name: value for name, value in (sizes | plain).items() if name in form.fields}
        return _fit(self.domain.limits, form, turn, **changes)


def sweep_of(domain: Domain, cases: Sequence[Case], scale: Scale, extent: Extent) -> Sweep:
    """Raises `CannotRun` if the kernel takes no case at all."""
    cases = _nearest(domain.limits, cases)
    images = _images(domain.limits, cases)
    tried = [new for _, new in images]
    taken = _taken(domain, tried)
    if (limits := _narrowed(domain.limits, tried, taken)) != domain.limits:
        domain, images = replace(domain, limits=limits), images + _images(limits, cases)
        taken = _taken(domain, [new for _, new in images])
    sweep = Sweep(domain, scale, extent, images, taken)
    if not sweep.checked:
        raise CannotRun(f"the kernel {domain.name} takes no case: {_why_none(domain, cases)}")
    return sweep


def _own(limits: Limits, cases: Sequence[Case]) -> list[Case]:
    return [case for case in cases if (case.op, case.grouped) == (limits.op, limits.grouped)]


def _nearest(limits: Limits, cases: Sequence[Case]) -> list[Case]:
    """Those of the kernel's op and grouping. Where the suite has none, others stand in."""
    required = OPS[limits.op].required
    return (
        _own(limits, cases)
        or [case for case in cases if case.op == limits.op]
        or [case for case in cases if OPS[case.op].required == required]
    )


def _images(limits: Limits, cases: Sequence[Case]) -> list[tuple[Case, Case]]:
    """Every value that the kernel takes gets some, even if the cases lack it."""
    found = [(old, new) for turn, old in enumerate(cases) for new in _fit(limits, old, turn)]
    free = {"dtype": tuple(Dtype)} | {
        name: LAYOUTS for name in LAYOUT_FIELDS if name in OPS[limits.op].optional
    }
    for name, values in (free | dict(limits.choices)).items():
        seen = {getattr(new, name) for _, new in found}
        some = found[:: len(found) // _FEW + 1]
        for value in (value for value in values if value not in seen):
            found += [
                (old, new) for old, case in some for new in _fit(limits, case, 0, **{name: value})
            ]
    return found


def _fit(limits: Limits, case: Case, turn: int = 0, **changes: Any) -> list[Case]:
    with suppress(CannotRun):
        return [limits.fit(case, turn, **changes)]
    return []


def _taken(domain: Domain, cases: Iterable[Case]) -> list[Case]:
    cases = list(dict.fromkeys(cases))
    return [case for case, no in zip(cases, domain.refusals(cases), strict=True) if not no]


def _narrowed(limits: Limits, tried: Sequence[Case], taken: Sequence[Case]) -> Limits:
    """The limits with the multiples that a predicate implies, going by the cases that it let by."""

    def step(cases: Sequence[Case], name: str) -> int:
        return math.gcd(*(math.gcd(*c.groups) if name == "m" else getattr(c, name) for c in cases))

    steps = {name: step(taken, name) for name in "mnk" if name in limits.axes}
    found = {
        name: replace(limits.axes[name], multiple=multiple)
        for name, multiple in steps.items()
        if multiple > step(tried, name)
    }
    return replace(limits, axes={**limits.axes, **found})


def _why_none(domain: Domain, cases: Sequence[Case]) -> str:
    limits, reasons = domain.limits, Counter[str]()
    fitting = []
    for turn, case in enumerate(cases):
        try:
            fitting.append(limits.fit(case, turn))
        except CannotRun as error:
            reasons[str(error)] += 1
    if reasons := Counter(domain.refusals(fitting)) or reasons:
        return reasons.most_common(1)[0][0] or "every one would be too large"
    return f"the suite has no case like those of {limits.op}"


def _remainders(axes: Sequence[SizeLimit]) -> Iterator[Shape]:
    """Each small count of tiles on each axis, beside each band of sizes on both other axes."""
    bands = [[*dict.fromkeys(_band(axis, at) for at in range(len(_BANDS)))] for axis in axes]
    draws = iter(Rng("remainders").below(1 << 20, (1 << 13,)).tolist())
    for place, axis in enumerate(axes):
        for size in _sizes(axis, _EVERY_ROW if place == 0 and axis.multiple == 1 else _EVERY_TILE):
            for chosen in product(*bands[:place], [range(size, size + 1)], *bands[place + 1 :]):
                m, n, k = (band[next(draws) % len(band)] for band in chosen)
                yield m, n, k


def _extremes(axes: Sequence[SizeLimit], budget: Budget) -> Iterator[Shape]:
    """Each axis, each two and all three just past the largest power of two that the budget has."""
    for grown in (each for count in (1, 2, 3) for each in combinations(range(3), count)):
        for level in reversed(range(LONGEST.bit_length())):
            sizes = [_near(axis, 1 << level if at in grown else 2) for at, axis in enumerate(axes)]
            if budget.fits(*sizes):
                m, n, k = (_near(axes[at], size + (at in grown)) for at, size in enumerate(sizes))
                yield m, n, k
                break


def _near(axis: SizeLimit, size: int) -> int:
    return axis.fit(min(max(size, axis.least), axis.sizes[-1]))


def _sizes(axis: SizeLimit, tiles: int) -> list[int]:
    """The first few, those round each power of two and halfway to the next, and the last two."""
    marks = [axis.fit(size) for octave in _OCTAVES for size in (octave, octave * 3 // 2)]
    near = [mark + gap * axis.multiple for mark in marks for gap in (-1, 0, 1)]
    ends = axis.sizes[-2:] if axis.most < LONGEST else ()
    return sorted(size for size in {*axis.sizes[:tiles], *near, *ends} - {0} if size in axis.sizes)


def _band(axis: SizeLimit, place: int) -> range:
    """Where a tile is as wide as a band, the bands are one, two and three tiles."""
    sizes, (low, high) = axis.sizes[0 in axis.sizes :], _BANDS[place]
    first, last = (len(range(sizes.start, end, sizes.step)) for end in (low, high + 1))
    first = min(max(first, place), len(sizes) - 1)
    return sizes[first : max(last, first + 1)]


def _spread(form: Case, rows: int) -> tuple[int, ...]:
    """In a grouped case the largest group gets the rows, and the other groups no more."""
    if not form.grouped:
        return (1,) * (len(form.m) - 1) + (rows,)
    groups = form.m[:_FEW]
    return tuple(rows if size == max(groups) else min(size, rows) for size in groups)
