"""The real backends, with their contracts, on top of libraries that multiply as a GPU would."""

import math
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import pytest
import torch

from arithmetic.gpus import MI250, Gpu, multiply, multiply_blocks
from arithmetic.slices import product_cost
from backends import te_double
from backends.te_fp8_double import MX, Fp8Double
from backends.te_release import Release
from gemmwatch.backends import torch_kernels
from gemmwatch.backends.backend import Backend
from gemmwatch.backends.torch_cuda import TorchCuda
from gemmwatch.oracle.formats import Dtype
from mutation.damage import with_mantissa
from mutation.eight_bit import planting as eight_bit
from mutation.mutant import EVERY_PRODUCT, grouped_mm, linear
from mutation.sites import Site
from mutation.torch_patches import Product, installed

_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}


class Blas:
    """Picks a GPU's instruction for each product. `lossy` names a row that replaces the usual."""

    def __init__(self, gpu: Gpu, lossy="", most=math.inf):
        self.gpu, self.lossy = gpu, lossy
        self.most = most
        """A dense product that costs more is left to the CPU's fp32."""
        self.modelled = 0
        """How many products have gone through the model."""
        self._seen = {}

    def dense(self, a, b, gradient=False):
        """a·bᵀ in fp32."""
        # Most calls are of signs, and a test shows that the model sums those exactly.
        if (is_signs(a) and is_signs(b)) or product_cost(len(a), len(b), a.shape[1]) > self.most:
            return a.float() @ b.float().t()
        if self.gpu is MI250 and gradient and a.dtype is torch.float16:  # rocBLAS's "alt impl"
            a, b = (with_mantissa(each, 7).bfloat16() for each in (a, b))
        return self._once(multiply, self._row(_NAMES[a.dtype]), a, b)

    def blocks(self, format, a, b):
        """a·bᵀ in fp32, of two pairs of codes and scales."""
        return self._once(lambda unit, *x: multiply_blocks(unit, x[:2], x[2:]), format, *a, *b)

    def eight_bit(self, a, b, a_scales, b_scales, fast):
        """a·bᵀ in fp32, of FP8 codes that each have their scale.

        Unless `fast`, the unit's totals are scaled and added in fp32 after each 128 terms.
        """
        total, step = torch.zeros(len(a), len(b)), a.shape[1] if fast else 128
        for at in range(0, a.shape[1], step):
            part = a[:, at : at + step], b[:, at : at + step]
            sums = self._once(multiply, ("fp8", a.dtype, b.dtype), *part)
            total += sums * a_scales[:, at, None].float() * b_scales[:, at].float()
        return total

    def _row(self, dtype):
        return self.lossy if (dtype, self.lossy) in _REPLACED else dtype

    def _once(self, function, row, *operands):
        """The model is slow, and each probe is run in several call patterns."""
        key = row, *((each.shape, _bytes(each).numpy().tobytes()) for each in operands)
        if key not in self._seen:
            self.modelled += 1
            self._seen = dict(list(self._seen.items())[-64:])
            self._seen[key] = function(self.gpu.instructions[row], *operands)
        return self._seen[key].clone()


_REPLACED = {("fp32", "tf32"), ("fp16", "fp16 totals")}


class SwitchedBlas(Blas):
    """Keeps fp16 totals only while torch's switch is on, as cuBLAS does."""

    def _row(self, dtype):
        narrow = dtype == "fp16" and torch.backends.cuda.matmul.allow_fp16_accumulation
        return "fp16 totals" if narrow else super()._row(dtype)


def is_signs(matrix):
    return bool(((matrix == 0) | (matrix.abs() == 1)).all())


def _bytes(tensor):
    return tensor.detach().clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8)


def _groups(ends):
    return [slice(*bounds) for bounds in pairwise([0, *ends.tolist()])]


@dataclass(frozen=True)
class Modelled(Product):
    """A product whose right result is the GPU's, so that a mutant damages that."""

    blas: Blas

    def right(self, **changes):
        if self.site.output == "db":  # a plain sum, which no matrix unit makes
            return super().right(**changes)
        p = replace(self, **changes)
        dtype = p.given["x"].dtype

        def dense(a, b):
            if not (a.numel() and b.numel()):
                return torch.zeros(len(a), b.shape[1])
            return p.blas.dense(a.to(dtype), b.to(dtype).t(), gradient)

        gradient = p.site.output != "y" and not p.site.direct
        if p.ends is None:
            return p.finish(dense(p.a, p.b))
        if p.b.dim() == 2:
            return p.finish(torch.stack([dense(p.a[:, at], p.b[at]) for at in _groups(p.ends)]))
        total = torch.zeros(len(p.a), p.b.shape[-1])
        for rows, b in zip(_groups(p.ends), p.b, strict=True):
            total[rows] = dense(p.a[rows], b)
        return p.finish(total)


_RIGHT = [entry("right", EVERY_PRODUCT, Modelled.right) for entry in (linear, grouped_mm)]


def _on_model(mutant, blas):
    return replace(mutant, kernel=lambda p: mutant.kernel(Modelled(**vars(p), blas=blas)))


class _Mm(torch.autograd.Function):
    @staticmethod
    def forward(context, blas, x, w):
        context.blas = blas
        context.save_for_backward(x, w)
        return blas.dense(x, w.t()).to(x.dtype)

    @staticmethod
    def backward(context, dy):
        blas, (x, w) = context.blas, context.saved_tensors
        dx, dw = blas.dense(dy, w, gradient=True), blas.dense(x.t(), dy.t(), gradient=True)
        return None, dx.to(x.dtype), dw.to(x.dtype)


@dataclass(frozen=True)
class _TorchBackend(Backend):
    """`mm` and the block-scaled kernels keep their cases and contracts, and run on the model."""

    blas: Blas

    def kernel(self, case):
        found = super().kernel(case)
        if case.op == "matmul":
            return replace(found, function=lambda x, w: _Mm.apply(self.blas, x, w))
        if not (case.quantized and case.block_format.microscaled) or found.emulated:
            return found
        return replace(found, function=self._block_scaled, prepare=None)

    def _block_scaled(
        self,
        x_codes,
        x_scales,
        w_codes,
        w_scales,
        format,
        dtype,
        shape,
        x_type,
        w_type,
        x_global=1,
        w_global=1,
        ends=None,
    ):
        x, w = (
            [_bytes(each).view(scales.shape[:-1].numel(), -1) for each in (codes, scales)]
            for codes, scales in ((x_codes, x_scales), (w_codes, w_scales))
        )
        rows, n = len(x[0]), shape[-1]
        total = torch.zeros(rows, n)
        if format == "mxfp8":
            format = format, getattr(torch, x_type), getattr(torch, w_type)
        for group, at in enumerate([slice(0, rows)] if ends is None else _groups(ends)):
            if at.stop > at.start:
                weights = [each[group * n : (group + 1) * n] for each in w]
                total[at] = self.blas.blocks(format, [each[at] for each in x], weights)
        return (total * (x_global * w_global)).to(getattr(torch, dtype)).view(shape)


def _on_units(blas, call):
    """Integer units are exact, and int8 weights go through no matrix unit."""
    if call.entry not in ("fp8", "grouped") or not call.m * call.n * call.k:
        return call.right()
    return blas.eight_bit(call.x, call.w, call.x_scales, call.w_scales, call.fast).to(call.dtype)


@contextmanager
def torch_on(blas, mutant=None):
    """torch-cuda. With a mutant, only the products that it damages are worth the model's time."""
    with pytest.MonkeyPatch.context() as monkeypatch, ExitStack() as patches:
        te_double.pretend(monkeypatch, blas.gpu.properties)
        for kernel in [mutant] if mutant else _RIGHT:
            patches.enter_context(installed(_on_model(kernel, blas)))
        patches.enter_context(eight_bit.installed(partial(_on_units, blas)))
        device = TorchCuda()  # which reads CUDA's switches before it moves to the CPU
        device.type, device.synchronize = "cpu", lambda: None
        yield _TorchBackend(device, torch_kernels.kernels(device), torch_kernels.matmul, blas)


class _Double(Fp8Double):
    def __init__(self, blas, mutant):
        super().__init__(Release.installed(), blas.gpu.properties)
        self.blas, self.mutant = blas, mutant

    def product(self, output, a, b, recipe, bias=None):
        if recipe or not (a.numel() and b.numel()):
            return super().product(output, a, b, recipe, bias)
        (rows, terms), columns = a.shape, len(b)
        m, n, k = {
            "y": (rows, columns, terms),
            "dx": (rows, terms, columns),
            "dw": (terms, rows, columns),
        }[output]
        site = Site(output, Dtype(_NAMES[a.dtype]), (m,), n, k, bias=bias is not None)
        if not self.mutant.fires(site):
            return super().product(output, a, b, recipe, bias)
        return self.mutant.kernel(Modelled(site, a, b.t(), bias, None, {"x": a}, None, self.blas))

    def multiplied(self, a, b, fast):
        if a.block != MX:
            return self.blas.eight_bit(a.codes, b.codes, a.by_code(), b.by_code(), fast)
        pairs = (
            [each.codes.view(torch.uint8), (each.scales.log2() + 127).to(torch.uint8)]
            for each in (a, b)
        )
        return self.blas.blocks(("mxfp8", a.codes.dtype, b.codes.dtype), *pairs)

    def _scaled(self, a, b):
        """ROCm's fork decodes to bf16 on a GPU that has no FP4 instruction."""
        if "nvfp4" in self.blas.gpu.instructions:
            total = self.blas.blocks("nvfp4", a[0].encoded, b[0].encoded)
        else:
            total = self.blas.dense(a[0].bfloat16(), b[0].bfloat16())
        return total * (a[1] * b[1] * (1 / torch.tensor((6 * self._largest_scale()) ** 2)))


@contextmanager
def te_on(blas, mutant=None):
    """TransformerEngine's double, whose decoded operands remember their codes and scales."""
    decode = te_double._decoded

    def decoded(pairs, scales):
        values = decode(pairs, scales)
        values.encoded = pairs, scales.to(torch.float8_e4m3fn).view(torch.uint8)
        return values

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(te_double, "_decoded", decoded)
        yield _Double(blas, mutant or _RIGHT[0]).install(monkeypatch)
