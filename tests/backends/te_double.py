"""A stand-in for TransformerEngine on the CPU.

It offers a name only if a real release has it, and binds each call to that release's signature.
Its NVFP4 is the real reference quantiser. It keeps the habits that an adapter must allow for: a
bias in bf16, global scales applied in fp32, padded scales and a backward pass that runs once.
"""

import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import torch

from backends.measuring import backend_on
from backends.te_release import module_of, reference, reference_quantizer
from gemmwatch.backends import te_kernels
from gemmwatch.backends.te_device import TransformerEngine

ROOT = "transformer_engine.pytorch"
GRID = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
WORKSPACE = 4096  # bytes; the real one has 32 or 64 MiB

B200 = SimpleNamespace(name="NVIDIA B200", major=10, gcnArchName="", total_memory=1 << 37)
H100 = SimpleNamespace(**vars(B200) | {"name": "NVIDIA H100", "major": 9})
MI300 = SimpleNamespace(**vars(H100) | {"name": "AMD Instinct MI300X", "gcnArchName": "gfx942"})
MI355 = SimpleNamespace(**vars(H100) | {"name": "AMD Instinct MI355X", "gcnArchName": "gfx950"})


class OnCpu(TransformerEngine):
    type = "cpu"

    def synchronize(self):
        pass


class Double:
    """Subclasses plant faults in `operand`, `round_randomly`, `product` and `weight`."""

    def __init__(self, release, gpu=B200):
        self.release, self.gpu = release, gpu
        self.recipe, self.layers, self.forwards, self.backwards = None, 0, 0, 0
        self._seen = {}
        self.random = torch.Generator().manual_seed(0)

    def install(self, monkeypatch):
        """Put the package and its GPU in place, and open the backend."""
        members = {"transformer_engine": {"__version__": self.release.version}}
        for (module, name), member in self._members().items():
            if signature := self.release.signature(module, name):
                members.setdefault(module, {})[name] = _bound(signature, member)
            elif self.release.path(module):
                members.setdefault(module, {})
        modules = {}
        for name, held in members.items():
            parts = name.split(".")
            for depth in range(1, len(parts) + 1):
                path = ".".join(parts[:depth])
                module = modules.setdefault(path, module_of(path, __path__=[]))
                monkeypatch.setitem(sys.modules, path, module)
                if depth > 1:
                    setattr(modules[path.rpartition(".")[0]], parts[depth - 1], module)
            vars(module).update(held)
        pretend(monkeypatch, self.gpu)
        return backend_on(OnCpu(), te_kernels)

    def _members(self):
        support = self.gpu.major >= 10 or bool(self.gpu.gcnArchName), "needs Blackwell"
        return {
            (ROOT, "Linear"): lambda **given: Layer(self, "Linear", **given),
            (ROOT, "GroupedLinear"): lambda **given: Layer(self, "GroupedLinear", **given),
            (ROOT, "autocast"): self._autocast,
            (ROOT, "fp8_autocast"): lambda enabled, fp8_recipe: self._autocast(enabled, fp8_recipe),
            (ROOT, "is_nvfp4_available"): lambda return_reason: support,
            (f"{ROOT}.fp8", "check_nvfp4_support"): lambda: support,
            (f"{ROOT}.module.base", "get_workspace"): lambda: torch.empty(0),
            (f"{ROOT}.cpp_extensions", "general_gemm"): self._general_gemm,
            (f"{ROOT}.cpp_extensions.gemm", "get_cublas_workspace_size_bytes"): lambda: WORKSPACE,
            (f"{ROOT}.tensor.nvfp4_tensor", "NVFP4Quantizer"): self._quantizer,
            ("transformer_engine.common.recipe", "NVFP4BlockScaling"): SimpleNamespace,
        }

    @contextmanager
    def _autocast(self, enabled, recipe):
        self.recipe = recipe if enabled else None
        try:
            yield
        finally:
            self.recipe = None

    def _quantizer(self, rowwise, columnwise):
        def make_empty(shape, dtype, device):
            rows, k = torch.Size(shape[:-1]).numel(), shape[-1]
            assert rowwise and rows % 16 == 0
            padded = rows + -rows % 128, k // 16 + -(k // 16) % 4
            return SimpleNamespace(
                _rowwise_data=torch.empty(*shape[:-1], k // 2, dtype=torch.uint8),
                _rowwise_scale_inv=torch.full(padded, 0xFF, dtype=torch.uint8),
                _amax_rowwise=torch.full((1,), torch.nan),
            )

        def quantize(tensor):
            made = make_empty(tensor.shape, tensor.dtype, tensor.device)
            found = reference_quantizer(columnwise=False).quantize(tensor.contiguous())
            made._rowwise_data.view(found.data.shape).copy_(found.data)
            rows, blocks = found.scale.shape
            made._rowwise_scale_inv[:rows, :blocks] = found.scale.view(torch.uint8)
            return made

        where = f"{ROOT}.tensor.nvfp4_tensor", "NVFP4Quantizer"
        quantizer = _bound(self.release.signature(*where, "__call__"), quantize)
        quantizer.make_empty = _bound(self.release.signature(*where, "make_empty"), make_empty)
        return quantizer

    def _general_gemm(self, A, B, out_dtype, layout, workspace=None):
        def unpacked(tensor):
            rows, pairs = tensor._rowwise_data.shape
            scales = tensor._rowwise_scale_inv.view(torch.float8_e4m3fn).float()
            assert not scales.isnan().any(), "the padding is read too"
            return _decoded(tensor._rowwise_data, scales[:rows, : pairs // 8]), tensor._amax_rowwise

        assert layout == "TN"
        return self._scaled(unpacked(B), unpacked(A)).to(out_dtype), None, None, None

    def _scaled(self, a, b):
        assert a[0].shape[1] % 32 == 0
        top = 6 * self._largest_scale()
        return a[0] @ b[0].t() * (a[1] * b[1] * (1 / torch.tensor(top * top)))

    def _largest_scale(self):
        return 240.0 if self.gpu is MI300 else 448.0

    def operand(self, matrix, tile=1, rotated=False, stochastic=False):
        """Codes times block scales, and the amax, of `matrix` quantised along its rows."""
        if stochastic:
            return self._quantized(matrix, tile, rotated, True)
        key = matrix.detach().float().numpy().tobytes(), matrix.shape, tile, rotated
        if key not in self._seen:  # the reference is slow, and most calls repeat their operands
            self._seen[key] = self._quantized(matrix, tile, rotated, False)
        return self._seen[key]

    def _quantized(self, matrix, tile, rotated, stochastic):
        module = reference()
        quantizer = reference_quantizer(
            columnwise=False, quant_tile_shape=(tile, 16), with_rht=rotated
        )
        nearest = module.cast_to_fp4x2
        cast = (lambda values: nearest(self.round_randomly(values))) if stochastic else nearest
        top = self._largest_scale()  # from 2^-6 to 240, FNUZ has the values of E4M3
        with mock.patch.multiple(module, cast_to_fp4x2=cast, NVFP4_E4M3_SCALE_MAX=top):
            found = quantizer.quantize(quantizer._apply_rht(matrix.contiguous()))
        return _decoded(found.data, found.scale.float()), found.global_amax_row

    def round_randomly(self, values):
        """With 8 random bits, and at its worst: scaling has left every value a hair too small."""
        magnitudes = values.abs() * (1 - 2**-23)
        below = torch.bucketize(magnitudes, GRID, right=True) - 1
        low, high = GRID[below], GRID[below + 1]
        dither = torch.randint(256, values.shape, generator=self.random) / 256
        return (
            torch.where((magnitudes - low) / (high - low) + dither >= 1, high, low) * values.sign()
        )

    def product(self, output, a, b, recipe, bias=None):
        """a·bᵀ + bias, as `output` of a layer."""
        if recipe is None:
            y = a.float() @ b.float().t()
        else:
            rotated = output == "dw" and not recipe.disable_rht
            stochastic = output != "y" and not recipe.disable_stochastic_rounding
            tile = 1 if output == "dw" or recipe.disable_2d_quantization else 16
            y = self._scaled(
                self.operand(a, 1, rotated, stochastic), self.operand(b, tile, rotated)
            )
            bias = None if bias is None else bias.bfloat16()
        return (y if bias is None else y + bias).to(a.dtype)

    def weight(self, parameter):
        return parameter


class Layer(torch.nn.Module):
    def __init__(
        self, double, kind, in_features, out_features, bias, params_dtype, device, num_gemms=None
    ):
        super().__init__()
        double.layers += 1
        self.double, self.bias = double, None
        self.names = [f"weight{i}" for i in range(num_gemms)] if num_gemms else ["weight"]
        for name in self.names:
            weight = torch.zeros(out_features, in_features, dtype=params_dtype)
            setattr(self, name, torch.nn.Parameter(weight))
        if bias:
            self.bias = torch.nn.Parameter(torch.zeros(out_features, dtype=params_dtype))
        self.forward = _bound(double.release.signature(ROOT, kind, "forward"), self._forward)

    def _forward(self, inp, m_splits=None):
        weights = [self.double.weight(getattr(self, name)) for name in self.names]
        assert all(weight.is_contiguous() for weight in weights)
        rows = inp.flatten(end_dim=-2)
        parts = zip(rows.split(m_splits or [len(rows)]), weights, strict=True)
        self.double.forwards += 1
        y = torch.cat([Product.apply(self.double, x, w, self.bias) for x, w in parts])
        return y.unflatten(0, inp.shape[:-1])


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, double, x, w, bias):
        context.saved = double, double.recipe, x, w
        return double.product("y", x, w, double.recipe, bias)

    @staticmethod
    def backward(context, dy):
        (double, recipe, x, w), context.saved = context.saved, None
        double.backwards += 1
        _, needs_dx, needs_dw, needs_db = context.needs_input_grad
        return (
            None,
            double.product("dx", dy, w.t(), recipe) if needs_dx else None,
            double.product("dw", dy.t(), x.t(), recipe) if needs_dw else None,
            dy.sum(dim=0) if needs_db else None,
        )


def pretend(monkeypatch, gpu):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: gpu)
    monkeypatch.setattr(torch.version, "hip", "7.2" if gpu.gcnArchName else None)


def _bound(signature, member):
    """`member`, called with the names that the real function gives to its arguments."""
    return lambda *given, **named: member(**signature.bind(*given, **named).arguments)


def _decoded(pairs, scales):
    return reference().cast_from_fp4x2(pairs, torch.float32) * scales.repeat_interleave(16, dim=1)
