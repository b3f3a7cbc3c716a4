"""The blind sweep of affine, MXFP4 and MXFP8 products, which MLX runs through the same calls."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

from gemmwatch import (
    LAYOUTS,
    PAST_POWERS,
    REPEATED_CALLS,
    Axis,
    Case,
    Dtype,
    Entry,
    Fp8,
    Grad,
    Lattice,
    Layout,
    Operands,
    Rng,
    Scale,
    case_of,
    mostly_contiguous,
    one_of,
    pairwise,
    random_dimensions,
    random_groups,
    random_sizes,
)

OPS = ("affine", "mxfp4", "mxfp8")
BITS, GROUPS = (2, 3, 4, 5, 6, 8), (32, 64, 128)
PACKED = [layout for layout in LAYOUTS if layout is not Layout.BROADCAST]
BOTH = {"quantized": Operands.XW}
FORWARD, BACKWARD, DGRAD = {"grad": Grad.NONE}, {"grad": Grad.ALL}, {"entry": Entry.DGRAD}
ROUTINGS = [{"shuffled": True}, {"shuffled": True, "top_k": 2}, {"indexed": True, "top_k": 2}]


def product(op: str, dtype: Dtype, m: tuple[int, ...], n: int, k: int, **more: Any) -> Case:
    """Of a quantised w. An affine one has 4 bits in groups of 64, and k rises to whole groups."""
    given: dict[str, Any] = {"quantized": Operands.W, **more}
    if op == "affine":
        given = {"bits": 4, "group": 64, **given}
    block = given.get("group", 32)
    return case_of(op, m=m, n=n, k=-(-k // block) * block, dtype=dtype, **given)


def variants(op: str) -> dict[str, Any]:
    """The features by which a format's kernels are instantiated, besides the dtype."""
    return {"bits": BITS, "group": GROUPS} if op == "affine" else {}


def cases(scale: Scale) -> list[Case]:
    parts = (shapes, tiles, layouts, experts, batches, long_axes, repeats)
    found = [case for part in parts for case in part("affine")]
    for turn, op in enumerate(OPS[1:]):
        # One template serves both MX formats, so on a CPU they share the larger parts between them.
        for part in parts:
            shared = scale is Scale.CPU and part in (shapes, experts, repeats)
            found += list(part(op))[turn::2] if shared else part(op)
    found += [*instances(), *packed_int4(scale), *both_operands(scale)]
    return found if scale is Scale.CPU else [*found, *many_tiles()]


def shapes(op: str) -> Iterator[Case]:
    """Odd counts of blocks, n below 8, and rows on both sides of where vector kernels end."""
    for row in pairwise(
        f"{op} shapes",
        m=[(1,), (2,), (7,), (13,), (33,), (2, 5)],
        n=[1, 5, 16, 33, 144],
        k=[32, 96, 256, 544],
        dtype=list(Dtype),
        **variants(op),
    ):
        # The gradients of scales take the judge as long as a product without BLAS would.
        yield product(op, **row, grad=Grad.ALL if row["n"] * row["k"] < 5000 else Grad.X)
    for dtype, m in zip(cycle(Dtype), (3, 4, 5, 6, 8, 9, 12, 16, 17)):
        yield product(op, dtype, (m,), 32, 128, **FORWARD)
    for dtype, (m, n, k) in zip(Dtype, ((0, 8, 32), (3, 0, 32), (3, 8, 0)), strict=True):
        yield product(op, dtype, (m,), n, k, **BACKWARD)
    for dtype in Dtype:  # a row of w for each scale of E8M0
        yield product(op, dtype, (2,), 264, 64, **FORWARD)


def instances() -> Iterator[Case]:
    """Each width, group and dtype has a kernel of its own, transposed and not."""
    rows = cycle([(1,), (35,), (3,), (8,), (2, 9)])
    for bits in BITS:
        for group in GROUPS:
            for dtype in Dtype:
                sizes = {"bits": bits, "group": group}
                yield product("affine", dtype, next(rows), 24, 2 * group, grad=Grad.X, **sizes)
        for dtype, k in zip(Dtype, (64, 128, 1024), strict=True):  # Metal's vector kernels
            yield product("affine", dtype, (1,), 16, k, bits=bits)


def tiles(op: str) -> Iterator[Case]:
    """The aligned sizes that fast kernels ask for, and those at which they split a sum."""
    for dtype in Dtype:
        yield product(op, dtype, (1,), 64, 1024, **FORWARD)
        yield product(op, dtype, (64,), 64, 128, grad=Grad.X)
    yield product(op, Dtype.BF16, (20,), 32, 4096, **FORWARD)
    for row in pairwise(f"{op} untransposed", m=[(1,), (3,), (33,)], n=[5, 72, 1030]):
        dtype = list(Dtype)[(row["m"][0] + row["n"]) % 3]
        yield product(op, dtype, k=64, **row, **DGRAD)
    for dtype, bits in zip(cycle(Dtype), variants(op).get("bits", ())):
        yield product(op, dtype, (2,), 40, 128, bits=bits, **DGRAD)


def layouts(op: str) -> Iterator[Case]:
    dtypes = cycle(Dtype)
    for x, dy in zip(LAYOUTS, reversed((*LAYOUTS, Layout.SCALAR)), strict=False):
        yield product(op, next(dtypes), (2, 3), 24, 128, x=x, dy=dy, **BACKWARD)
    for w in PACKED[1:]:
        yield product(op, next(dtypes), (5,), 24, 128, w=w, **BACKWARD)
    for w in (Layout.PERMUTED, Layout.PADDED):
        yield product(op, next(dtypes), (3, 0, 4), 8, 128, grouped=True, w=w, grad=Grad.X)


def experts(op: str) -> Iterator[Case]:
    for row in pairwise(
        f"{op} experts",
        m=[(0, 5, 9), (7, 0, 0, 34), (1, 2, 1, 0)],
        sides=[(8, 32), (40, 160)],
        dtype=list(Dtype),
        **variants(op),
    ):
        n, k = row.pop("sides")
        # MLX has the gradients of grouped scales only in fp32 on a CPU.
        grad = Grad.ALL if row["dtype"] is Dtype.FP32 else Grad.X
        yield product(op, n=n, k=k, grouped=True, grad=grad, **row)
    narrow = {"group": 32} if op == "affine" else {}
    for dtype, routing in zip(Dtype, ROUTINGS, strict=True):
        yield product(op, dtype, (41, 0, 30), 32, 96, grouped=True, grad=Grad.X, **narrow)
        yield product(op, dtype, (5, 0, 9, 2), 16, 128, grouped=True, grad=Grad.X, **routing)
    yield product(op, Dtype.FP32, (4, 0, 6), 16, 64, grouped=True, **ROUTINGS[1], **BACKWARD)
    yield product(op, Dtype.BF16, (20, 0, 40), 16, 64, grouped=True, rows_per_index=20)
    yield product(op, Dtype.BF16, (3, 0, 18), 40, 64, grouped=True, **DGRAD)
    yield product(op, Dtype.FP16, (0, 0), 8, 32, grouped=True, grad=Grad.X)
    yield product(op, Dtype.FP16, (1,) * 261, 8, 32, grouped=True, **FORWARD)


def batches(op: str) -> Iterator[Case]:
    for dtype, size in zip(Dtype, (1, 3, 34), strict=True):
        for entry, rows in ((Entry.BATCHED, size), (Entry.BROADCAST, 2 * size)):
            yield product(op, dtype, (rows,) * 3, 24, 64, grouped=True, entry=entry, grad=Grad.X)
    yield product(op, Dtype.FP32, (2, 2), 8, 128, grouped=True, entry=Entry.BATCHED, **BACKWARD)
    yield product(
        op, Dtype.FP16, (2, 2), 1030, 64, grouped=True, entry=Entry.BROADCAST, grad=Grad.X
    )


def long_axes(op: str) -> Iterator[Case]:
    """The scan has the sizes between. These get the real-valued probes too."""
    size, dtypes = PAST_POWERS[-1], [*Dtype, *Dtype][OPS.index(op) :]
    yield product(
        op, dtypes[0], (size,), 2, 32, **FORWARD, **({"group": 32} if variants(op) else {})
    )
    yield product(
        op, dtypes[1], (1,), size, 32, **FORWARD, **({"group": 32} if variants(op) else {})
    )
    yield product(op, dtypes[2], (2,), 3, size, **FORWARD)
    yield product(op, Dtype.BF16, (PAST_POWERS[3],), 8, 64, **BACKWARD)


def repeats(op: str) -> Iterator[Case]:
    """Enough calls for a fault that strikes one in fifty."""
    for dtype, m in zip(Dtype, ((1,), (2, 3), (5,)), strict=True):
        yield product(op, dtype, m, 16, 64, calls=REPEATED_CALLS, **FORWARD)


def packed_int4(scale: Scale) -> Iterator[Case]:
    """torch's packed kernels have no gradient, take n in sixteens, and have groups of 256 too."""
    for row in pairwise(
        "packed int4",
        m=[(1,), (3,), (4,), (9,), (33,), (2, 5)],
        n=[16, 48, 64, 144],
        group=[*GROUPS, 256],
        groups=[1, 3, 8],
        dtype=list(Dtype) if scale is not Scale.SERVER else [Dtype.BF16],
    ):
        yield product("affine", k=row.pop("groups") * row["group"], **row)


def both_operands(scale: Scale) -> Iterator[Case]:
    """Rows and blocks on both sides of the 128 by 4 to which GPUs pad their scales."""
    for op in OPS[1:]:
        for row in pairwise(
            f"{op} both",
            m=[(1,), (7,), (32,), (131,), (2, 16)],
            n=[5, 32, 144],
            k=[32, 128, 160],
            dtype=list(Dtype),
        ):
            yield product(op, **row, **BOTH)
        yield product(op, Dtype.BF16, (1,), 272, 1024, **BOTH)
        yield product(op, Dtype.FP16, (4,), 16, 64, x=Layout.TRANSPOSED, **BOTH)
        if scale is Scale.CPU:
            continue
        yield product(op, Dtype.BF16, (32,), 32, 128, calls=REPEATED_CALLS, **BOTH)
        for m, n, k in ((256, 256, 512), (288, 32, 4224), (65568, 32, 128), (32, 65568, 128)):
            yield product(op, Dtype.BF16, (m,), n, k, **BOTH)
        for groups in ((128,), (1, 2, 1, 0), (127, 129, 1), (257, 0, 0, 3, 130), (5,) * 33):
            for n, k in ((16, 32), (144, 288)):
                yield product(op, Dtype.BF16, groups, n, k, grouped=True, **BOTH)
    if scale is Scale.SERVER:  # gradients travel as E5M2
        for operand in ("x_type", "w_type"):
            yield product("mxfp8", Dtype.BF16, (160,), 96, 256, **BOTH, **{operand: Fp8.E5M2})


def many_tiles() -> Iterator[Case]:
    for op in OPS:
        for dtype in Dtype:
            for m, n, k in ((1, 2048, 2048), (260, 528, 1056), (32, 128, 16384)):
                yield product(op, dtype, (m,), n, k, grad=Grad.NONE if m == 1 else Grad.X)
            yield product(op, dtype, (70, 0, 1, 34), 64, 512, grouped=True, **BACKWARD)


def scanned(scale: Scale) -> list[Lattice]:
    """Models have k in multiples of 64, and the fast kernels want no less."""
    less = 5 if scale is Scale.CPU else 3
    widths = [{"bits": bits, "group": group} for group in (64, 32) for bits in (8, 3, 6, 2, 5)]
    forms = [form for width in widths for form in ({}, {"grad": Grad.X, **width})]
    dtypes = [{"dtype": dtype} for dtype in (Dtype.BF16, Dtype.FP16, Dtype.BF16, Dtype.FP32)]
    typed = [form | dtype for form, dtype in zip(forms * 3, cycle([*dtypes, dtypes[1]]))]
    small, k = ((1,), 16, 64), Axis(64)
    experts = product("affine", Dtype.BF16, *small, grouped=True)
    found = [
        Lattice(product("affine", Dtype.BF16, *small), typed, n=Axis(16), k=k, less=less - 1),
        Lattice(experts, typed, k=k, less=less + 1),
    ]
    for op in OPS[1:]:
        template = product(op, Dtype.BF16, *small, **FORWARD)
        found.append(Lattice(template, [*dtypes, {"grad": Grad.X}], k=k, less=less + 1))
        if scale is not Scale.CPU:
            both = product(op, Dtype.BF16, *small, **BOTH)
            found.append(Lattice(both, n=Axis(32), k=Axis(128), less=less))
    return found


def random_case(rng: Rng, scale: Scale) -> Case:
    op, dtype = one_of(rng, ("affine", *OPS)), one_of(rng, list(Dtype))
    rows, n, k = random_sizes(rng, scale, 3)
    more = {name: one_of(rng, choices) for name, choices in variants(op).items()}
    kind = rng.index(6)
    if kind == 0:
        more |= one_of(rng, [{}, DGRAD, ROUTINGS[0], BACKWARD])
        return product(op, dtype, random_groups(rng, rows), n // 4 + 1, k, grouped=True, **more)
    if kind == 1:
        entry, sizes = one_of(rng, [Entry.BATCHED, Entry.BROADCAST]), (rows // 8 * 2 + 2,) * 3
        return product(op, dtype, sizes, n // 4 + 1, k, grouped=True, entry=entry, **more)
    m = random_dimensions(rng, rows)
    if kind == 2:  # as torch's kernels take them
        more = {"group": one_of(rng, (*GROUPS, 256))} if variants(op) else BOTH
        return product(op, dtype, m, n // 16 * 16 + 16, k, **more)
    more |= {"x": mostly_contiguous(rng), "w": mostly_contiguous(rng, PACKED)}
    return product(op, dtype, m, n, k, **more, **one_of(rng, [FORWARD, BACKWARD]))
