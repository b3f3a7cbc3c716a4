"""Right but unusual FP8 and int8 kernels."""

import torch

from mutation.eight_bit.planting import StandIn


def scaled_first(c):
    x, w = (each.float() for each in c.values())
    return (x @ w.t()).to(c.dtype)


def scaled_by_block(c):
    """Each 128 terms are summed as codes, last block first, and scaled by one product of scales."""
    total = torch.zeros(c.m, c.n)
    for at in reversed(range(0, c.k, 128)):
        sums = c.x[:, at : at + 128].float() @ c.w[:, at : at + 128].float().t()
        total += sums * (c.x_scales[:, at, None].float() * c.w_scales[:, at].float())
    return total.to(c.dtype)


def scaled_last(c):
    sums = c.x.float() @ c.w.float().t()
    return (sums * c.w_scales[:, 0].float() * c.x_scales[:, :1].float()).to(c.dtype)


def with_unsigned_x(c):
    """As with VNNI: the shifted sums may wrap, and the correction brings them back."""
    sums = ((c.x.double() + 128) @ c.w.double().t()).long().int()
    return sums - (128 * c.w.long().sum(1)).int()


def decoded_to_dtype(c):
    return (c.x.float() @ c.values()[1].to(c.dtype).float().t()).to(c.dtype)


kernels = [
    StandIn("fp8", "scaled first", scaled_first),
    StandIn("fp8", "scaled by block", scaled_by_block),
    StandIn("fp8", "scaled last", scaled_last, lambda c: c.scales != "block"),
    StandIn("grouped", "scaled last", scaled_last),
    StandIn("int_mm", "unsigned x", with_unsigned_x),
    StandIn("int8pack", "scaled last", scaled_last),
    StandIn("int8pack", "decoded first", decoded_to_dtype),
]
