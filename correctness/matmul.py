"""The blind sweep of matmul: mm and its kin, with batches, addends and `out=`."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any

from gemmwatch import (
    BACKWARD,
    BATCH_LAYOUTS,
    LADDER,
    LAYOUTS,
    PAST_POWERS,
    REPEATED_CALLS,
    Axis,
    Case,
    Dtype,
    Grad,
    Lattice,
    Layout,
    Matmul,
    Rng,
    Scale,
    mostly_contiguous,
    one_of,
    pairwise,
    random_sizes,
)

Row = dict[str, Any]
Combine = Callable[..., Iterator[Row]]

EVERY_LAYOUT = (*LAYOUTS, *BATCH_LAYOUTS)
PLAIN = (Layout.CONTIGUOUS, Layout.TRANSPOSED)
STORED = tuple(each for each in EVERY_LAYOUT if each not in (Layout.BROADCAST, Layout.EXPANDED))
EVERY_BACKWARD = (*BACKWARD, *({"dy": layout} for layout in BATCH_LAYOUTS))
FORWARD = {"grad": Grad.NONE}
VECTOR = {"n": 1, "vector": True}

# Libraries have a path for each of 0 and 1, and only a power of two is exact in every format.
SCALARS = (
    {"beta": 1},
    {"beta": 0},
    {"alpha": 2, "beta": 0},
    {"alpha": -1, "beta": 1},
    {"alpha": 1, "beta": -2},
    {"alpha": 0.5, "beta": 0.25},
    {"alpha": 0.3, "beta": -1.7},
    {"alpha": 0, "beta": 0.5},
)
# What picks each of torch's entry points, without an addend and with one.
MULTIPLYING = ({}, VECTOR, {"batch": (3,)})
ADDING = (*MULTIPLYING, {"batch": (3,), "reduce": True})
VECTOR_LAYOUTS = (
    ((9,), Layout.TRANSPOSED, Layout.STRIDED),
    ((9,), Layout.SLICED, Layout.OFFSET),
    ((), Layout.STRIDED, Layout.STRIDED),
)
BROADCASTS = (
    {"batch": (3,), "w_batch": "none"},
    {"batch": (3,), "x_batch": "none"},
    {"batch": (4,), "w_batch": "1"},
    {"batch": (4,), "x_batch": "1"},
    {"batch": (2, 3)},
    {"batch": (2, 3), "w_batch": "bx1"},
    {"batch": (2, 3), "w_batch": "b"},
    {"batch": (3, 2), "x_batch": "bx1", "w_batch": "1xb"},
    {"batch": (2, 2, 3), "w_batch": "bxbx1"},
    {"batch": (3,), "x_batch": "none", "m": ()},
    {"batch": (3,), "w_batch": "none", **VECTOR},
)


def cases(scale: Scale) -> list[Case]:
    combined = partial(combine, scale)
    groups = (layouts, addends, broadcasts, stored)
    rows = [row for group in groups for row in group(combined)]
    rows += [*scalars(scale), *windows(scale)]
    rows += [row | FORWARD | {"dtype": dtype} for dtype in Dtype for row in degenerate()]
    rows += in_dtypes(scale, [*selection(), *empty(), *long_axes(), *repeats()])
    if scale is not Scale.CPU:
        rows += [row | {"dtype": dtype} for dtype in Dtype for row in many_tiles()]
    if scale is Scale.SERVER:
        rows += widened(combined)
    return [Matmul(**row) for row in rows]


def combine(scale: Scale, label: str, **features: Any) -> Iterator[Row]:
    """Pairwise, though a CPU has time only for each value of each feature in each dtype.

    A feature whose values are dictionaries sets several fields.
    """
    if scale is Scale.CPU:
        rng, count, rows = Rng(label), max(map(len, features.values())), []
        for dtype in Dtype:
            columns = {name: rng.below(count, (count,)).argsort(kind="stable") for name in features}
            rows += [
                {"dtype": dtype}
                | {name: each[columns[name][at] % len(each)] for name, each in features.items()}
                for at in range(count)
            ]
    else:
        rows = list(pairwise(f"matmul {label}", dtype=list(Dtype), **features))
    for row in rows:
        parts = [row.pop(name) for name in features if isinstance(row[name], dict)]
        yield row | {name: value for part in parts for name, value in part.items()}


def in_dtypes(scale: Scale, rows: list[Row]) -> list[Row]:
    """Each row in each dtype, or on a CPU in one, which they take in turn."""
    if scale is Scale.CPU:
        return [row | {"dtype": list(Dtype)[at % 3]} for at, row in enumerate(rows)]
    return [row | {"dtype": dtype} for row in rows for dtype in Dtype]


def layouts(combined: Combine) -> Iterator[Row]:
    """Each entry point by itself, since each reads strides in its own way."""
    sizes = {"m": [(2,), (7,), (16,), (35,)], "n": [3, 8, 19], "k": [2, 16, 33, 72]}
    yield from combined("mm", **sizes, x=LAYOUTS, w=LAYOUTS, backward=BACKWARD)
    every = {"x": EVERY_LAYOUT, "w": EVERY_LAYOUT, "backward": EVERY_BACKWARD}
    yield from combined("bmm", **sizes, batch=[(2,), (5,)], **every)
    for dtype, (m, x, w) in product(Dtype, VECTOR_LAYOUTS):
        yield {"m": m, "k": 40, "dtype": dtype, "x": x, "w": w, **VECTOR}
    for dtype, x, w in product(Dtype, PLAIN, PLAIN):  # the four kernels of a BLAS
        yield {"m": (9,), "n": 17, "k": 40, "dtype": dtype, "x": x, "w": w, **FORWARD}


def scalars(scale: Scale) -> Iterator[Row]:
    """Every pair of alpha and beta in every entry point and dtype, and a CPU's gradients in one."""
    shapes = ((1, 24, 40), (5, 1, 7), (64, 64, 32), (19, 33, 72), (3, 5, 4))
    rows = [
        {"dtype": dtype, **pair, **entry} for entry in ADDING for pair in SCALARS for dtype in Dtype
    ]
    for place, row in enumerate(rows):
        m, n, k = shapes[place % len(shapes)]
        addend = "n" if place % 2 and "vector" not in row else ""
        skips = scale is Scale.CPU and (place + place // 3) % 3
        yield {"m": (m,), "n": n, "k": k, "addend": addend} | row | (FORWARD if skips else {})


def addends(combined: Combine) -> Iterator[Row]:
    """Every shape and layout of the addend, beside strided operands."""
    common: Row = {
        "scalars": [SCALARS[0], SCALARS[4], SCALARS[5]],
        "m": [(1,), (6,), (33,)],
        "k": [24],
    }
    common["backward"] = [{}, FORWARD]
    yield from combined(
        "addmm", addend=["", "n", "1xn", "mx1", "none"], b=LAYOUTS, n=[5, 16], w=PLAIN, **common
    )
    yield from combined(
        "baddbmm",
        addend=["", "n", "mxn", "bx1xn", "bxmx1", "none"],
        b=[*PLAIN, Layout.PERMUTED, Layout.SLICED, Layout.EXPANDED],
        w=[*PLAIN, Layout.EXPANDED, Layout.SPACED],
        batch=[(2,), (9,)],
        n=[12],
        **common,
    )
    summed = {"batch": [(1,), (2,), (17,)], "reduce": [True], "addend": ["", "n"], "n": [12]}
    yield from combined("addbmm", x=[*PLAIN, Layout.PERMUTED], w=PLAIN, **summed, **common)


def broadcasts(combined: Combine) -> Iterator[Row]:
    sizes = {"m": [(1,), (5,), (32,)], "n": [7, 32], "k": [16, 67]}
    yield from combined("broadcast", **sizes, x=[*PLAIN, Layout.PERMUTED], w=PLAIN, how=BROADCASTS)
    for place, how in enumerate(BROADCASTS):  # only MLX adds to these
        common = {"m": (5,), "n": 8, "k": 24, "dtype": list(Dtype)[place % 3]}
        yield common | how | SCALARS[place % 7]
        yield common | how | SCALARS[5] | {"addend": "none" if "vector" in how else "n"}


def stored(combined: Combine) -> Iterator[Row]:
    sizes = {"m": [(6,), (32,)], "n": [5, 16], "k": [24]}
    yield from combined("mm out", **sizes, out=[Layout.TRANSPOSED, Layout.PADDED, Layout.OFFSET])
    batches = [Layout.TRANSPOSED, Layout.PERMUTED, Layout.SPACED]
    yield from combined("bmm out", **sizes, batch=[(3,)], out=batches)
    entries = [VECTOR, *(entry | SCALARS[4] for entry in ADDING), SCALARS[1], BROADCASTS[0]]
    yield from combined("out", **sizes, out=[*PLAIN, Layout.SLICED, Layout.STRIDED], entry=entries)
    pairs = SCALARS[::4]
    yield from combined("inplace", **sizes, out=PLAIN, inplace=[True], entry=ADDING, pair=pairs)


def windows(scale: Scale) -> Iterator[Row]:
    """k up the ladder, where libraries choose their splits and then apply alpha and beta apart."""
    for step, k in enumerate(LADDER[:-4:2] if scale is Scale.CPU else LADDER):
        row = {"m": ((1,), (8,), (4,), (16,))[step // 3 % 4], "n": (8, 24)[step % 2], "k": k}
        row |= (*MULTIPLYING, {})[step % 7 % 4] | ({}, SCALARS[2], SCALARS[5])[step % 5 % 3]
        yield row | FORWARD | {"dtype": list(Dtype)[step % 3]}


def selection() -> Iterator[Row]:
    """The shapes of a decode step, of attention and of whole tiles."""
    yield {"m": (1,), "n": 72, "k": 320}
    yield {"m": (72,), "k": 320, **VECTOR}
    yield {"m": (128,), "n": 128, "k": 128, "addend": "n", **SCALARS[5], **FORWARD}
    yield {"m": (1,), "n": 131, "k": 64, "batch": (2, 4), "w": Layout.TRANSPOSED}
    yield {"m": (32,), "n": 32, "k": 264, "batch": (4,), "x": Layout.PERMUTED}
    yield {"m": (64,), "n": 64, "k": 64, "batch": (3,), "alpha": 0.125, "beta": 0, **FORWARD}


def degenerate() -> Iterator[Row]:
    """What a library hands to another kernel, or to none."""
    for entry in ({}, {"batch": (3,)}):
        yield {"m": (3,), "n": 5, "k": 0} | entry
    yield {"m": (5,), "n": 1, "k": 16, "beta": 0}
    yield {"m": (1,), "n": 5, "k": 16, "beta": 0}
    yield {"m": (4,), "n": 5, "k": 1, "batch": (1,)}


def empty() -> Iterator[Row]:
    for entry in (*MULTIPLYING, *(each | pair for each in ADDING for pair in SCALARS[1:5:3])):
        yield {"m": (3,), "n": 5, "k": 0} | entry
    yield {"m": (0,), "k": 8, "addend": "none", **VECTOR, **SCALARS[4]}
    for entry in ({"batch": (2,)}, SCALARS[4]):
        yield {"m": (0,), "n": 5, "k": 8} | entry
        yield {"m": (3,), "n": 0, "k": 8} | entry
    for entry in ({}, {"w_batch": "none"}, SCALARS[4], {"reduce": True, **SCALARS[4]}):
        yield {"m": (3,), "n": 5, "k": 8, "batch": (0,)} | entry


def long_axes() -> Iterator[Row]:
    """The batch past the limits of a grid, and long sums in each of the vector kernels."""
    yield {"m": (3,), "n": 2, "k": 4, "batch": (PAST_POWERS[1],)}
    yield {"m": (2,), "n": 3, "k": 4, "batch": (PAST_POWERS[1],), "w_batch": "1"}
    yield {"m": (2,), "n": 3, "k": 4, "batch": (67,), "reduce": True}
    yield {"m": (3,), "k": PAST_POWERS[5], **VECTOR, **FORWARD}
    yield {"m": (), "k": PAST_POWERS[5], **VECTOR, **FORWARD}
    yield {"m": (PAST_POWERS[5],), "k": 3, **VECTOR}


def repeats() -> Iterator[Row]:
    """Enough calls for a fault that strikes one in fifty."""
    yield {"m": (9,), "n": 24, "k": 40, "batch": (3,), "calls": REPEATED_CALLS, **FORWARD}


def many_tiles() -> Iterator[Row]:
    """Sizes that fill a GPU."""
    yield {"m": (1031,), "n": 1024, "k": 1024, **SCALARS[5]}
    yield {"m": (512,), "n": 512, "k": 128, "batch": (32,), "w": Layout.TRANSPOSED}
    yield {"m": (1,), "n": 4099, "k": 128, "batch": (8, 4), "w_batch": "bx1"}
    yield {"m": (4099,), "k": 4096, **VECTOR, **SCALARS[4]}
    yield {"m": (128,), "n": 136, "k": 16384, "batch": (2,), **SCALARS[2], **FORWARD}


def widened(combined: Combine) -> Iterator[Row]:
    """Only CUDA has `out_dtype`."""
    entries = [{}, {"batch": (3,)}, SCALARS[1], SCALARS[5], {"batch": (3,), **SCALARS[4]}]
    sizes = {"m": [(1,), (67,), (256,)], "n": [8, 131], "k": [33, 512, 4096]}
    for row in combined("out_dtype", **sizes, w=PLAIN, out=[None, *PLAIN], entry=entries):
        yield row | {"out_dtype": Dtype.FP32}


def scanned(scale: Scale) -> list[Lattice]:
    """`linear` has the full lattice of the same kernels, so these are smaller.

    The later ones trade the size of a matrix for the length of the batch.
    """
    entries = [
        {},
        {"batch": (2,)},
        SCALARS[4],
        {"batch": (3,), "w": Layout.TRANSPOSED, **SCALARS[2]},
    ]
    template = Matmul(m=(1,), n=1, k=1, dtype=Dtype.FP32, **FORWARD)
    if scale is not Scale.CPU:
        forms = [entry | {"dtype": dtype} for dtype in Dtype for entry in entries]
        return [Lattice(template, forms, less=3), *map(partial(batched, template), (7, 12, 17))]
    tiled = dict.fromkeys("mnk", Axis(least=16))
    vectors = [{"vector": True, "dtype": dtype} for dtype in Dtype]
    return [
        Lattice(template, entries[1::2], **tiled, less=5),
        Lattice(
            template, entries[::2], m=Axis(least=1 << 19), n=Axis(most=2), k=Axis(most=2), less=3
        ),
        Lattice(template, vectors, n=Axis(most=1), k=Axis(least=1 << 12), less=5),
        batched(template, 6, [Dtype.FP32]),
        batched(template, 16),
    ]


def batched(template: Case, level: int, dtypes: Iterable[Dtype] = Dtype) -> Lattice:
    """A batch just past 2^level, of matrices that keep it near 2^20 elements."""
    forms = [
        {"batch": ((1 << level) + 3,), "dtype": dtype} | entry
        for entry in ({}, SCALARS[2] | {"addend": "n"})
        for dtype in dtypes
    ]
    side = Axis(least=1 << (18 - level) // 2, most=1 << (20 - level) // 2)
    return Lattice(template, forms, m=side, n=side, k=side)


def random_case(rng: Rng, scale: Scale) -> Case:
    m, n, k = random_sizes(rng, scale, 3)
    row: Row = {"m": (m,), "n": n, "k": k, "dtype": one_of(rng, list(Dtype))}
    row |= one_of(rng, BROADCASTS if rng.index(4) == 0 else ADDING)
    if "batch" in row:
        row["batch"] = tuple(1 + rng.index(2 * size) for size in row["batch"])
        longest = max("nk", key=row.__getitem__)  # it makes room for the batch
        row[longest] = -(-row[longest] // math.prod(row["batch"]))
    row |= {name: mostly_contiguous(rng, EVERY_LAYOUT) for name in "xw"}
    if rng.index(2) and not {"x_batch", "w_batch"} & {*row}:
        row |= one_of(rng, SCALARS) | {"b": mostly_contiguous(rng, EVERY_LAYOUT)}
        row["addend"] = one_of(rng, ["", "none", *([] if "vector" in row else ["n", "mx1"])])
    return Matmul(**row, **one_of(rng, [*EVERY_BACKWARD, {"out": one_of(rng, STORED)}]))
