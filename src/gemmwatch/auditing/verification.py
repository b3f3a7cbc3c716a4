"""Judge the claims of one call, reading its tensors a tile at a time."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from heapq import nsmallest
from itertools import product as combinations

import numpy as np

from gemmwatch.auditing import checksums
from gemmwatch.auditing.checksums import BLOCK, Folds, Left
from gemmwatch.auditing.claims import Claim
from gemmwatch.auditing.comparison import compare, needs_rms
from gemmwatch.auditing.remote import Remote
from gemmwatch.auditing.stacks import Plain, Stack, Values, read
from gemmwatch.oracle.contract import Bound
from gemmwatch.oracle.formats import Array
from gemmwatch.oracle.product import ORIGIN, Example, Product
from gemmwatch.oracle.real import RMS_NEEDS
from gemmwatch.oracle.rng import Rng

_TILE = 1 << 20  # elements of the right operand and the result in one read, or up to twice that
_LEFT = 1 << 23  # elements of the left operand that are held at a time
_TALLEST = 4096  # rows of a tile, so that it is still some blocks wide
_WINDOW_ROWS = 16
_FOLLOWED = 2  # blocks of a tile, the furthest off, whose elements are compared

# Most later calls get one window, as a fault that strikes now and then usually ruins all. One in
# eight gets a tile, and so does any call that is so small that the exchange costs as much.
_TILE_PERIOD, _SMALL_CALL, _SAMPLED_ROWS = 8, 1 << 17, 256

_SIDE = 96  # up to which the oracle compares every row and column
_EXTENT = 1 << 32  # multiply-adds, to find out how far a fault reaches; about a second
_EXTENT_WINDOWS = 1024

Window = tuple[slice, slice, slice]
"""Entries, rows and columns of a claim."""
Held = dict[str, Values]


@dataclass
class Wrong:
    """Rows are those of the result with its leading dimensions as one."""

    example: Example
    excess: str
    claim: Claim
    at: tuple[int, int, int]
    """The example's entry, row and column in that claim."""
    elements: int = 0
    compared: int = 0
    rows: set[int] = field(default_factory=set)
    columns: set[int] = field(default_factory=set)


class Verification:
    """It stops at the first window that is wrong."""

    def __init__(
        self, remote: Remote, bound: Bound, rng: Rng, folds: Folds, weight: Hashable
    ) -> None:
        """`weight` names the right operand among `folds`, if it will be used again."""
        self._remote, self._bound, self._rng = remote, bound, rng
        self._folds, self._weight = folds, weight
        self.judged, self.is_whole = 0, False
        self.wrong: Wrong | None = None
        self.non_finite = ""
        """The first tensor that was seen to hold NaN or infinity through no fault of the kernel."""

    def whole(self, claims: Sequence[Claim]) -> None:
        """Every element is in a checksum, and a window of each claim is compared closely."""
        self.is_whole = True
        for claim in claims:
            entries, m, n, k = claim.sizes
            height = min(m, _TALLEST, max(_LEFT // max(k, 1), 1))
            depth = max(_TILE // ((k + m) * n + m * k), 1)
            bands = list(combinations(_cut(entries, depth), _cut(m, height)))
            columns = _columns(n, k, height)
            close = self._rng.index(len(bands)), self._rng.index(len(columns))
            for index, band in enumerate(bands):
                self._band(claim, band, columns, close[1] if index == close[0] else None)
                if self.wrong:
                    return

    def sample(self, claims: Sequence[Claim]) -> None:
        if not claims:
            return
        claim = claims[self._rng.index(len(claims))]
        entries, m, n, k = claim.sizes
        if entries * ((k + m) * n + m * k) <= _SMALL_CALL:
            self.whole([claim])
            self.is_whole = len(claims) == 1
            return
        entry = self._span(entries, 1)
        if self._rng.index(_TILE_PERIOD):
            height, width = self._window_shape(claim)
            self._compare(claim, (entry, self._span(m, height), self._span(n, width)))
        else:
            tiles = _columns(n, k, min(m, _SAMPLED_ROWS))
            band, tile = (entry, self._span(m, _SAMPLED_ROWS)), tiles[self._rng.index(len(tiles))]
            self._band(claim, band, [tile], close=0)

    def measure_extent(self) -> Wrong:
        """Compare every element of the wrong claim, or of as much round the example as is quick."""
        first = self.wrong
        assert first
        claim, (entries, m, n, k) = first.claim, first.claim.sizes
        height = min(m, _SIDE)
        width = max(_SIDE, self._window_shape(claim)[1])
        most = min(max(_EXTENT // (height * width * max(k, 1)), 1), _EXTENT_WINDOWS)

        def distance(window: tuple[slice, ...]) -> list[float]:
            pairs = zip(window, first.at, strict=True)
            return [max(span.start - at, at - span.stop + 1, 0) for span, at in pairs]

        self.wrong = whole = replace(first, elements=0, rows=set(), columns=set())
        self.judged = 0
        windows = combinations(_cut(entries, 1), _cut(m, height), _cut(n, width))
        for window in nsmallest(most, windows, key=distance):
            self._compare(claim, window)
        whole.compared = self.judged
        return whole if whole.elements >= first.elements else first

    def _band(
        self, claim: Claim, band: tuple[slice, slice], tiles: list[slice], close: int | None
    ) -> None:
        """Tiles side by side, which share their left operand. Tile `close` gets a window too."""
        left: list[Left] = []
        for index, columns in enumerate(tiles):
            if self.wrong:
                return
            whole = (*band, columns)
            tile = claim.part(*whole)
            entries, m, n, _ = tile.sizes
            if entries == 1 and max(m, n) <= _SIDE:
                self._compare(claim, whole)
                continue
            fold = self._folds.get(self._key(tile))
            stacks = vars(tile) | {"a": None if left else tile.a}
            stacks["b"] = tile.b if fold is None else None
            if index == close:  # in the same exchange, since each costs as much as a window
                window = self._window(claim, whole, map(self._rng.index, (entries, m, n)))
                held, near = self._read(stacks, vars(claim.part(*window)))
                self._compare(claim, window, near)
            else:
                [held] = self._read(stacks)
            left += [] if left else [Left(held["a"].values)]
            for at in self._suspects(self._excess(tile, left[0], held, fold)):
                if not self.wrong:
                    self._compare(claim, self._window(claim, whole, at))

    def _window(self, claim: Claim, tile: Window, at: Iterable[int]) -> Window:
        """The one that starts at this entry, row and column of a tile, or as near as fits."""
        lengths = 1, *self._window_shape(claim)
        wanted = (span.start + index for span, index in zip(tile, at, strict=True))
        starts = map(_start, wanted, lengths, claim.sizes)
        entry, rows, columns = (slice(a, a + b) for a, b in zip(starts, lengths, strict=True))
        return entry, rows, columns

    def _key(self, tile: Claim) -> Hashable:
        return self._weight and (self._weight, tile.b.box)

    def _excess(self, tile: Claim, left: Left, held: Held, fold: Array | None) -> Array:
        """Of each block's checksum. `held` lacks the right operand if its `fold` was kept."""
        got, addend = held["got"].values, held["addend"].values if tile.addend else None
        if fold is not None:
            excess = checksums.excess(left, fold, got, addend, self._bound)
            if (excess <= 1).all():
                self.judged += got.size
                return excess
            got = got.copy()  # the next read takes its memory
            [held] = self._read({"b": tile.b})
        fold = checksums.folded(held["b"].values)
        if key := self._key(tile):
            self._folds.keep(key, fold)
        excess = checksums.excess(left, fold, got, addend, self._bound)
        self.judged += got.size * int(np.count_nonzero(~np.isnan(excess))) // excess.size
        return excess

    def _suspects(self, excess: Array) -> list[tuple[int, ...]]:
        """The blocks that are furthest off, and one whose operands are not finite."""
        off = np.flatnonzero(excess > 1)
        found = [*off[np.argsort(-excess.flat[off])[:_FOLLOWED]]]
        found += [] if self.non_finite else [*np.flatnonzero(np.isnan(excess))[:1]]
        places = (np.unravel_index(index, excess.shape) for index in found)
        return [(int(entry), int(row), int(block) * BLOCK) for entry, row, block in places]

    def _window_shape(self, claim: Claim) -> tuple[int, int]:
        _, m, _, k = claim.sizes
        height = min(m, _WINDOW_ROWS)
        return height, max(BLOCK, -(-RMS_NEEDS // height) if needs_rms(self._bound, k) else 0)

    def _span(self, size: int, length: int) -> slice:
        """Each index is about as likely as another to be in it, and those at the ends more."""
        start = _start(self._rng.index(size + length - 1) - length + 1, length, size)
        return slice(start, start + length)

    def _read(self, *groups: dict[str, Stack | None]) -> list[Held]:
        """In one exchange. `addend` is scaled, and is a copy in float64."""
        stacks = [stack for group in groups for stack in group.values() if stack]
        values = iter(read(self._remote, stacks))
        found = [{name: next(values) for name in group if group[name]} for group in groups]
        for held in found:
            if addend := held.get("addend"):
                scaled = np.multiply(addend.values, self._bound.beta, dtype=np.float64)
                held["addend"] = Values(scaled)
        return found

    def _compare(self, claim: Claim, window: Window, held: Held | None = None) -> None:
        held = held or self._read(vars(claim.part(*window)))[0]
        a, b, got = (held[name].values.astype(np.float64) for name in ("a", "b", "got"))
        a *= self._bound.alpha
        bias, reach = held["addend"].values if claim.addend else None, held["b"].reach
        product = Product(got, ORIGIN, ORIGIN, a, b, bias, reach() if reach else None)
        found = compare(product, self._bound, self._rng)
        tally, (entry, top, left) = found.tally, (span.start for span in window)
        self.judged += tally.judged
        if found.non_finite and not self.non_finite:
            stack = getattr(claim, "addend" if found.non_finite == "bias" else found.non_finite)
            self.non_finite = stack.source.name
        if not (example := tally.example):
            return
        source, box = claim.got.source, claim.got.box
        assert isinstance(source, Plain)

        def rows_of(rows: list[int]) -> list[int]:
            in_source = np.array(rows) + top + box[1].start
            return list(source.rows_in_tensor(box[0][entry], in_source).tolist())

        at = entry, example.row + top, example.column + left
        example = replace(example, row=rows_of([example.row])[0], column=box[2][at[2]])
        self.wrong = self.wrong or Wrong(example, found.excess, claim, at, compared=tally.judged)
        self.wrong.elements += tally.wrong
        self.wrong.rows.update(rows_of([*tally.rows]))
        self.wrong.columns.update(box[2][left + column] for column in tally.columns)


def _columns(n: int, k: int, height: int) -> list[slice]:
    """The width is a power of two, so that calls with a similar m share their folds."""
    return _cut(n, max(1 << (_TILE // (k + height)).bit_length(), BLOCK))


def _cut(size: int, length: int) -> list[slice]:
    return [slice(start, start + length) for start in range(0, size, length)]


def _start(wanted: int, length: int, size: int) -> int:
    """Of a span that stays within an axis."""
    return max(min(wanted, size - length), 0)
