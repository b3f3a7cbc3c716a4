"""Stand in for torch's FP8 and int8 kernels, on a CPU that passes for an H100."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from unittest.mock import patch

import torch
import torch.nn.functional as F


@dataclass(frozen=True)
class Call:
    """x·wᵀ of codes, with a scale for each code. A grouped call is one of these for each group."""

    entry: str
    x: torch.Tensor
    w: torch.Tensor
    x_scales: torch.Tensor
    w_scales: torch.Tensor
    dtype: torch.dtype
    scales: str = ""
    fast: bool = False
    group: int = 0
    first: "Call | None" = None
    """That of the first group."""
    kept: dict = field(default_factory=dict)
    """What outlives a call."""

    m = property(lambda self: len(self.x))
    n = property(lambda self: len(self.w))
    k = property(lambda self: self.x.shape[1])

    def values(self):
        return self.x.double() * self.x_scales, self.w.double() * self.w_scales

    def exact(self, **changes):
        x, w = replace(self, **changes).values()
        return x @ w.t()

    def right(self, **changes):
        return self.exact(**changes).to(self.dtype)


@dataclass(frozen=True, eq=False)
class StandIn:
    entry: str
    """fp8, grouped, int_mm or int8pack."""
    name: str
    kernel: Callable
    when: Callable = lambda call: True

    op = property(lambda self: "fp8" if self.entry in ("fp8", "grouped") else "int8")

    def __str__(self):
        return f"{self.entry}-{self.name}".replace(" ", "_")


@contextmanager
def installed(handle):
    """`handle` is given every call."""
    kept, one = {}, torch.ones(1, 1, dtype=torch.float64)

    def call(entry, x, w, x_scales=one, w_scales=one, *rest, **more):
        scales = x_scales.double().expand(x.shape), w_scales.double().expand(w.shape)
        return Call(entry, x, w, *scales, *rest, **more, kept=kept)

    def scaled_mm(a, b, scale_a, scale_b, out_dtype, use_fast_accum):
        scales = "row" if scale_a.ndim else "tensor"
        return handle(
            call("fp8", a, b.t(), scale_a, scale_b.t(), out_dtype, scales, use_fast_accum)
        )

    def by_blocks(a, b, scale_a, recipe_a, scale_b, recipe_b, output_dtype, use_fast_accum):
        k, n = b.shape
        x_scales = scale_a.repeat_interleave(128, 1)[:, :k]
        w_scales = scale_b.t().repeat_interleave(128, 0).repeat_interleave(128, 1)[:n, :k]
        given = a, b.t(), x_scales, w_scales, output_dtype, "block", use_fast_accum
        return handle(call("fp8", *given))

    def grouped(a, b, scale_a, scale_b, offs, out_dtype, use_fast_accum):
        calls = []
        for at, (start, end) in enumerate(pairwise([0, *offs.tolist()])):
            given = a[start:end], b[at].t(), scale_a[start:end, None], scale_b[at][:, None]
            where = {"group": at, "first": calls[0] if calls else None}
            calls.append(call("grouped", *given, out_dtype, "row", use_fast_accum, **where))
        return torch.cat([handle(each) for each in calls])

    def int_mm(a, b):
        return handle(call("int_mm", a, b.t(), dtype=torch.int32))

    def int8pack(x, w, scales):
        return handle(call("int8pack", x, w, one, scales[:, None], x.dtype))

    names = {"_scaled_mm": scaled_mm, "_scaled_grouped_mm": grouped, "_int_mm": int_mm}
    with (
        patch.multiple(torch, **names, _weight_int8pack_mm=int8pack),
        patch.object(F, "scaled_mm", by_blocks),
    ):
        yield


def behind(stand_in):
    def handle(call):
        fires = call.entry == stand_in.entry and call.m * call.n * call.k and stand_in.when(call)
        return stand_in.kernel(call) if fires else call.right()

    return installed(handle)
