"""Feature values that the sweeps share, and random sizes for fuzzing."""

from collections.abc import Sequence
from typing import Any, TypeVar

from gemmwatch.ops.layouts import MATRIX_LAYOUTS, Layout
from gemmwatch.ops.options import Grad
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Scale

T = TypeVar("T")

LAYOUTS = tuple(layout for layout in MATRIX_LAYOUTS if layout is not Layout.SCALAR)

BACKWARD: tuple[dict[str, Any], ...] = (
    *({"dy": layout} for layout in MATRIX_LAYOUTS),
    {"grad": Grad.X},
    {"grad": Grad.W},
)
"""One feature rather than two, since a layout of dy means nothing without a gradient."""

PAST_POWERS = tuple((1 << power) + 1 + 2 * (power % 3) for power in range(7, 17))
"""An odd size just past each power of two from 128 to 65,536, where narrow indices wrap."""

LADDER = tuple(quarters << power for power in range(5, 12) for quarters in (5, 6, 7, 8))
"""Aligned sizes from 160 to 16,384, four to the octave, for kernels chosen by a window of sizes."""


def one_of(rng: Rng, choices: Sequence[T]) -> T:
    return choices[rng.index(len(choices))]


def mostly_contiguous(rng: Rng, layouts: Sequence[Layout] = LAYOUTS) -> Layout:
    return one_of(rng, layouts) if rng.index(2) else Layout.CONTIGUOUS


def random_sizes(rng: Rng, scale: Scale, count: int) -> list[int]:
    """Sizes whose product suits the device: log-uniform, often at or beside a power of two."""
    budget = {Scale.CPU: 19, Scale.LAPTOP: 27, Scale.SERVER: 30}[scale]
    sizes = []
    for _ in range(count):
        power = rng.index(min(budget, 13) + 1)
        budget -= power
        base = 1 << power
        size = one_of(rng, (base - 1, base, base + 1, *[base + rng.index(base)] * 3))
        sizes.append(max(size, 1) if rng.index(60) else 0)
    turn = rng.index(count)
    return sizes[turn:] + sizes[:turn]


def random_dimensions(rng: Rng, rows: int) -> tuple[int, ...]:
    """Up to three leading dimensions, with about `rows` rows in all."""
    outer = [1 + rng.index(4) for _ in range(one_of(rng, (0, 0, 1, 1, 2)))]
    for extent in outer:
        rows = -(-rows // extent)
    return (*outer, rows)


def random_groups(rng: Rng, rows: int) -> tuple[int, ...]:
    """Up to twelve groups, some empty, that share `rows` rows."""
    cuts = sorted(rng.index(rows + 1) for _ in range(rng.index(9)))
    sizes = [end - start for start, end in zip([0, *cuts], [*cuts, rows], strict=True)]
    for _ in range(rng.index(4)):
        sizes.insert(rng.index(len(sizes) + 1), 0)
    return tuple(sizes)
