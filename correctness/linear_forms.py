"""The rarer forms of linear: a 1-D weight, high ranks, and layouts that need three axes or more."""

import math
from collections.abc import Iterator

from gemmwatch import (
    BATCH_LAYOUTS,
    Case,
    Dtype,
    Layout,
    Linear,
    Rng,
    Scale,
    mostly_contiguous,
    one_of,
    pairwise,
    random_sizes,
)

BOTH = (False, True)
LAYOUTS = (Layout.CONTIGUOUS, Layout.PERMUTED, *BATCH_LAYOUTS)
# Libraries merge, squeeze or pad axes up to a limit of 4, 5 or 8 of them.
HIGH_RANKS = (
    (1, 1, 7),
    (2, 1, 1, 5),
    (1, 3, 1, 1),
    (3, 1, 1, 1),
    (2, 1, 3, 1, 4),
    (1, 2, 1, 1, 3, 1),
    (2, 1, 1, 2, 1, 1, 1, 3),
    (1, 2, *(1,) * 11, 3),
)


def cases(scale: Scale) -> list[Case]:
    return [*vectors(), *high_ranks(), *images()]


def vectors() -> Iterator[Case]:
    for row in pairwise(
        "linear vectors",
        dtype=list(Dtype),
        m=[(), (1,), (9,), (2, 5), (2, 1, 3), (4099,)],
        k=[1, 33, 264],
        bias=BOTH,
        x=[Layout.CONTIGUOUS, Layout.TRANSPOSED],
        w=[Layout.CONTIGUOUS, Layout.STRIDED, Layout.OFFSET],
        dy=[Layout.CONTIGUOUS, Layout.SCALAR, Layout.STRIDED],
    ):
        yield Linear(
            n=1, vector=True, **row | {"k": min(row["k"], 33) if 4099 in row["m"] else row["k"]}
        )

    for dtype in Dtype:  # torch takes a bias here, though not at rank 2
        yield Linear(m=(3, 4), n=1, vector=True, k=16, dtype=dtype, bias=True)


def high_ranks() -> Iterator[Case]:
    for row in pairwise(
        "linear high ranks",
        dtype=list(Dtype),
        m=HIGH_RANKS,
        n=[1, 16],
        k=[1, 40],
        bias=BOTH,
        x=LAYOUTS[:3],
        dy=[*LAYOUTS[:3:2], Layout.SCALAR],
    ):
        yield Linear(**row)


def images() -> Iterator[Case]:
    """What a permute, an expand or a slice before or after the layer leaves."""
    for row in pairwise(
        "linear images",
        dtype=list(Dtype),
        m=[(3, 5), (2, 3, 4), (2, 3, 2, 2)],
        x=LAYOUTS[2:],
        dy=LAYOUTS[1:],
        bias=BOTH,
    ):
        yield Linear(n=12, k=24, **row)
    for dtype in Dtype:
        for bias in BOTH:
            yield Linear(m=(2, 8, 4), n=16, k=32, dtype=dtype, bias=bias, dy=Layout.CHANNELS_LAST)


def random_case(rng: Rng, scale: Scale) -> Case:
    rows, n, k = random_sizes(rng, scale, 3)
    m = [one_of(rng, (1, 1, 1, 2, 3)) for _ in range(rng.index(7))]
    m.insert(rng.index(len(m) + 1), -(-rows // math.prod(m)))
    return Linear(
        m=tuple(m),
        k=-(-k * max(rows, 1) // max(math.prod(m), 1)),  # for as much work as was drawn
        dtype=one_of(rng, list(Dtype)),
        bias=one_of(rng, BOTH),
        x=mostly_contiguous(rng, LAYOUTS),
        dy=mostly_contiguous(rng, (*LAYOUTS, Layout.SCALAR)),
        **one_of(rng, [{"n": n}, {"n": n}, {"n": 1, "vector": True}]),
    )
