"""The blind sweep of FP8 products, on given codes under scales by tensor, by row and by block.

GPUs take k and n in multiples of 16. The CPU takes any size and layout, but no blocks or groups.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gemmwatch import (
    LAYOUTS,
    REPEATED_CALLS,
    Axis,
    Case,
    Dtype,
    Fp8,
    Lattice,
    Layout,
    Operands,
    Rng,
    Scale,
    Scales,
    case_of,
    mostly_contiguous,
    one_of,
    pairwise,
    random_dimensions,
    random_groups,
    random_sizes,
)

Row = dict[str, Any]

# Weights and activations, a gradient with weights, and a gradient in second place, as for dw.
OCP = [{}, {"x_type": Fp8.E5M2}, {"w_type": Fp8.E5M2}]
FNUZ = [{"x_type": x, "w_type": Fp8.E4M3_FNUZ} for x in (Fp8.E4M3_FNUZ, Fp8.E5M2_FNUZ)]
WHOLE = [Scales.TENSOR, Scales.ROW]
STORED = [layout for layout in LAYOUTS if layout is not Layout.BROADCAST]
EXPERTS = {"grouped": True, "scales": Scales.ROW, "dtype": Dtype.BF16}


def fp8(**fields: Any) -> Case:
    return case_of("fp8", quantized=Operands.XW, **fields)


def cases(scale: Scale) -> list[Case]:
    rows = [*shapes(), *long_sums(), *long_axes(), *repeats()]
    if scale is Scale.CPU:
        return [fp8(**row) for row in (*rows, *ragged())] + quantizers()
    rows += [*blocks(), *experts(), *many_tiles()]
    if scale is Scale.SERVER:  # an MI300 takes none of those
        rows += [row | FNUZ[0] for row in rows[::2] if row["scales"] is not Scales.BLOCK]
    return [fp8(**row) for row in rows] + quantizers()


def quantizers() -> list[Case]:
    """TransformerEngine takes multiples of 16, and torchao whole blocks."""
    rows = pairwise(
        "fp8 quantisers",
        scales=[*WHOLE, Scales.BLOCK, Scales.TILE],
        dtype=list(Dtype),
        x_type=[Fp8.E4M3, Fp8.E5M2],
    )
    sizes = {Scales.BLOCK: {"m": (2, 8), "k": 256}, Scales.TILE: {"m": (128,), "k": 256}}
    rows = [row | sizes.get(row["scales"], {"m": (2, 8), "k": 48}) for row in rows]
    rows += [row | {"m": (144,), "k": 144, "x_type": Fp8.E4M3} for row in rows if row["k"] > 48][:3]
    rows.append(rows[0] | {"scales": Scales.TENSOR, "x_type": Fp8.E4M3_FNUZ})
    rows.append(rows[0] | {"scales": Scales.TENSOR, "m": (272,), "k": 80})
    return [case_of("fp8_quantize", **row) for row in rows]


def combined(label: str, **features: Any) -> Iterator[Row]:
    for row in pairwise(f"fp8 {label}", **features):
        types = row.pop("types", {})
        yield row | types


def shapes() -> Iterator[Row]:
    """Every type under each kind of scale; k on both sides of an instruction's 32 terms."""
    yield from combined(
        "shapes",
        m=[(1,), (5,), (16,), (2, 9), (48,), (131,)],
        n=[16, 48, 144],
        k=[16, 48, 128, 272],
        dtype=list(Dtype),
        scales=WHOLE,
        types=OCP + FNUZ,
        fast_accum=[False, True],
        x=[Layout.CONTIGUOUS, Layout.PADDED],
        w=[Layout.CONTIGUOUS, Layout.PADDED],
    )
    for dtype in Dtype:
        for scales in WHOLE:
            yield {"m": (64,), "n": 64, "k": 64, "dtype": dtype, "scales": scales}
    for m, n, k in ((0, 16, 16), (3, 0, 16), (3, 16, 0), (300, 16, 32), (4, 304, 32)):
        yield {"m": (m,), "n": n, "k": k, "dtype": Dtype.BF16, "scales": Scales.ROW}


def ragged() -> Iterator[Row]:
    for place, layout in enumerate(STORED):
        sizes = {"m": (2, 3), "n": 1 + 6 * place, "k": 37 - 6 * place}
        options = {"dtype": list(Dtype)[place % 3], "scales": WHOLE[place % 2]}
        yield sizes | options | {"x": layout, "w": STORED[-1 - place]}


def long_sums() -> Iterator[Row]:
    """Hopper's accumulator stops adding in these, unless its totals are promoted."""
    for scales in WHOLE:
        for dtype, fast in ((Dtype.FP32, False), (Dtype.BF16, False), (Dtype.BF16, True)):
            options = {"dtype": dtype, "scales": scales, "fast_accum": fast}
            yield {"m": (4,), "n": 16, "k": 8208, **options}


def long_axes() -> Iterator[Row]:
    """These lie beyond the CPU's lattice."""
    for m, n, k in ((65539, 16, 16), (1, 65552, 16), (64, 64, 8208)):
        yield {"m": (m,), "n": n, "k": k, "dtype": Dtype.BF16, "scales": Scales.ROW}


def repeats() -> Iterator[Row]:
    """Enough calls for a fault that strikes one in fifty."""
    for scales in WHOLE:
        sizes = {"m": (5,), "n": 16, "k": 64}
        yield sizes | {"dtype": Dtype.BF16, "scales": scales, "calls": REPEATED_CALLS}


def blocks() -> Iterator[Row]:
    """Short last blocks, and counts of blocks on both sides of the four that w's scales pad to."""
    yield from combined(
        "blocks",
        m=[(4,), (16,), (128,), (132,)],
        n=[16, 128, 144, 384],
        k=[128, 144, 512, 640],
        dtype=list(Dtype),
        scales=[Scales.BLOCK],
        types=OCP[:2],
    )
    yield {"m": (8,), "n": 128, "k": 8320, "dtype": Dtype.FP32, "scales": Scales.BLOCK}


def experts() -> Iterator[Row]:
    groups = [(16, 32), (0, 5, 9), (7, 0, 0, 134), (1, 2, 1, 0), (3,) * 70]
    for row in combined("experts", m=groups, n=[16, 144], k=[48, 256], fast_accum=[False, True]):
        yield row | EXPERTS


def many_tiles() -> Iterator[Row]:
    for m, n, k in ((1, 2048, 2048), (260, 528, 1056), (128, 256, 16384)):
        for scales in (*WHOLE, Scales.BLOCK):
            yield {"m": (m,), "n": n, "k": k, "dtype": Dtype.BF16, "scales": scales}


def scanned(scale: Scale) -> list[Lattice]:
    """At the k of a whole tile, which fast kernels want. The CPU's kernel is no fast one."""
    sizes: Row = {"n": Axis(16), "k": Axis(128)}
    dense = fp8(m=(1,), n=16, k=128, dtype=Dtype.BF16, scales=Scales.ROW)
    forms: list[Row] = [{}, {"scales": Scales.TENSOR}, {"fast_accum": True}]
    if scale is Scale.CPU:
        return [Lattice(dense, forms[:2], **sizes, less=5)]
    templates = [dense, replace(dense, **FNUZ[0])] if scale is Scale.SERVER else [dense]
    return [
        *(Lattice(template, forms, **sizes, less=2) for template in templates),
        Lattice(replace(dense, scales=Scales.BLOCK), m=Axis(4), **sizes, less=3),
        Lattice(replace(dense, grouped=True), **sizes, less=3),
    ]


def random_case(rng: Rng, scale: Scale) -> Case:
    rows, n, k = random_sizes(rng, scale, 3)
    common = {"fast_accum": not rng.index(4), **one_of(rng, OCP + FNUZ)}
    if scale is Scale.CPU:
        layouts = {name: mostly_contiguous(rng, STORED) for name in "xw"}
        common |= {"n": n, "k": k, "scales": one_of(rng, WHOLE), **layouts}
    else:
        common |= {"n": n // 16 * 16 + 16, "k": k // 16 * 16 + 16}
        if rng.index(5) == 0:
            return fp8(m=random_groups(rng, rows), **common, **EXPERTS)
        common |= {"scales": one_of(rng, [*WHOLE, Scales.BLOCK])}
    return fp8(m=random_dimensions(rng, rows), dtype=one_of(rng, list(Dtype)), **common)


huge = [fp8(m=(65539,), n=65552, k=16, dtype=Dtype.BF16, scales=Scales.ROW)]
