"""A claimed matrix product, and a tally of where claims were wrong."""

from dataclasses import dataclass, field

import numpy as np

from gemmwatch.oracle.formats import Array

ORIGIN = np.zeros(1, np.int64)
MAP_CELLS = 16


@dataclass(frozen=True)
class Slab:
    """Equal-sized parts of an output: `got[i]` is of `groups[i]` and starts at `first_rows[i]`."""

    got: Array
    groups: Array
    first_rows: Array


@dataclass(frozen=True)
class Product(Slab):
    """The claim that `got == a @ b + bias`. Any alpha is already in `a`, and any beta in `bias`."""

    a: Array
    b: Array
    bias: Array | None = None
    """One row, or an array of `got`'s shape."""
    reach: Array | None = None
    """If the elements of `b` are sums whose parts may be multiplied apart, those parts' sizes."""

    def bias_at(self, rows: Array | slice, columns: Array | slice = slice(None)) -> Array | None:
        """For these rows and columns of every entry."""
        if self.bias is None:
            return None
        return (self.bias if self.bias.ndim == 1 else self.bias[:, rows])[..., columns]


@dataclass(frozen=True)
class Expected:
    """The legal values of one output."""

    wanted: Array
    allowed: Array
    """The largest legal error, or NaN where any value is. For integers, the bits that count."""


@dataclass(frozen=True)
class Example:
    group: int
    row: int
    column: int
    got: float
    wanted: float
    allowed: float


@dataclass(frozen=True)
class Spots:
    """`counts[i, j]` elements are wrong in the j-th share of row `rows[i]` of group `groups[i]`."""

    groups: Array
    rows: Array
    counts: Array


def cell_of(index: Array, length: int) -> Array:
    """Which of at most `MAP_CELLS` even shares of an axis each index lies in."""
    cells: Array = index * min(length, MAP_CELLS) // length
    return cells


@dataclass
class Tally:
    """The wrong elements of one output of one call, and the size of its error."""

    judged: int = 0
    wrong: int = 0
    groups: set[int] = field(default_factory=set)
    rows: set[int] = field(default_factory=set)
    columns: set[int] = field(default_factory=set)
    spots: list[Spots] = field(default_factory=list)
    example: Example | None = None
    squared_error: float = 0.0
    squared_rounding: float = 0.0
    shrinkage: float = 0.0
    """The sum of the errors toward zero, each times half an ULP of its result."""
    squared_shrinkage: float = 0.0
    worst: float = 0.0
    """Of real-valued products, as `worst_error` measures it."""

    @property
    def error(self) -> float:
        """RMS error over that of a correctly rounded result; 0 if nothing was measured."""
        return (self.squared_error / self.squared_rounding) ** 0.5 if self.squared_rounding else 0.0

    def add(
        self,
        slab: Slab,
        rows: Array,
        columns: Array,
        bad: Array,
        wanted: Array,
        allowed: Array | float = 0.0,
    ) -> None:
        """Count `bad`, a mask over the given rows and columns of every entry of `slab`."""
        if not bad.any():
            return
        entries, hit_rows = np.nonzero(bad.any(axis=2))
        self.wrong += int(np.count_nonzero(bad))
        cells, hit = cell_of(columns, slab.got.shape[-1]), bad[entries, hit_rows]
        counts = np.stack([hit[:, cells == cell].sum(axis=1) for cell in range(MAP_CELLS)], axis=1)
        spots = Spots(slab.groups[entries], slab.first_rows[entries] + rows[hit_rows], counts)
        self.spots.append(spots)
        self.groups.update(spots.groups.tolist())
        self.rows.update(spots.rows.tolist())
        self.columns.update(columns[bad.any(axis=(0, 1))].tolist())
        if self.example is None:
            at = np.unravel_index(bad.argmax(), bad.shape)
            entry, row, column = at[0], rows[at[1]], columns[at[2]]
            self.example = Example(
                group=int(slab.groups[entry]),
                row=int(slab.first_rows[entry] + row),
                column=int(column),
                got=float(slab.got[entry, row, column]),
                wanted=float(wanted[at]),
                allowed=float(np.broadcast_to(allowed, bad.shape)[at]),
            )
