"""torchao's quantisers, which torch itself lacks. Each gives its scales and then its codes."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec

import torch

from gemmwatch.backends.device import Tensor
from gemmwatch.backends.kernel import need
from gemmwatch.backends.torch_fp8 import as_matrix
from gemmwatch.errors import summary
from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import Layout
from gemmwatch.oracle.formats import Dtype, Fp8

_NO_FLOAT8 = ("to the MPS backend", "Undefined type Float8_")
_MODULES = {
    "nvfp4": "torchao.prototype.mx_formats.nvfp4_tensor",
    "mxfp4": "torchao.prototype.mx_formats.mx_tensor",
    "mxfp8": "torchao.prototype.mx_formats.mx_tensor",
}


def nvfp4_quantize(x: Tensor, x_global: Tensor | None = None) -> tuple[Tensor, Tensor]:
    from torchao.prototype.mx_formats import nvfp4_tensor

    scales, codes = nvfp4_tensor.nvfp4_quantize(x, per_tensor_scale=x_global)
    return scales.view(torch.uint8).reshape(*x.shape[:-1], -1), codes


def mx_quantize(x: Tensor, x_type: str) -> tuple[Tensor, Tensor]:
    from torchao.prototype.mx_formats.mx_tensor import to_mx

    scales, codes = to_mx(x, getattr(torch, x_type), 32)
    return scales.view(torch.uint8), codes.view(torch.uint8)


def fp8_quantize(
    x: Tensor, x_type: str, scales: str, shape: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    from torchao.quantization import Float8Tensor, PerBlock, PerRow, PerTensor

    blocks = {"block": PerBlock([1, 128]), "tile": PerBlock([128, 128])}
    granularity = {"tensor": PerTensor(), "row": PerRow(), **blocks}[scales]
    found = Float8Tensor.from_hp(as_matrix(x), getattr(torch, x_type), granularity)
    return found.scale.reshape(shape), found.qdata.view(torch.uint8).reshape(x.shape)


def int8_quantize(x: Tensor, scales: str, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    from torchao.quantization import Int8Tensor, PerRow, PerTensor

    found = Int8Tensor.from_hp(as_matrix(x), PerTensor() if scales == "tensor" else PerRow())
    return found.scale.reshape(shape), found.qdata.reshape(x.shape)


def int4_quantize(x: Tensor, group: int, shape: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """The one for torch's packed kernels. Its zero is the value of code 8, and a bias that of 0."""
    from torchao.quantization import quant_primitives as primitives

    matrix, block, asymmetric = as_matrix(x), (1, group), primitives.MappingType.ASYMMETRIC
    kind = torch.int32, 0, 15
    scales, zeros = primitives._choose_qparams_affine_tinygemm(matrix, asymmetric, block, *kind)
    codes = primitives._quantize_affine_tinygemm(matrix, block, scales, zeros, *kind)
    pairs = (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8).reshape(*x.shape[:-1], -1)
    return scales.reshape(shape), pairs, (zeros.float() - 8 * scales.float()).reshape(shape)


def require(case: Case) -> None:
    format = case.block_format
    need(find_spec("torchao"), "torch's quantisers are in torchao, which is not installed")
    need(case.x in (Layout.CONTIGUOUS, Layout.OFFSET), "torchao quantises contiguous tensors")
    need(case.elements, "torchao does not quantise empty tensors")
    if format.microscaled:
        need(case.dtype is not Dtype.FP16, "torchao quantises only fp32 and bf16 to this format")
        need(case.x_type in (Fp8.E4M3, Fp8.E5M2), "torchao has no MX format with FNUZ codes")
    elif format.biased:
        need(case.bits == 4, "torchao's quantiser for torch's packed kernels gives 4 bits")
    else:
        whole = not (case.k % (format.block or 1) or case.rows % (format.rows or 1))
        need(whole, "torchao quantises whole blocks")
        need(format.name == "fp8" or not format.block, "torchao's int8 has no scales by block")
    failure = _import_failure(_MODULES.get(format.name, "torchao.quantization"))
    need(not failure, f"this torchao does not import with this torch ({failure})")


def refusals(case: Case) -> dict[str, str]:
    return dict.fromkeys(_NO_FLOAT8, "torchao needs float8, which this MPS lacks")


@cache
def _import_failure(module: str) -> str:
    """One release of torchao meets every build of torch, and uses its private names."""
    try:
        import_module(module)
    except Exception as error:  # a missing dtype, op or module each has its own type
        return summary(error)
    return ""
