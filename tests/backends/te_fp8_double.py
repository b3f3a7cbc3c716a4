"""The stand-in for TransformerEngine, with its FP8 and MXFP8 recipes, quantisers and GEMM.

Scales follow its source: max / amax in fp32, perhaps rounded down to a power of two; for MXFP8,
amax / max rounded up to one; and under delayed scaling, 1 until a call has left an amax.
"""

import sys
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import torch
import torch.nn.functional as F

from backends.te_double import ROOT, Double, _bound
from backends.te_release import module_of

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
TENSOR, ROW_BLOCK, TILE, MX = (0, 0), (1, 128), (128, 128), (1, 32)
# The blocks of activations and of weights, and the type of a gradient's codes.
RECIPES = {
    "Float8CurrentScaling": (TENSOR, TENSOR, E5M2),
    "DelayedScaling": (TENSOR, TENSOR, E5M2),
    "Float8BlockScaling": (ROW_BLOCK, TILE, E4M3),
    "MXFP8BlockScaling": (MX, MX, E4M3),
}
QUANTIZERS = {
    "Float8CurrentScalingQuantizer": "float8_tensor",
    "Float8BlockQuantizer": "float8_blockwise_tensor",
    "MXFP8Quantizer": "mxfp8_tensor",
}


@dataclass(frozen=True)
class Operand:
    codes: torch.Tensor
    scales: torch.Tensor
    """What the codes of each block are multiplied by."""
    block: tuple

    def by_code(self):
        return spread(self.scales, self.block, self.codes.shape)


def spread(scales, block, shape):
    for axis, size in enumerate(block):
        scales = scales.repeat_interleave(size or shape[axis], axis)
    return scales[: shape[0], : shape[1]]


def stored_shape(block, rows, k):
    """Of a tensor's row-wise scales, with their padding."""
    blocks = -(-k // block[1])
    return {
        MX: (rows + -rows % 128, blocks + -blocks % 4),
        ROW_BLOCK: (blocks, rows + -rows % 4),
        TILE: (-(-rows // 128), blocks + -blocks % 4),
    }[block]


class Fp8Double(Double):
    """Subclasses plant faults in `quantized`, `cast` and `multiplied` too."""

    def install(self, monkeypatch):
        fnuz = self.gpu.gcnArchName == "gfx942"
        types = (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz) if fnuz else (E4M3, E5M2)
        names = SimpleNamespace(kFloat8E4M3=types[0], kFloat8E5M2=types[1])
        extension = module_of("transformer_engine_torch", DType=names)
        monkeypatch.setitem(sys.modules, extension.__name__, extension)
        self.amaxes = {}
        return super().install(monkeypatch)

    def _members(self):
        members, nvidia = super()._members(), not self.gpu.gcnArchName
        for feature, has in (
            ("fp8", self.gpu.gcnArchName != "gfx90a"),
            ("fp8_block_scaling", nvidia),
            ("mxfp8", self.gpu.major >= 10),
        ):
            answer = has, f"this GPU has no {feature}"
            members[ROOT, f"is_{feature}_available"] = lambda return_reason, a=answer: a
            members[f"{ROOT}.fp8", f"check_{feature}_support"] = lambda a=answer: a
        for kind in RECIPES:
            members["transformer_engine.common.recipe", kind] = partial(SimpleNamespace, kind=kind)
        for kind, module in QUANTIZERS.items():
            where = f"{ROOT}.tensor.{module}", kind
            members[where] = partial(self._fp8_quantizer, where)
        return members

    def _fp8_quantizer(
        self, where, fp8_dtype, rowwise, columnwise, device=None, block_scaling_dim=0
    ):
        block = TENSOR if device else (MX, ROW_BLOCK, TILE)[block_scaling_dim]

        def make_empty(shape, dtype, device):
            made = SimpleNamespace(type=fp8_dtype, block=block)
            codes = torch.full(tuple(shape), 0xFF, dtype=torch.uint8)
            if block == TENSOR:
                made._data, made._scale_inv = codes, torch.full((1,), torch.nan)
                return made
            stored = stored_shape(block, codes.shape[:-1].numel(), shape[-1])
            poison = (
                torch.tensor(0xFF, dtype=torch.uint8) if block == MX else torch.tensor(torch.nan)
            )
            made._rowwise_data, made._rowwise_scale_inv = codes, poison.expand(stored).clone()
            return made

        def quantize(tensor):
            made = make_empty(tensor.shape, tensor.dtype, tensor.device)
            found = self.quantized(tensor.flatten(end_dim=-2), fp8_dtype, block)
            codes, scales = _parts(made)
            codes.copy_(found.codes.view(torch.uint8))
            scales.copy_(found.scales.log2() + 127 if block == MX else found.scales)
            return made

        quantizer = _bound(self.release.signature(*where, "__call__"), quantize)
        quantizer.make_empty = _bound(self.release.signature(*where, "make_empty"), make_empty)
        return quantizer

    def _general_gemm(self, A, B, out_dtype, layout, use_split_accumulator=False, workspace=None):
        if not hasattr(A, "block"):
            return super()._general_gemm(A, B, out_dtype, layout)

        def operand(made):
            codes, scales = _parts(made)
            if made.block == MX:
                assert (made._rowwise_scale_inv != 0xFF).all(), "the padding is read too"
                scales = scales.view(torch.float8_e8m0fnu).float()
            return Operand(codes.view(made.type), scales, made.block)

        assert layout == "TN"
        y = self.multiplied(operand(B), operand(A), fast=not use_split_accumulator)
        return y.to(out_dtype), None, None, None

    def quantized(self, matrix, type, block, amax=None):
        """With `amax`, under the scale that an earlier call has left."""
        matrix, top = matrix.detach().float(), torch.finfo(type).max
        rows, k = (size or whole for size, whole in zip(block, matrix.shape, strict=True))
        if amax is None:
            amax = F.max_pool2d(matrix.abs()[None], (rows, k), ceil_mode=True)[0]
        if block == MX:
            scales = (amax * (1 / torch.tensor(top))).double().log2().ceil().clamp(min=-127).exp2()
            factors = 1 / scales
        else:
            factors = (top / amax).clamp(max=torch.finfo().max).where(amax > 0, 1)
            factors = factors if block == TENSOR else factors.double().log2().floor().exp2()
            scales = 1 / factors
        scaled = matrix * spread(factors.float(), block, matrix.shape)
        return Operand(self.cast(scaled.clamp(-top, top), type), scales.float(), block)

    def cast(self, values, type):
        return values.to(type)

    def multiplied(self, a, b, fast):
        """a·bᵀ in fp32."""
        assert a.codes.shape[1] % 16 == 0
        a, b = (each.codes.double() * each.by_code() for each in (a, b))
        return (a @ b.t()).float()

    def product(self, output, a, b, recipe, bias=None):
        if not hasattr(recipe, "kind"):
            return super().product(output, a, b, recipe, bias)
        activations, weights, gradients = RECIPES[recipe.kind]
        operands = []
        for place, (matrix, type, block) in enumerate(
            [
                (a, E4M3 if output == "y" else gradients, activations),
                (b, E4M3, activations if output == "dw" else weights),
            ]
        ):
            earlier = None
            if recipe.kind == "DelayedScaling":
                key = self.layers, output, place
                earlier = self.amaxes.get(key, torch.zeros(1, 1))
                self.amaxes[key] = earlier.maximum(matrix.detach().abs().max())
            operands.append(self.quantized(matrix, type, block, earlier))
        y = self.multiplied(*operands, fast=output == "y" and activations == TENSOR)
        if bias is not None:
            y = y + (bias.bfloat16() if a.dtype is torch.float32 else bias)
        return y.to(a.dtype)


def _parts(made):
    """Views of the codes as a matrix, and of the scales that are not padding."""
    if made.block == TENSOR:
        return made._data.flatten(end_dim=-2), made._scale_inv.view(1, 1)
    codes, scales = made._rowwise_data.flatten(end_dim=-2), made._rowwise_scale_inv
    rows, blocks = (-(-size // step) for size, step in zip(codes.shape, made.block, strict=True))
    return codes, (scales.t() if made.block == ROW_BLOCK else scales)[:rows, :blocks]
