"""The other ways to call a grouped product: torch's forms, and MLX's indices."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from gemmwatch import (
    Case,
    Dtype,
    Entry,
    Grad,
    GroupedMM,
    GroupedNVFP4,
    Layout,
    Operands,
    Rng,
    Scale,
    one_of,
    pairwise,
    random_groups,
    random_sizes,
)

Row = dict[str, Any]

BOTH = (False, True)
ALIGNED = (Layout.CONTIGUOUS, Layout.PADDED)
WEIGHTS = (*ALIGNED, Layout.TRANSPOSED, Layout.EXPANDED, Layout.SPACED)
# Where the groups lie along a contiguous axis, torch wants each to fill 16 bytes.
ROUTINGS = ((8,), (8, 0, 24), (0, 40, 16, 0), (72, 8))
EQUAL = ((1,) * 8, (5,) * 3, (16,), (64,) * 2)
# In indices, of which there is a multiple of 8. MLX picks its kernels by their count per expert.
INDEXED = ((1, 0, 1, 1, 0, 1, 1, 1, 0, 1, 1), (5, 0, 9, 2), (0, 67, 1, 28))


def cases(scale: Scale) -> list[Case]:
    dense = [GroupedMM(**row) for row in (*forms(), *gathers(), *picked(), *long_axes())]
    quantized = [GroupedNVFP4(**row, quantized=Operands.W) for row in gathers()]
    if scale is not Scale.CPU:
        dense += [GroupedMM(**row) for row in experts()]
        quantized += [
            GroupedNVFP4(**row, quantized=operands)
            for row in experts()
            for operands in (Operands.W, Operands.XW)
        ]
    return dense + quantized


def forms() -> Iterator[Row]:
    for entry, routings in (
        (Entry.TRANSPOSED, ROUTINGS),
        (Entry.WGRAD_BACKWARD, ROUTINGS),
        (Entry.BATCHED, EQUAL),
    ):
        for row in pairwise(
            f"grouped {entry}",
            dtype=list(Dtype),
            m=routings,
            n=[8, 72],
            k=[16, 136],
            x=ALIGNED,
            w=WEIGHTS[:3],
        ):
            yield row | {"entry": entry}
    for dtype, w in product(Dtype, WEIGHTS[3:]):
        yield {"m": (5, 0, 14), "n": 16, "k": 24, "dtype": dtype, "w": w}


def gathers() -> Iterator[Row]:
    """Every combination of the options, since each picks its own path."""
    options = product(BOTH, BOTH, (1, 2, 8), (1, 3), INDEXED)
    for place, (shuffled, indexed, top_k, run, counts) in enumerate(options):
        if shuffled or indexed or top_k > 1 or run > 1:
            yield {
                "m": tuple(run * count for count in counts),
                "n": (8, 40)[place % 5 % 2],
                "k": (32, 64)[place % 7 % 2],
                "dtype": list(Dtype)[(place + place // 3) % 3],
                "shuffled": shuffled,
                "indexed": indexed,
                "top_k": top_k,
                "rows_per_index": run,
            }

    # By itself, as a known crash of its backward pass would hide a wrong result.
    for dtype in Dtype:
        yield {"m": INDEXED[2], "n": 8, "k": 32, "dtype": dtype, "top_k": 4, "grad": Grad.NONE}


def picked() -> Iterator[Row]:
    """Each expert in turn, on rows that only `lhs_indices` picks."""
    for dtype, (rows, top_k) in product(Dtype, ((1, 1), (5, 1), (5, 2))):
        shape = {"m": (rows,) * 4, "n": 16, "k": 32, "dtype": dtype}
        yield shape | {"entry": Entry.BATCHED, "indexed": True, "top_k": top_k}


def long_axes() -> Iterator[Row]:
    for dtype in (Dtype.BF16, Dtype.FP32):
        common = {"n": 8, "dtype": dtype, "grad": Grad.NONE}
        for entry in (Entry.TRANSPOSED, Entry.BATCHED):
            yield common | {"m": (8,) * 261, "k": 8, "entry": entry}
            yield common | {"m": (8, 8), "k": 4104, "entry": entry}
    yield {"m": (65539, 5), "n": 2, "k": 2, "dtype": Dtype.FP32, "grad": Grad.NONE, "indexed": True}


def experts() -> Iterator[Row]:
    """A layer of 32 experts with four for each token, as models call it in decode and prefill."""
    for dtype, (each, shuffled) in product(Dtype, ((1, True), (64, True), (64, False))):
        shape = {"m": (each, 0, 2 * each, each) * 8, "n": 256, "k": 512, "dtype": dtype}
        yield shape | {"top_k": 4, "shuffled": shuffled, "indexed": not shuffled, "grad": Grad.NONE}


def random_case(rng: Rng, scale: Scale) -> Case:
    rows, n, k = random_sizes(rng, scale, 3)
    groups = random_groups(rng, -(-rows // 8))
    row: Row = {"n": n // 32 * 8 + 8, "k": k // 32 * 16 + 16, "dtype": one_of(rng, list(Dtype))}
    entry = one_of(rng, (Entry.PLAIN, Entry.TRANSPOSED, Entry.BATCHED, Entry.WGRAD_BACKWARD))
    if entry is not Entry.PLAIN:
        m = (groups[0],) * len(groups) if entry is Entry.BATCHED else tuple(8 * s for s in groups)
        layouts = {name: one_of(rng, ALIGNED) for name in ("x", "dy")}
        return GroupedMM(m=m, entry=entry, w=one_of(rng, WEIGHTS), **layouts, **row)
    top_k, run = one_of(rng, (1, 2, 4)), one_of(rng, (1, 1, 2, 5))
    row |= {
        "m": tuple(size * top_k * run for size in groups),
        "top_k": top_k,
        "rows_per_index": run,
    }
    row |= {name: one_of(rng, BOTH) for name in ("shuffled", "indexed")}
    return GroupedNVFP4(**row, quantized=Operands.W) if rng.index(2) else GroupedMM(**row)
