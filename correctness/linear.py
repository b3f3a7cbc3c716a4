"""The blind sweep of linear. It knows the classes of fault, and no particular one."""

from collections.abc import Iterator
from itertools import permutations, product

from gemmwatch import (
    BACKWARD,
    LADDER,
    LAYOUTS,
    PAST_POWERS,
    REPEATED_CALLS,
    Case,
    Dtype,
    Grad,
    Lattice,
    Layout,
    Linear,
    Rng,
    Scale,
    mostly_contiguous,
    one_of,
    pairwise,
    random_dimensions,
    random_sizes,
)

BOTH = (False, True)
BIASES = (
    {},
    *(
        {"bias": True, "b": layout}
        for layout in (Layout.CONTIGUOUS, Layout.STRIDED, Layout.OFFSET, Layout.BROADCAST)
    ),
)


def cases(scale: Scale) -> list[Case]:
    short = (layouts, remainders, selection, tiles, empty, repeats)
    long = (windows, long_axes, long_layouts, lopsided, long_sums, large, batches)
    found = [case for dtype in Dtype for group in (*short, *long) for case in group(dtype)]
    if scale is Scale.CPU:
        return [*found, *largest(Dtype.BF16)]
    return found + [case for d in Dtype for group in (largest, many_tiles) for case in group(d)]


def layouts(dtype: Dtype) -> Iterator[Case]:
    """Every form of every operand, against every other and against sizes and ranks."""
    for row in pairwise(
        f"linear layouts {dtype}",
        m=[(), (1,), (7,), (67,), (3, 1), (1, 16), (2, 13), (2, 3, 5), (2, 1, 4, 4)],
        n=[1, 3, 8, 17, 32, 72, 131],
        k=[1, 2, 7, 16, 33, 64, 99, 264],
        x=LAYOUTS,
        w=LAYOUTS,
        bias=BIASES,
        backward=BACKWARD,
    ):
        bias, backward = row.pop("bias"), row.pop("backward")
        yield Linear(dtype=dtype, **row, **bias, **backward)


def remainders(dtype: Dtype) -> Iterator[Case]:
    """Each small size of each axis, which is where libraries switch kernels."""
    for m in (*range(1, 34), 48, 63, 64, 65, 96, 127, 128):
        yield Linear(m=(m,), n=(40, 64, 19)[m % 3], k=(64, 72)[m % 2], dtype=dtype, bias=m % 4 > 1)
    for size in (*range(1, 18), 31, 63, 65, 127):
        yield Linear(m=(12,), n=size, k=48, dtype=dtype, bias=size % 2 == 0)
        yield Linear(m=(9,), n=24, k=size, dtype=dtype, bias=size % 2 == 1)


def selection(dtype: Dtype) -> Iterator[Case]:
    """The plain layouts that models use, at sizes that reach tiled and vector kernels."""
    for row in pairwise(
        f"linear selection {dtype}",
        m=[(1,), (4,), (8, 1), (2, 16), (1, 3, 14)],
        n=[5, 64, 129, 256],
        k=[128, 255, 320, 512],
        w=[Layout.CONTIGUOUS, Layout.TRANSPOSED],
        bias=BOTH,
    ):
        yield Linear(dtype=dtype, **row)
    for bias in BOTH:
        yield Linear(m=(1, 1), n=64, k=256, dtype=dtype, bias=bias)


def tiles(dtype: Dtype) -> Iterator[Case]:
    """Fast paths want whole tiles, on some axes or all, and treat each layout apart."""
    for m, n, k in product((128, 131), (128, 70), (128, 77)):
        grad = Grad.ALL if (m, n, k).count(128) in (0, 3) else Grad.NONE
        yield Linear(m=(m,), n=n, k=k, dtype=dtype, bias=(m + k) % 2 == 1, grad=grad)
    for w in (Layout.CONTIGUOUS, Layout.TRANSPOSED):
        yield Linear(m=(2, 64), n=128, k=128, dtype=dtype, w=w, bias=True, grad=Grad.NONE)
    forms = [Layout.CONTIGUOUS, Layout.TRANSPOSED, Layout.PADDED, Layout.OFFSET]
    for row in pairwise(
        f"linear whole tiles {dtype}", m=[(64,), (2, 32)], x=forms, w=forms, dy=forms, bias=BOTH
    ):
        yield Linear(n=64, k=64, dtype=dtype, **row)


def windows(dtype: Dtype) -> Iterator[Case]:
    """Each axis up the ladder, while the other features cycle with coprime periods.

    Only k takes every step above 1,024, as libraries choose their splits by it.
    """
    for step, size in enumerate(LADDER):
        short, other = (16, 4, 8)[step % 3], (8, 24, 3, 16, 5)[step % 5]
        if size > 4096:
            short, other = short // 2, min(other, 8)
        common = {"dtype": dtype, "bias": step % 2 == 0}
        common["grad"] = Grad.ALL if size <= 2048 else Grad.NONE
        yield Linear(m=(2, short // 2) if step % 7 < 3 else (short,), n=other, k=size, **common)
        if size <= 1024 or size % 3 == 0:
            yield Linear(m=(other,), n=size, k=short, **common)
            yield Linear(m=(4, size // 4) if step % 7 > 3 else (size,), n=short, k=other, **common)


def large(dtype: Dtype) -> Iterator[Case]:
    """Two or three large axes at once. Most skip the backward pass, which CPUs are slow at."""
    yield Linear(m=(2, 128), n=256, k=256, dtype=dtype)
    forward = {"dtype": dtype, "grad": Grad.NONE}
    yield Linear(m=(259,), n=261, k=263, dtype=dtype, bias=True, grad=Grad.X)
    yield Linear(m=(512,), n=512, k=512, bias=True, **forward)
    yield Linear(m=(1,), n=1024, k=1024, **forward)
    yield Linear(m=(1,), n=515, k=520, bias=True, **forward)
    yield Linear(m=(4,), n=256, k=2048, **forward)
    yield Linear(m=(1031,), n=1032, k=8, **forward)


def batches(dtype: Dtype) -> Iterator[Case]:
    """A model's contraction, on which a row's bits are followed from a batch of 1 to one of 64."""
    yield Linear(m=(64,), n=64, k=2048, dtype=dtype, grad=Grad.NONE)


def largest(dtype: Dtype) -> Iterator[Case]:
    """A CPU has time for these in one dtype."""
    yield Linear(m=(1152,), n=1024, k=1024, dtype=dtype, grad=Grad.NONE)
    yield Linear(m=(2,), n=2048, k=2048, dtype=dtype, bias=True, grad=Grad.NONE)


def empty(dtype: Dtype) -> Iterator[Case]:
    for m, n, k in (((0,), 5, 8), ((2, 0), 5, 8), ((3,), 0, 8), ((3,), 5, 0), ((2, 17), 33, 0)):
        for bias in BOTH:
            yield Linear(m=m, n=n, k=k, dtype=dtype, bias=bias)


def long_axes(dtype: Dtype) -> Iterator[Case]:
    """Each axis past its powers of two, with remainders in the others."""
    for place, size in enumerate(PAST_POWERS):
        bias = place % 2 == 0
        # Sums of this length in the backward pass are dear, and those past 2^16 stand for them.
        common = {"dtype": dtype, "grad": Grad.NONE if size == PAST_POWERS[-2] else Grad.ALL}
        if not 5000 < size < 1 << 15:  # there, windows and long sums stand in for these two
            yield Linear(m=(size,), n=3, k=2, bias=bias, **common)
            yield Linear(m=(2,), n=size, k=3, bias=not bias, **common)
        yield Linear(m=(3,), n=2, k=size, bias=bias, **common)
    longest = PAST_POWERS[-1]
    yield Linear(m=(longest, 1), n=2, k=1, dtype=dtype, bias=True)
    yield Linear(m=(1, longest), n=2, k=2, dtype=dtype, bias=True, grad=Grad.NONE)
    yield Linear(m=(longest, 2), n=2, k=2, dtype=dtype, grad=Grad.NONE)
    yield Linear(m=(1,), n=2, k=longest, dtype=dtype, w=Layout.TRANSPOSED, grad=Grad.NONE)


def long_layouts(dtype: Dtype) -> Iterator[Case]:
    """Strides under each long axis, where a library stops copying to a contiguous tensor."""
    transposed, sliced = Layout.TRANSPOSED, Layout.SLICED
    for size, forms in (
        (1027, {"x": transposed, "dy": transposed, "bias": True}),
        (1152, {"w": transposed, "dy": Layout.SCALAR}),
        (4224, {"x": sliced, "w": sliced, "dy": sliced}),
    ):
        for m, n, k in ((size, 3, 4), (4, size, 3), (3, 4, size)):
            yield Linear(m=(m,), n=n, k=k, dtype=dtype, **forms)


def lopsided(dtype: Dtype) -> Iterator[Case]:
    """A long axis with a middling one, and with a single row or column."""
    for place, (m, n, k) in enumerate(permutations((1029, 67, 3))):
        leading = (3, 1, m // 3) if place % 3 == 0 and m % 3 == 0 else (m,)
        yield Linear(m=leading, n=n, k=k, dtype=dtype, bias=place % 2 == 0)
    for m, n, k in (((1, 1), 4099, 5), ((1, 2, 3), 1, 4099), ((4099,), 1, 5), ((1,), 9, 4096)):
        yield Linear(m=m, n=n, k=k, dtype=dtype, bias=n > 1)


def long_sums(dtype: Dtype) -> Iterator[Case]:
    """Several tiles of each output, under a long contraction."""
    forward = {"dtype": dtype, "grad": Grad.NONE}
    yield Linear(m=(33,), n=66, k=16384, **forward)
    yield Linear(m=(16,), n=16384, k=16, dtype=dtype, bias=True, grad=Grad.X)
    yield Linear(m=(4, 4096), n=16, k=16, dtype=dtype, bias=True, grad=Grad.W)
    yield Linear(m=(9,), n=4099, k=17, dtype=dtype, bias=True)
    yield Linear(m=(4101,), n=17, k=9, dtype=dtype, bias=True)
    yield Linear(m=(18,), n=17, k=4103, **forward)
    yield Linear(m=(2, 9), n=5, k=2053, dtype=dtype, bias=True)
    for x, w in product((Layout.CONTIGUOUS, Layout.TRANSPOSED), repeat=2):
        yield Linear(m=(8,), n=8, k=2048, x=x, w=w, **forward)


def repeats(dtype: Dtype) -> Iterator[Case]:
    """Enough calls for a fault that strikes one in fifty."""
    yield Linear(m=(), n=24, k=40, dtype=dtype, bias=True, calls=REPEATED_CALLS)
    for m in ((9,), (2, 13), (2, 3, 4)):
        for bias in BOTH:
            yield Linear(m=m, n=24, k=40, dtype=dtype, bias=bias, calls=REPEATED_CALLS)
    for m, n, k in (((1,), 40, 272), ((2, 5), 40, 272), ((64,), 64, 64)):
        yield Linear(m=m, n=n, k=k, dtype=dtype, grad=Grad.NONE, calls=REPEATED_CALLS)


def many_tiles(dtype: Dtype) -> Iterator[Case]:
    """Sizes that fill a GPU, where it splits K and overlaps its waves."""
    for row in pairwise(
        f"linear tiles {dtype}",
        m=[(1,), (13,), (2, 128), (1031,)],
        sides=[(1024, 1024), (2056, 520), (127, 8200)],
        bias=BOTH,
    ):
        n, k = row.pop("sides")
        yield Linear(n=n, k=k, dtype=dtype, **row)
    yield Linear(m=(128,), n=256, k=16384, dtype=dtype, grad=Grad.NONE)


def scanned(scale: Scale) -> list[Lattice]:
    """In each pair of forms one is contiguous, one has a bias and one has every gradient."""
    transposed, bias, backward = Layout.TRANSPOSED, {"bias": True}, {"grad": Grad.ALL}
    forms = [
        *({}, {"w": transposed, **bias, **backward}),
        *({"x": transposed}, {**bias, **backward}),
        *({**bias}, {"x": Layout.SLICED, "w": Layout.PADDED, "dy": Layout.PADDED, **backward}),
        *({"x": Layout.OFFSET, "w": transposed, **bias}, {**backward}),
        *({**bias}, {"x": transposed, "dy": transposed, **backward}),
    ]
    splits = [(-1,), (-1, 1), (-1,), (2, -1), (1, -1), (-1,), (-1, 2)]
    templates = (Linear(m=(1,), n=1, k=1, dtype=dtype, grad=Grad.NONE) for dtype in Dtype)
    return [Lattice(template, forms, splits=splits) for template in templates]


def random_case(rng: Rng, scale: Scale) -> Case:
    rows, n, k = random_sizes(rng, scale, 3)
    return Linear(
        m=random_dimensions(rng, rows),
        n=n,
        k=k,
        dtype=one_of(rng, list(Dtype)),
        x=mostly_contiguous(rng),
        w=mostly_contiguous(rng),
        **one_of(rng, BIASES),
        **one_of(rng, BACKWARD),
    )


# In turn y, x and w have more than 2^31 elements and then 2^32, and so has the matrix of each
# matrix-vector product. An index of bytes wraps sooner, and so it does in these too.
huge = [
    Linear(m=(m,), n=n, k=k, dtype=dtype, grad=Grad.NONE)
    for dtype in Dtype
    for side, rows in ((46349, 2097155), (65539, 4194307))
    for m, n, k in (
        (side, side + 2, 8),
        (rows, 8, 1024),
        (8, rows, 1024),
        (1, side + 2, side + 5),
        (side, 1, side + 5),
    )
]
