"""How large a scanned shape may be, and the largest shapes within that.

An axis's *level* is the exponent of a power of two. A budget limits the levels of a shape, and its
*frontier* is the shapes in which no level can rise. Any thresholds within the budget lie under one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

from gemmwatch.errors import CannotRun
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Scale

Sizes = tuple[int, int, int, int]
"""Rows, n, k and the number of groups; or the level of each."""

LONGEST = 1 << 21
ALIGNED = 8  # elements of a half format in the 16 bytes that vector loads want


@dataclass(frozen=True)
class Budget:
    """Each field is a level."""

    work: int
    """Of a shape's multiply-adds."""
    elements: int
    """Of its largest tensor."""

    def less(self, work: int, elements: int) -> "Budget":
        return Budget(self.work - work, self.elements - elements)

    @property
    def second(self) -> "Budget":
        """A kernel too slow for this budget, or a device too small, still gets that frontier."""
        return self.less(4, 3)

    def fits(self, rows: int, n: int, k: int, groups: int = 1) -> bool:
        largest = max(rows * n, rows * k, groups * n * k)
        return rows * n * k <= 1 << self.work and largest <= 1 << self.elements


BUDGETS = {Scale.CPU: Budget(28, 24), Scale.LAPTOP: Budget(36, 27), Scale.SERVER: Budget(39, 29)}


@dataclass(frozen=True)
class Axis:
    """The sizes that a kernel takes along one axis."""

    multiple: int = 1
    least: int = 1
    most: int = LONGEST

    def __post_init__(self) -> None:
        if self.multiple < 1 or self.legal(1) < max(self.least, 1):
            raise CannotRun(f"no size above 0 fits {self}")

    def legal(self, size: int) -> int:
        """The first such size from `size` on, or the last of all."""
        above = -(-max(size, self.least) // self.multiple)
        # The last level has its ragged sizes too, unless the kernel's own limit ends the axis.
        last = above if self.most >= LONGEST else self.most // self.multiple
        return min(above, last) * self.multiple

    @cached_property
    def levels(self) -> range:
        last = (self.legal(min(self.most, LONGEST)) - 1).bit_length()
        return range(self.legal(1).bit_length() - 1, last + 1)

    def ragged(self, level: int, step: int = 1) -> int:
        """Just past the level, by an odd number of steps. A single row or column stays one."""
        whole = self.legal(1 << level)
        step = max(min(step, whole // 4), self.multiple)
        if whole < 2 * step:
            return whole
        return self.legal(whole + step * (1 + 2 * (level % 3) * (whole >= 64 * step)))

    def within(self, level: int, rng: Rng) -> int:
        """Inside the octave, and aligned half of the time."""
        low = 1 << level
        step = ALIGNED if low > ALIGNED and rng.index(2) else 1
        inside = low + step * (1 + rng.index(low // step - 1)) if level else 1
        return self.legal(inside if self.legal(inside) < 2 * low else low)


@cache
def frontier(budget: Budget, *axes: range) -> list[Sizes]:
    """Given the levels that the rows, n, k and the groups may have."""
    rows, n, k, groups = axes

    def fits(levels: Sequence[int]) -> bool:
        inside = all(level in axis for level, axis in zip(levels, axes, strict=True))
        return inside and budget.fits(*(1 << level for level in levels))

    found = []
    for j, at in product(n, k):
        most_rows = min(rows[-1], budget.work - j - at, budget.elements - max(j, at))
        for g in groups:
            levels = (most_rows, j, at, g)
            raised = ([level + (a == b) for a, level in enumerate(levels)] for b in range(1, 4))
            if fits(levels) and not any(map(fits, raised)):
                found.append(levels)
    return found
