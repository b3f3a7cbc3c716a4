"""Faults in MLX's batched and scaled products, and in the ways in which it gathers."""

from functools import partial

import mlx.core as mx

from mutation.calls.entries import StandIn

forward = partial(StandIn, "mlx")
backward = partial(StandIn, "mlx", backward=True)


def first_entry(array):
    return mx.broadcast_to(array[:1], array.shape)


def real(test):
    return lambda p: not p.empty and test(p)


def picks_in_order(p):
    """lhs_indices is taken to be 0, 1, 2 and so on."""
    return p.right(lhs_indices=(mx.arange(p.lhs.size) % len(p.a)).reshape(p.lhs.shape))


def experts_in_order(p):
    return p.right(rhs_indices=mx.sort(p.rhs.flatten()).reshape(p.rhs.shape))


def first_choice(p):
    return p.right(rhs_indices=mx.broadcast_to(p.rhs[:, :1], p.rhs.shape))


def gradient_of_first_choice(p):
    y = p.right()
    return mx.concatenate([y[:, :1], p.right(a=mx.stop_gradient(p.a))[:, 1:]], axis=1)


def first_row_of_block(p):
    return p.right(a=mx.broadcast_to(p.a[..., :1, :], p.a.shape))


def shares(p):
    return p.lhs is None and p.rhs is not None and p.rhs.ndim == 2 and p.rhs.shape[1] > 1


def both(p):
    return p.lhs is not None and p.rhs is not None


mutants = [
    forward(
        "addmm",
        "beta lost for a row",
        lambda p: p.right(beta=1),
        real(lambda p: p.beta not in (0, 1) and p.m == 1),
    ),
    forward(
        "addmm",
        "alpha lost when flattened",
        lambda p: p.right(alpha=1),
        real(lambda p: p.alpha != 1 and p.ranks == (3, 2) and p.c.ndim < 2),
    ),
    forward(
        "addmm",
        "addend of a 4-D batch",
        lambda p: p.right(c=first_entry(p.c)),
        real(lambda p: p.beta and p.c.ndim == 4 and p.bf16),
    ),
    forward(
        "matmul",
        "weights over a batch",
        lambda p: p.right(b=first_entry(p.b)),
        real(lambda p: p.ranks == (4, 4) and p.b.shape[1] == 1 < p.a.shape[1] and p.m == 1),
    ),
    forward(
        "matmul",
        "vector on the left",
        lambda p: p.right(b=first_entry(p.b)),
        real(lambda p: p.ranks == (1, 3)),
    ),
    backward(
        "addmm",
        "gradient without beta",
        lambda p: p.right(beta=1),
        real(lambda p: p.beta not in (0, 1) and p.fp16),
    ),
    forward(
        "gather_mm",
        "picks ignored when sorted",
        picks_in_order,
        real(lambda p: both(p) and p.in_order),
    ),
    forward(
        "gather_mm",
        "picks alone ignored",
        picks_in_order,
        real(lambda p: p.lhs is not None and p.rhs is None and p.m > 1),
    ),
    forward(
        "gather_mm",
        "taken as sorted",
        experts_in_order,
        real(lambda p: both(p) and not p.in_order and p.rhs.size >= 64),
    ),
    forward(
        "gather_mm",
        "first choice when sorted",
        first_choice,
        real(lambda p: shares(p) and p.in_order),
    ),
    forward(
        "gather_mm",
        "eight choices",
        first_choice,
        real(lambda p: shares(p) and p.rhs.shape[1] >= 8),
    ),
    forward(
        "gather_mm",
        "blocks of rows",
        first_row_of_block,
        real(lambda p: p.rhs is not None and p.m > 1 and p.in_order),
    ),
    forward(
        "gather_mm",
        "picks at 2^16",
        lambda p: p.right(lhs_indices=p.lhs % 65536),
        real(lambda p: both(p) and len(p.a) > 65536),
    ),
    backward("gather_mm", "shared rows not summed", gradient_of_first_choice, real(shares)),
    backward("gather_mm", "gradients not scattered", picks_in_order, real(both)),
    backward(
        "gather_mm",
        "gradients of blocks",
        first_row_of_block,
        real(lambda p: p.rhs is not None and p.m > 1),
    ),
    forward("gather_qmm", "picks ignored", picks_in_order, real(lambda p: both(p) and p.bf16)),
    forward(
        "gather_qmm",
        "taken as sorted",
        experts_in_order,
        real(lambda p: p.rhs is not None and not p.in_order and p.fp16),
    ),
    forward("gather_qmm", "one token", first_choice, real(lambda p: shares(p) and len(p.rhs) == 1)),
    forward("gather_qmm", "blocks of rows", first_row_of_block, real(lambda p: p.m > 1)),
    backward("gather_qmm", "shared rows not summed", gradient_of_first_choice, real(shares)),
]
