"""The blind sweep of grouped_mm. torch wants rows of 16 bytes, so most sizes are multiples of 8."""

from collections.abc import Iterator

from gemmwatch import (
    LADDER,
    LAYOUTS,
    PAST_POWERS,
    REPEATED_CALLS,
    Axis,
    Case,
    Dtype,
    Form,
    Grad,
    GroupedMM,
    Lattice,
    Layout,
    Rng,
    Scale,
    one_of,
    pairwise,
    random_groups,
    random_sizes,
)

ROUTINGS = [
    (13,),
    (0, 5, 9),
    (7, 0, 0, 18),
    (6, 11, 0),
    (0, 0, 0),
    (1, 1, 2, 1, 3),
    (16, 32, 16),
    (67, 0, 1, 131, 0, 30),
]
CALLS = [{}, {"spare": 5}, {"form": Form.WGRAD}, {"form": Form.WGRAD, "spare": 3}]
ALIGNED = [Layout.CONTIGUOUS, Layout.PADDED]


def cases(scale: Scale) -> list[Case]:
    groups = (routings, layouts, reroutings, remainders, tiles, windows, long_axes, repeats)
    found = [case for dtype in Dtype for group in groups for case in group(dtype)]
    found.append(GroupedMM(m=(120, 8), n=512, k=512, dtype=Dtype.BF16, grad=Grad.NONE))
    if scale is Scale.CPU:
        # A CPU loops over the groups, which takes half a second for each dtype.
        return [*found, *most_groups(Dtype.FP32), *most_groups(Dtype.BF16)]
    return found + [case for d in Dtype for group in (most_groups, many_tiles) for case in group(d)]


def routings(dtype: Dtype) -> Iterator[Case]:
    """Empty groups in every place, tiny ones, and rows that belong to none."""
    for row in pairwise(
        f"grouped routings {dtype}",
        m=ROUTINGS,
        call=CALLS,
        n=[8, 24, 64, 88],
        k=[8, 40, 128, 264],
        x=ALIGNED,
        w=[*ALIGNED, Layout.TRANSPOSED, Layout.PERMUTED],
        dy=ALIGNED,
    ):
        call = row.pop("call")
        yield GroupedMM(dtype=dtype, **row, **call)
    for grad in (Grad.X, Grad.W):
        yield GroupedMM(m=(5, 0, 12), n=16, k=24, dtype=dtype, grad=grad)
    yield GroupedMM(m=(9, 0, 21, 2), n=16, k=24, dtype=dtype, shuffled=True, grad=Grad.X)
    yield GroupedMM(m=(3, 4), n=0, k=8, dtype=dtype)
    yield GroupedMM(m=(3, 4), n=8, k=0, dtype=dtype)


def layouts(dtype: Dtype) -> Iterator[Case]:
    """One at a time: a library that refuses one layout would otherwise hide its partner."""
    shape = {"m": (8, 0, 24), "n": 16, "k": 24, "dtype": dtype}
    for layout in (*LAYOUTS, Layout.SCALAR):
        for form in Form:
            yield GroupedMM(**shape, dy=layout, form=form)
            if layout in LAYOUTS:
                yield GroupedMM(**shape, x=layout, form=form)
        if layout in LAYOUTS:
            yield GroupedMM(**shape, w=layout)
    transposed = dict.fromkeys(("x", "w", "dy"), Layout.TRANSPOSED)
    yield GroupedMM(m=(8, 0, 136), n=72, k=136, dtype=dtype, **transposed)


def reroutings(dtype: Dtype) -> Iterator[Case]:
    """The same shapes under other offsets, as each step of training has them."""
    for form in Form:
        for m in ((4, 9, 11), (13, 0, 11), (0, 17, 7)):
            yield GroupedMM(m=m, n=24, k=16, dtype=dtype, form=form)


def remainders(dtype: Dtype) -> Iterator[Case]:
    """Every small group size, and odd n and k in rows that are padded to stay aligned."""
    for form in Form:
        yield GroupedMM(m=tuple(range(1, 19)), n=16, k=32, dtype=dtype, form=form)
        yield GroupedMM(m=(31, 33, 63, 65, 127, 129), n=16, k=16, dtype=dtype, form=form)
    padded = dict.fromkeys(("x", "w", "dy"), Layout.PADDED)
    for n, k in ((1, 24), (3, 7), (7, 33), (17, 1), (67, 131)):
        yield GroupedMM(m=(5, 0, 14), n=n, k=k, dtype=dtype, **padded)


def tiles(dtype: Dtype) -> Iterator[Case]:
    """Whole tiles, many experts of a real width, and an empty group beside a busy one."""
    yield GroupedMM(m=(128, 128), n=64, k=64, dtype=dtype)
    yield GroupedMM(m=(256, 0, 3), n=128, k=128, dtype=dtype, form=Form.WGRAD)
    yield GroupedMM(m=(2, 0, 1, 5) * 8, n=64, k=64, dtype=dtype, grad=Grad.NONE)
    yield GroupedMM(m=(64, 64), n=256, k=256, dtype=dtype, grad=Grad.NONE)


def windows(dtype: Dtype) -> Iterator[Case]:
    """Aligned sizes between the powers of two, with empty groups, spare rows and layouts."""
    forms = ({}, {"w": Layout.TRANSPOSED}, {"x": Layout.PADDED, "w": Layout.PADDED, "spare": 2})
    for step, size in enumerate(size for size in LADDER if size % 3 == 0 and size < 4096):
        common = {"dtype": dtype, **forms[(step + 1) % 3]}
        yield GroupedMM(m=(size, 0, 128), n=16, k=8, **common)
        yield GroupedMM(m=(3, 0, 6), n=size, k=8, **common)
        yield GroupedMM(m=(6, 0, 3), n=8, k=size, **common)


def long_axes(dtype: Dtype) -> Iterator[Case]:
    """Rows, n, k and the group count, past their powers of two."""
    # An index that wraps at 2^13 or 2^14 is as wrong at the larger sizes.
    for size in (size for size in PAST_POWERS if not 5000 < size < 1 << 15):
        # Past 4,096 the forward forms stand for the backward pass, which launches the same ones.
        grad = Grad.ALL if size < 5000 else Grad.NONE
        aligned = size // 8 * 8 + 8
        yield GroupedMM(m=(3, size), n=2 if size > 5000 else 8, k=8, dtype=dtype, grad=grad)
        if size not in (PAST_POWERS[4], PAST_POWERS[-2]):  # the windows and 2^16 stand for these
            yield GroupedMM(m=(2, 1), n=aligned, k=8, dtype=dtype, grad=grad)
            yield GroupedMM(m=(1, 2), n=2 if size > 5000 else 8, k=aligned, dtype=dtype, grad=grad)
    longest = PAST_POWERS[-1]
    yield GroupedMM(m=(longest, 0, 3), n=8, k=8, dtype=dtype, form=Form.WGRAD)
    for count in (33, 131, 261):
        yield GroupedMM(m=(2, *(0,) * 17, *(1,) * (count - 18)), n=8, k=8, dtype=dtype)
    yield GroupedMM(m=(2, *(0,) * 1000, *(1,) * 26), n=8, k=8, dtype=dtype, grad=Grad.X)
    yield GroupedMM(m=(1, *(0,) * 1024, 2, 1), n=8, k=8, dtype=dtype, form=Form.WGRAD)


def most_groups(dtype: Dtype) -> Iterator[Case]:
    m = (1, *(0,) * (PAST_POWERS[-1] - 3), 2, 1)
    yield GroupedMM(m=m, n=1, k=8, dtype=dtype, grad=Grad.NONE)


def repeats(dtype: Dtype) -> Iterator[Case]:
    """Enough calls for a fault that strikes one in fifty."""
    for form in Form:
        yield GroupedMM(m=(5, 0, 11), n=16, k=24, dtype=dtype, form=form, calls=REPEATED_CALLS)


def many_tiles(dtype: Dtype) -> Iterator[Case]:
    """Empty groups among busy ones, where a stale accumulator is on the chip to be stored."""
    for m in ((700, 0, 1300, 0, 9), (0, 2049, 3, 0), (1, 0) * 32):
        yield GroupedMM(m=m, n=264, k=520, dtype=dtype)
    yield GroupedMM(m=(256, 128, 384), n=1024, k=1024, dtype=dtype)
    yield GroupedMM(m=(1, 2, 3) * 171, n=64, k=64, dtype=dtype)
    yield GroupedMM(m=(33, 0, 40), n=136, k=16384, dtype=dtype, grad=Grad.NONE)


def scanned(scale: Scale) -> list[Lattice]:
    """In each pair of forms one gives the gradient of w, and one is a plain forward call."""
    padded = {"x": Layout.PADDED, "w": Layout.PADDED}
    forms = [
        *({}, {"form": Form.WGRAD}),
        *({"w": Layout.TRANSPOSED}, {"grad": Grad.ALL}),
        *({}, {"grad": Grad.ALL, **padded}),
    ]
    templates = (GroupedMM(m=(1,), n=8, k=8, dtype=dtype, grad=Grad.NONE) for dtype in Dtype)
    return [Lattice(template, forms, n=Axis(8), k=Axis(8)) for template in templates]


def random_case(rng: Rng, scale: Scale) -> Case:
    rows, n, k = random_sizes(rng, scale, 3)
    return GroupedMM(
        m=random_groups(rng, rows),
        n=n // 32 * 8 + 8,
        k=k // 32 * 8 + 8,
        dtype=one_of(rng, list(Dtype)),
        x=one_of(rng, ALIGNED),
        w=one_of(rng, [*ALIGNED, Layout.TRANSPOSED, Layout.PERMUTED]),
        dy=one_of(rng, ALIGNED),
        **one_of(rng, CALLS),
    )


# In turn y, x and the stack of weights have more than 2^31 elements, and then 2^32.
huge = [
    GroupedMM(m=m, n=n, k=k, dtype=dtype, grad=Grad.NONE)
    for dtype in Dtype
    for side, rows, experts in ((46347, 2097155, 129), (65539, 4194307, 257))
    for m, n, k in (
        ((side, 0, 5), side + 5, 8),
        ((3, rows, 0, 5), 8, 1024),
        ((1, *(0,) * (experts - 3), 2, 1), 4096, 4096),
    )
]
