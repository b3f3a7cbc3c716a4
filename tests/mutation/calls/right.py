"""Batched and scaled products that are right, though torch does not compute them this way."""

from functools import partial

import torch

from mutation.calls.entries import StandIn
from mutation.calls.wrong_torch import SCALED, stored

EVERY = f"mm mv dot bmm matmul {SCALED}"
kernel = partial(StandIn, "torch")


def product(p, a, b):
    found = torch.matmul(a, b)
    return found.sum(0) if p.entry == "addbmm" else found


def widened(dtype):
    def multiply(p):
        total = p.alpha * product(p, p.a.to(dtype), p.b.to(dtype))
        if p.c is not None and p.beta:
            total = total + p.beta * p.c.to(dtype)
        return stored(p, total.to(p.options.get("out_dtype") or p.a.dtype))

    return multiply


def unfused(p):
    """Each step is rounded, as it is once a compiler has split the op."""
    total = p.alpha * product(p, p.a.float(), p.b.float()).to(p.a.dtype)
    return stored(p, total + p.beta * p.c if p.beta else total)


def rounded_scalars(p):
    alpha, beta = (torch.tensor(each, dtype=p.a.dtype).item() for each in (p.alpha, p.beta))
    return p.right(alpha=alpha, beta=beta)


def matrix_by_matrix(p):
    parts = torch.bmm(p.a.float(), p.b.float()).to(p.a.dtype).flip(0)
    total = p.alpha * sum(parts, torch.zeros(p.m, p.n, dtype=p.a.dtype))
    return stored(p, total + p.beta * p.c if p.beta else total)


def materialised(p):
    full = torch.broadcast_shapes(p.a.shape[:-2], p.b.shape[:-2])
    a, b = (each.expand(*full, *each.shape[-2:]).contiguous() for each in (p.a, p.b))
    return p.right(a=a, b=b)


widened_too_late = kernel(
    EVERY, "widened too late", lambda p: stored(p, widened(torch.float32)(p).to(p.a.dtype).float())
)
"""Wrong with `out_dtype`: its result has been through the operands' format."""

kernels = [
    kernel(EVERY, "in float64", widened(torch.float64)),
    kernel(EVERY, "in fp32", widened(torch.float32)),
    kernel(SCALED, "unfused", unfused),
    kernel(SCALED, "rounded scalars", rounded_scalars),
    kernel("addbmm", "matrix by matrix", matrix_by_matrix, lambda p: not p.empty and p.batch < 999),
    kernel("matmul", "materialised", materialised, lambda p: min(p.ranks) > 1),
]
