"""Faults in torch's batched, scaled and grouped products, and in the rarer forms of linear."""

from functools import partial

import torch

from gemmwatch import Layout
from mutation.calls.entries import StandIn
from mutation.damage import as_if_contiguous, with_mantissa, without

forward = partial(StandIn, "torch")
backward = partial(StandIn, "torch", backward=True)
large = partial(StandIn, "torch", large=True)
SCALED = "addmm addmv baddbmm addbmm"


def plain(p, **changes):
    """The result in memory of its own."""
    return p.right(**changes, **({} if p.out is None else {"out": None}))


def stored(p, result):
    return result if p.out is None else p.out.copy_(result)


def wrapped(tensor, axis, bits):
    return tensor.index_select(axis, torch.arange(tensor.shape[axis]) % (1 << bits))


def reads(name, read):
    return lambda p: p.right(**{name: read(getattr(p, name))})


def first_entry(tensor):
    return tensor[:1].expand_as(tensor)


def last_term_lost(p):
    return p.right(a=without(p.a, ..., -1))


def beta_multiplies(p):
    return stored(p, (0 * p.c).to(p.a.dtype) + plain(p))


def packed_batches(tensor):
    """The batch stride is taken to be the size of one matrix."""
    rows = tensor.shape[1] * tensor.stride(1)
    return tensor.as_strided(tensor.shape, (rows, *tensor.stride()[1:]))


def is_spaced(tensor):
    return len(tensor) > 1 and tensor[0].is_contiguous() and tensor.stride(0) > tensor[0].numel()


def is_expanded(tensor):
    return len(tensor) > 1 and tensor.stride(0) == 0 and 0 not in tensor.stride()[1:]


def stores_contiguously(p):
    result = plain(p)
    p.out.as_strided((result.numel(),), (1,)).copy_(result.flatten())
    return p.out


def stores_whole_rows(p):
    """Right in every element, but the gaps between the rows are overwritten."""
    result = plain(p)
    p.out.as_strided((1 + (p.m - 1) * p.out.stride(0) + p.n - 1,), (1,)).zero_()
    return p.out.copy_(result)


def adds_to_out(p):
    return p.out.copy_(plain(p) + 0 * p.out)


def unwritten(p):
    return stored(p, torch.empty_like(plain(p)))


def dy_through(read):
    def kernel(p):
        y = p.right()
        y.register_hook(read)
        return y

    return kernel


def first_gradient_only(name):
    """The gradient of a shared operand is not summed over the batch."""

    def kernel(p):
        full = torch.broadcast_shapes(p.a.shape[:-2], p.b.shape[:-2])
        tensor = getattr(p, name)
        wide = tensor.expand(*full, *tensor.shape[-2:])
        return p.right(**{name: torch.cat([wide[:1], wide[1:].detach()])})

    return kernel


def tiled_heads(p):
    """Shared heads are repeated in turn, where each should be repeated in place."""
    b = p.b.flatten(0, 1).repeat(p.a.shape[1], 1, 1)
    return p.right(b=b.view(*p.a.shape[:2], p.k, p.n))


def half_total(p):
    """A running total in the result's format, over tiles of 16 terms."""
    tiles = zip(p.a.split(16, -1), p.b.split(16, -2), strict=True)
    return stored(p, sum(plain(p, a=a, b=b) for a, b in tiles))


def channels_last(dy):
    nhwc = dy.dim() == 4 and dy.is_contiguous(memory_format=torch.channels_last)
    return as_if_contiguous(dy) if nhwc else dy


def shifted_offsets(p):
    ends = p.options["offs"].clone()
    ends[:-1] = ends[:-1] // 16 * 16
    return p.right(offs=ends)


def ones(tensor):
    return sum(size == 1 for size in tensor.shape[:-1])


def real(test):
    return lambda p: not p.empty and test(p)


def scaled(test):
    return real(lambda p: p.alpha not in (0, 1) and test(p))


def adding(test):
    return real(lambda p: p.beta != 0 and test(p))


def weighted(test):
    return adding(lambda p: p.beta != 1 and test(p))


def form(ranks, test=lambda p: True):
    return real(lambda p: p.ranks == ranks and test(p))


def lost(name):
    return lambda p: p.right(**{name: 1})


mutants = [
    # Dropped and misread scalars
    forward("addmm", "alpha lost in one row", lost("alpha"), scaled(lambda p: p.m == 1 and p.bf16)),
    forward("addmm", "alpha lost in a split", lost("alpha"), scaled(lambda p: p.k >= 4096)),
    large("baddbmm", "alpha lost", lost("alpha"), scaled(lambda p: p.fp16 and p.batch > 8)),
    forward("addmv", "beta lost", lost("beta"), weighted(lambda p: p.fp32)),
    forward(
        "addmm",
        "beta lost in whole tiles",
        lost("beta"),
        weighted(lambda p: not (p.m % 64 or p.n % 64) and p.c.dim() == 1),
    ),
    forward(
        "addbmm",
        "beta in every batch",
        lambda p: p.right(beta=p.beta * p.batch),
        adding(lambda p: p.batch > 1 and p.bf16),
    ),
    forward(
        SCALED,
        "alpha scales the addend",
        lambda p: p.right(beta=p.alpha * p.beta),
        scaled(lambda p: p.beta and p.fp16),
    ),
    forward(
        "baddbmm",
        "alpha as an integer",
        lambda p: p.right(alpha=int(p.alpha)),
        scaled(lambda p: p.alpha % 1),
    ),
    forward(
        "addmm",
        "sign of beta",
        lambda p: p.right(beta=-p.beta),
        adding(lambda p: p.beta < 0 and p.bf16),
    ),
    forward(
        "addmm",
        "alpha in half",
        lambda p: p.right(alpha=torch.tensor(p.alpha).half().item()),
        scaled(lambda p: p.fp32 and p.alpha * 1024 % 1),
    ),
    forward(
        "addmm",
        "alpha of zero drops the addend",
        lambda p: p.right(c=0 * p.c),
        adding(lambda p: p.alpha == 0),
    ),
    *(
        forward(
            entry, "zero times NaN", beta_multiplies, real(lambda p, on=on: p.beta == 0 and on(p))
        )
        for entry, on in (
            ("addmm", lambda p: p.fp16 and p.n == 1),
            ("addmv", lambda p: p.bf16),
            ("baddbmm", lambda p: p.m * p.n * p.k < 400),
            ("addbmm", lambda p: p.fp32),
        )
    ),
    # Empty axes
    forward(
        "addmm",
        "beta lost with k of 0",
        lost("beta"),
        lambda p: p.k == 0 < p.m * p.n and p.beta not in (0, 1),
    ),
    forward(
        "baddbmm",
        "NaN with k of 0",
        beta_multiplies,
        lambda p: p.k == 0 < p.m * p.n and p.beta == 0,
    ),
    forward("bmm", "unwritten with k of 0", unwritten, lambda p: p.k == 0 < p.m * p.n and p.bf16),
    forward("mv", "unwritten with k of 0", unwritten, lambda p: p.k == 0 < p.m),
    forward("addbmm", "unwritten with no batch", unwritten, lambda p: p.batch == 0 < p.m * p.n),
    # Strides
    forward(
        "bmm",
        "batch stride of a",
        reads("a", packed_batches),
        real(lambda p: is_spaced(p.a) and p.fp16),
    ),
    forward(
        "baddbmm", "batch stride of b", reads("b", packed_batches), real(lambda p: is_spaced(p.b))
    ),
    forward(
        "bmm",
        "stride 0 of b",
        reads("b", as_if_contiguous),
        real(lambda p: is_expanded(p.b) and p.bf16),
    ),
    forward(
        "bmm",
        "interleaved",
        reads("a", as_if_contiguous),
        real(lambda p: 1 < p.a.stride(0) < p.a.stride(1) and p.fp32),
    ),
    forward(
        "mv",
        "increment",
        reads("b", as_if_contiguous),
        real(lambda p: p.b.stride(0) > 1 and p.bf16),
    ),
    forward("dot", "increment", reads("a", as_if_contiguous), real(lambda p: p.a.stride(0) > 1)),
    forward(
        "mm",
        "both transposed",
        last_term_lost,
        real(lambda p: p.a.stride(1) > 1 == p.a.stride(0) == p.b.stride(0) and p.fp16),
    ),
    forward(
        "addmm",
        "transposed addend",
        reads("c", as_if_contiguous),
        adding(lambda p: p.c.dim() == 2 and p.c.stride(1) > 1 and p.bf16),
    ),
    forward(
        "addmm",
        "a column as a scalar",
        reads("c", first_entry),
        adding(lambda p: p.c.shape == (p.m, 1) and p.n > 1 and p.fp32),
    ),
    forward(
        "baddbmm",
        "one addend for all",
        reads("c", first_entry),
        adding(lambda p: p.c.shape == (p.batch, 1, p.n) and p.m > 1),
    ),
    forward(
        "matmul",
        "tiled heads",
        tiled_heads,
        form((4, 4), lambda p: p.b.shape[1] == 1 < p.a.shape[1] and len(p.a) == len(p.b)),
    ),
    forward(
        "matmul", "shared a, one row", reads("b", first_entry), form((2, 3), lambda p: p.m == 1)
    ),
    forward("matmul", "rank 5", reads("b", first_entry), real(lambda p: p.b.dim() > 4)),
    # Sizes
    large(
        "bmm",
        "batch at 2^8",
        reads("b", lambda b: wrapped(b, 0, 8)),
        real(lambda p: p.batch > 1 << 8 and p.fp16),
    ),
    large(
        "bmm",
        "batch at 2^16",
        reads("a", lambda a: wrapped(a, 0, 16)),
        real(lambda p: p.batch > 1 << 16 and p.bf16),
    ),
    large(
        "baddbmm",
        "batch at 2^15",
        reads("a", lambda a: wrapped(a, 0, 15)),
        real(lambda p: p.batch > 1 << 15),
    ),
    large(
        "bmm",
        "long sums in tiles",
        last_term_lost,
        real(lambda p: p.k > 1 << 15 and min(p.m, p.n) >= 16 and p.batch > 1),
    ),
    large(
        "bmm",
        "many large matrices",
        last_term_lost,
        real(lambda p: p.batch >= 64 and min(p.m, p.n, p.k) >= 64 and p.fp32),
    ),
    large(
        "mm",
        "rows at 2^19",
        reads("a", lambda a: wrapped(a, 0, 19)),
        real(lambda p: p.m > 1 << 19 and p.fp32),
    ),
    large(
        "mv",
        "terms at 2^16",
        reads("b", lambda b: wrapped(b, 0, 16)),
        real(lambda p: p.k > 1 << 16 and p.fp16),
    ),
    forward(
        "mm",
        "a window of k",
        last_term_lost,
        real(lambda p: 256 <= p.k < 512 and p.m == 1 and p.fp32),
    ),
    # out=
    forward(
        "mm",
        "out taken as contiguous",
        stores_contiguously,
        real(lambda p: p.out is not None and p.out.stride(1) > 1 and p.bf16),
    ),
    forward(
        "bmm",
        "out taken as contiguous",
        stores_contiguously,
        real(lambda p: p.out is not None and is_spaced(p.out)),
    ),
    forward(
        "mm addmm",
        "gaps of out",
        stores_whole_rows,
        real(lambda p: p.out is not None and p.out.stride(0) > p.n and p.m > 1 and p.fp32),
    ),
    forward("mv", "out is read", adds_to_out, real(lambda p: p.out is not None)),
    forward("baddbmm", "out is left alone", plain, real(lambda p: p.out is not None and p.fp16)),
    forward(
        "addmm",
        "cleared before it is read",
        lambda p: p.right(c=0 * p.c),
        adding(lambda p: p.out is p.c),
    ),
    # Precision
    forward("bmm", "total in half", half_total, real(lambda p: p.bf16 and p.k >= 256)),
    forward(
        "baddbmm",
        "TF32",
        reads("a", lambda a: with_mantissa(a, 10)),
        real(lambda p: p.fp32 and p.alpha),
    ),
    forward(
        "addmm",
        "addend in half",
        reads("c", lambda c: c.half().float()),
        weighted(lambda p: p.fp32 and p.c.dim() == 2),
    ),
    # Gradients
    backward("addmm", "gradients without alpha", lost("alpha"), scaled(lambda p: p.bf16)),
    backward("baddbmm", "gradient without beta", lost("beta"), weighted(lambda p: p.c.dim() < 3)),
    backward(
        "addbmm",
        "gradient of one batch",
        reads("b", first_entry),
        real(lambda p: p.batch > 1 and p.fp16),
    ),
    backward(
        "matmul",
        "shared b not summed",
        first_gradient_only("b"),
        real(lambda p: p.b.dim() == 2 < p.a.dim() and p.fp32),
    ),
    backward(
        "matmul",
        "shared a not summed",
        first_gradient_only("a"),
        form((3, 3), lambda p: len(p.a) == 1),
    ),
    backward(
        "bmm",
        "stride of dy",
        dy_through(as_if_contiguous),
        real(lambda p: p.bf16),
        only=lambda case: case.dy is Layout.PERMUTED,
    ),
    # The other forms of grouped_mm
    forward(
        "_grouped_mm", "columns, offsets rounded", shifted_offsets, form((3, 2), lambda p: p.bf16)
    ),
    forward(
        "_grouped_mm",
        "columns, experts at 2^8",
        reads("a", lambda a: wrapped(a, 0, 8)),
        form((3, 2), lambda p: len(p.a) > 256),
    ),
    forward(
        "_grouped_mm",
        "batched, one expert",
        reads("b", first_entry),
        form((3, 3), lambda p: p.fp16 and p.m == 1),
    ),
    forward(
        "_grouped_mm", "batched, long sums", last_term_lost, form((3, 3), lambda p: p.k > 2048)
    ),
    forward(
        "_grouped_mm",
        "shared expert",
        reads("b", lambda b: as_if_contiguous(b.mT).mT),
        form((2, 3), lambda p: is_expanded(p.b)),
    ),
    backward("_grouped_mm", "columns, gradients", shifted_offsets, form((3, 2), lambda p: p.fp32)),
    backward(
        "_grouped_mm", "batched, gradients", reads("b", first_entry), form((3, 3), lambda p: p.bf16)
    ),
    backward("_grouped_mm", "terms, gradients", shifted_offsets, form((2, 2), lambda p: p.bf16)),
    # The rarer forms of linear
    forward(
        "linear",
        "vector, bias lost",
        lambda p: p.right(c=None),
        real(lambda p: p.b.dim() == 1 and p.c is not None and p.fp16),
    ),
    forward(
        "linear",
        "vector, stride",
        reads("b", as_if_contiguous),
        real(lambda p: p.b.dim() == 1 and p.b.stride(0) > 1),
    ),
    backward(
        "linear",
        "vector, many rows",
        reads("a", lambda a: wrapped(a, 0, 11)),
        real(lambda p: p.b.dim() == 1 and len(p.a) > 2048 and p.a.dim() == 2),
    ),
    forward(
        "linear",
        "rank 6",
        reads("a", first_entry),
        real(lambda p: p.a.dim() >= 6 and ones(p.a) >= 2 and p.bf16),
    ),
    backward(
        "linear",
        "rank 5, axes of 1",
        reads("a", first_entry),
        real(lambda p: p.a.dim() == 5 and ones(p.a) >= 3 and p.c is not None),
    ),
    forward("linear", "rank 9", last_term_lost, real(lambda p: p.a.dim() > 8)),
    backward(
        "linear",
        "channels_last dy",
        dy_through(channels_last),
        real(lambda p: p.a.dim() == 4 and p.fp32 and p.c is not None),
        only=lambda case: case.dy == "channels_last",
    ),
]
