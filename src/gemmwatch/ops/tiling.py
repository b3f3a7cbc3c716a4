"""A large case as a small one that repeats.

Along each long axis the operands repeat, and one factor of every sum along it changes sign half way
through each period. Whole periods then cancel, so the large result is the small one, repeated. No
term is zero, no sum is large, and the host only copies and compares.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from os import cpu_count
from typing import Any

import numpy as np

from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import REPEATING
from gemmwatch.oracle.formats import Array
from gemmwatch.oracle.rng import Shape

# Half periods, in values or in blocks of a format. Each is prime, so that an index which is off by
# a power of two, or by any number of tiles but a multiple of it, meets another value.
_HALVES = (11, 13, 19, 23, 29)
_HALVES_IN_BLOCKS = (3, 5, 7)
AXES = "brmnk"  # b is an axis of a batch, and r one of a batch that is added up
_CHUNK = 1 << 20  # elements for a thread to copy or compare at a time
_THREADS = min((cpu_count() or 1) // 2, 8)  # two workers share the cores; 8 fill the memory bus


@dataclass(frozen=True)
class Stretch:
    """A part of an axis of the small case. The large one has `repeats` more periods there."""

    start: int
    size: int
    period: int
    repeats: int
    block: int = 1

    @property
    def added(self) -> int:
        return self.repeats * self.period

    def over(self, extent: int) -> "Stretch":
        """For an array that has this many scales or packed words along the whole axis."""
        whole = self.size % self.block == 0
        period = self.period * extent // self.size if whole else self.period // self.block
        return Stretch(0, extent, period, self.repeats)


Stretches = dict[int, list[Stretch]]
"""By axis of one array."""


class Tiling:
    def __init__(self, case: Case, choice: int) -> None:
        """`choice` picks among the periods that suit an axis."""
        self.case = case
        self._axes: list[tuple[str, list[Stretch], dict[str, Any]]] = []
        formats = {name: case.format_of(name) for name in case.quantized}
        blocks = {"k": 1, "n": 1, "m": 1}
        for name, format in formats.items():
            blocks |= {"k": format.block or 1, "m" if name == "x" else "n": format.rows or 1}
        # A dy with stride 0 cannot change its sign.
        fields = ("k",) if case.layouts.get("dy") in REPEATING else ("k", "n", "m")
        sizes: dict[str, Any] = {}
        for field in fields[:2]:
            if stretch := _stretch(getattr(case, field), blocks[field], choice):
                sizes[field] = stretch.size
                self._axes.append((field, [stretch], {field: getattr(case, field)}))
        if "m" in fields and (blocks["m"] == 1 or len(case.m) == 1):
            sizes["m"] = self._shorten_rows(blocks["m"], choice)
        if case.batch and not {*REPEATING} & {*case.layouts.values()}:
            sizes["batch"] = self._shorten_dimensions(
                "batch", "r" if case.reduce else "b", 1, choice
            )
        self.small = replace(case, **sizes) if self._axes else case
        self._grown = [replace(self.small, **restored) for *_, restored in self._axes]

    def _shorten_rows(self, block: int, choice: int) -> tuple[int, ...]:
        """Each group is a stretch of one axis, and each leading dimension an axis of its own."""
        if not self.case.grouped:
            return self._shorten_dimensions("m", "m", block, choice)
        m = self.case.m
        found = [_stretch(size, block, choice) for size in m]
        short = tuple(each.size if each else size for each, size in zip(found, m, strict=True))
        starts = np.cumsum((0, *short)).tolist()
        placed = [replace(each, start=at) for each, at in zip(found, starts, strict=False) if each]
        self._axes += [("m", placed, {"m": m})] if placed else []
        return short

    def _shorten_dimensions(self, field: str, letter: str, block: int, choice: int) -> Shape:
        sizes: Shape = getattr(self.case, field)
        found = [_stretch(size, block, choice) for size in sizes]
        short = tuple(each.size if each else size for each, size in zip(found, sizes, strict=True))
        for at, each in enumerate(found):
            if each:
                restored = (*short[:at], sizes[at], *short[at + 1 :])
                self._axes.append((letter, [each], {field: restored}))
        return short

    def stretches(
        self, shape_of: Callable[[Case], Shape], actual: Shape, of: str = AXES
    ) -> Stretches:
        """Of a small array whose values have the shape `shape_of(self.small)`.

        Its `actual` shape is another if it holds scales or packed codes.
        """
        small, found = shape_of(self.small), {}
        for (field, stretches, _), grown in zip(self._axes, self._grown, strict=True):
            for axis, (short, long) in enumerate(zip(small, shape_of(grown), strict=True)):
                if short != long and field in of and actual[axis] > 1:
                    alike = actual[axis] == short
                    found[axis] = stretches if alike else [stretches[0].over(actual[axis])]
        return found


@lru_cache(maxsize=4096)
def _stretch(size: int, block: int, choice: int) -> Stretch | None:
    """What is left of a sum when its whole periods cancel must be neither nothing nor nearly so.

    That holds for the part past each power of two too, since that is what a kernel may drop.
    """

    def merit(half: int) -> tuple[bool, bool]:
        period = 2 * half * block
        tails = (
            size - (1 << level) for level in range(block.bit_length(), (size - 1).bit_length())
        )
        return period <= 4 * (size % period) <= 3 * period, all(tail % period for tail in tails)

    halves = _HALVES if block == 1 else _HALVES_IN_BLOCKS
    turn = choice % len(halves)
    period = 2 * block * max(halves[turn:] + halves[:turn], key=merit)
    repeats = size // period - 1
    return Stretch(0, size - repeats * period, period, repeats, block) if repeats > 0 else None


def make_periodic(
    array: Array, stretches: Stretches, negate: Callable[[Array], Array] | None
) -> None:
    """Repeat each stretch's first half period in place, every second time through `negate`."""
    for axis, parts in stretches.items():
        along = array.swapaxes(0, axis)
        for part in parts:
            half, span = part.period // 2, along[part.start : part.start + part.size]
            span[half : part.period] = negate(span[:half]) if negate else span[:half]
            span[part.period :] = span[: part.size - part.period]


def grown_shape(shape: Shape, stretches: Stretches) -> Shape:
    return tuple(n + sum(p.added for p in stretches.get(at, ())) for at, n in enumerate(shape))


def fill(target: Array, small: Array, stretches: Stretches) -> None:
    """Write the large array. The axis with the longest stride goes last, in the longest copies."""
    order = sorted(stretches, key=lambda axis: target.strides[axis])
    if not order:
        target[...] = small
    for axis in order:
        shape = grown_shape(small.shape, {axis: stretches[axis]})
        grown = target if axis == order[-1] else np.empty_like(target, shape=shape)
        into, source, done, shift = grown.swapaxes(0, axis), small.swapaxes(0, axis), 0, 0
        for part in stretches[axis]:
            first, rest = part.start + shift, into.shape[1:]
            into[done + shift : first] = source[done : part.start]
            periods = into[first : first + part.added].reshape(part.repeats, part.period, *rest)
            period = source[part.start : part.start + part.period]
            _by_chunks(np.copyto, periods, np.broadcast_to(period, periods.shape))
            done, shift = part.start, shift + part.added
        into[done + shift :] = source[done:]
        small = grown


def folded(large: Array, stretches: Stretches) -> Array | None:
    """The small array that `large` repeats, or None if it does not."""
    for axis in sorted(stretches, key=lambda axis: -abs(large.strides[axis])):
        along, kept, done, shift = large.swapaxes(0, axis), [], 0, 0
        for part in stretches[axis]:
            first = part.start + shift
            span = along[first : first + part.size + part.added]
            if not all(_by_chunks(_equal, span[part.period :], span[: -part.period])):
                return None
            kept.append(along[done : first + part.size])
            done, shift = first + len(span), shift + part.added
        large = np.concatenate([*kept, along[done:]]).swapaxes(0, axis)
    return large


def _equal(one: Array, other: Array) -> bool:
    """Bits are quicker to compare than half formats, but a zero may have either sign."""
    bits = f"u{one.itemsize}"
    return bool((one.view(bits) == other.view(bits)).all() or (one == other).all())


def _by_chunks(work: Callable[[Array, Array], Any], one: Array, other: Array) -> list[Any]:
    if one.size <= _CHUNK:
        return [work(one, other)]
    pairs = list(_chunks(one, other))
    return list((_pool().map if _THREADS > 1 else map)(work, *zip(*pairs, strict=True)))


def _chunks(one: Array, other: Array) -> Iterator[tuple[Array, Array]]:
    """Each is a run of `one`'s memory."""
    if one.size <= _CHUNK:
        yield one, other
        return
    axis = max(range(one.ndim), key=lambda at: (one.shape[at] > 1, abs(one.strides[at])))
    one, other = one.swapaxes(0, axis), other.swapaxes(0, axis)
    step = max(_CHUNK * len(one) // one.size, 1)
    for start in range(0, len(one), step):
        yield from _chunks(one[start : start + step], other[start : start + step])


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS)
