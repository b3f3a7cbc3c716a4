"""Put a mutant behind torch's public entry points."""

import random
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F

from gemmwatch.ops.layouts import View
from gemmwatch.oracle.formats import Dtype
from mutation.sites import Site

_GROUPED_MM = torch._grouped_mm
_DTYPES = {torch.float32: Dtype.FP32, torch.bfloat16: Dtype.BF16, torch.float16: Dtype.FP16}


@dataclass
class Process:
    """What outlives a call."""

    chance: random.Random = field(default_factory=lambda: random.Random(0))
    kept: dict = field(default_factory=dict)
    last_backward: Site | None = None


@dataclass(frozen=True)
class Product:
    """One output as a·b + bias. With `ends`, groups split a's rows, or the terms if b is 2-D."""

    site: Site
    a: torch.Tensor
    b: torch.Tensor
    bias: torch.Tensor | None
    ends: torch.Tensor | None
    given: dict
    """The caller's own tensors, by name."""
    process: Process

    def right(self, **changes):
        """The right result, for operands of which some may be replaced."""
        p = replace(self, **changes)
        if p.ends is None:
            return p.finish(p.a.float() @ p.b.float())
        a = _aligned(p.a) if p.b.dim() == 3 else _aligned(p.a.mT).mT
        return _GROUPED_MM(a, _aligned(p.b), offs=p.ends)

    def finish(self, total):
        return (total if self.bias is None else total + self.bias).to(self.given["x"].dtype)


def _aligned(matrix):
    width = matrix.shape[-1]
    return matrix.new_empty(*matrix.shape[:-1], -(-width // 8) * 8)[..., :width].copy_(matrix)


def _site(output, given, ends):
    x, w = given["x"], given.get("w")
    bounds = [] if ends is None else ends.tolist()
    return Site(
        output,
        _DTYPES[x.dtype],
        tuple(x.shape[:-1]),
        n=given["dy"].shape[-1] if w is None else w.shape[-2],
        k=x.shape[-1],
        groups=tuple(end - start for start, end in zip([0, *bounds], bounds, strict=False)),
        bias="b" in given,
        direct=w is None,
        views={
            name: View(tuple(t.shape), t.stride(), t.storage_offset()) for name, t in given.items()
        },
    )


def _compute(mutant, process, output, given, ends):
    site = _site(output, given, ends)
    x, w = given["x"].reshape(site.m, site.k), given.get("w")
    if output == "y":
        a, b = x, w.mT
    else:
        dy = given["dy"].reshape(site.m, site.n)
        a, b = {"dx": (dy, w), "dw": (dy.mT, x), "db": (dy.new_ones(1, site.m), dy)}[output]
    product = Product(site, a, b, given.get("b") if output == "y" else None, ends, given, process)
    result = mutant.kernel(product) if mutant.fires(site) else product.right()
    if output != "y":
        process.last_backward = site
    shape = {"y": (*site.lead, site.n), "dx": (*site.lead, site.k), "db": (site.n,)}.get(output)
    return result if result is None or shape is None else result.reshape(shape).detach()


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(context, compute, x, w, b, ends):
        context.compute, context.ends = compute, ends
        context.given = {"x": x, "w": w} | ({} if b is None else {"b": b})
        return compute("y", context.given, ends)

    @staticmethod
    def backward(context, dy):
        given = context.given | {"dy": dy}
        wanted = zip(("dx", "dw", "db"), context.needs_input_grad[1:4], strict=True)
        found = [context.compute(name, given, context.ends) if on else None for name, on in wanted]
        return None, *found, None


@contextmanager
def installed(mutant):
    compute = partial(_compute, mutant, Process())

    def linear(input, weight, bias=None):
        return _Layer.apply(compute, input, weight, bias, None)

    def grouped_mm(a, b, offs, bias=None, out_dtype=None):
        if b.dim() == 2:
            return compute("dw", {"x": b, "dy": a.mT}, offs)
        return _Layer.apply(compute, a, b.mT, None, offs)

    if mutant.entry == "nvfp4_quantize":
        replacement = _quantizer(mutant)
    elif mutant.entry == "linear":
        replacement = patch.object(F, "linear", linear)
    else:  # below F.grouped_mm, where a kernel lies
        replacement = patch.object(torch, "_grouped_mm", grouped_mm)
    with replacement:
        yield


def _quantizer(mutant):
    from torchao.prototype.mx_formats import nvfp4_tensor

    real = nvfp4_tensor.nvfp4_quantize

    def right(x, scale):
        scales, codes = real(x.contiguous(), per_tensor_scale=scale)
        return scales.view(torch.uint8).reshape(*x.shape[:-1], -1), codes

    def quantize(x, block_size=16, per_tensor_scale=None):
        scaled = per_tensor_scale is not None
        site = Site("", _DTYPES[x.dtype], x.shape[:-1], 1, x.shape[-1], global_scale=scaled)
        if not mutant.when(site):
            return real(x, block_size, per_tensor_scale)
        scales, codes = mutant.kernel(right, x, per_tensor_scale)
        return scales.contiguous().view(torch.float8_e4m3fn), codes

    return patch.object(nvfp4_tensor, "nvfp4_quantize", quantize)
