"""TransformerEngine's own Python on the CPU, over an imitation of its compiled extension.

Importing this module installs both. The layers, recipes, quantisers and tensor classes are the
installed release's, and so are the shapes of all codes and scales. The imitated GEMM decodes its
operands with upstream's Python where there is any, and with torchao's for swizzled scales.
"""

import enum
import os
import sys
from importlib import import_module
from importlib.metadata import distribution
from types import ModuleType, SimpleNamespace
from unittest import mock

import torch
import torch.nn.functional as F

WRONG_LAYOUT = "TE_WRONG_LAYOUT"  # the variable that names the GEMM in which one element is wrong
GPU = SimpleNamespace(major=10, minor=0, multi_processor_count=1, swizzles=True)
_TYPES = "Byte Int32 Float32 Float16 BFloat16 Float8E4M3 Float8E5M2 Float8E8M0 Float4E2M1"
_ATTENTION = ("No_Backend", "F16_arbitrary_seqlen", "FP8")
_MISSING = ("triton", "triton.language", "triton.language.standard", "onnx", "onnxscript", "einops")


def _install():
    release, name = distribution("transformer_engine"), "transformer_engine"
    package, folder = ModuleType(name), release.locate_file(name)
    vars(package).update(__path__=[str(folder)], __version__=release.version, TE_DEVICE_TYPE="cpu")
    os.environ["NVTE_PROJECT_BUILDING"] = "1"  # so that it loads no library
    sys.modules[name] = package
    import_module(f"{name}.common").load_framework_extension = lambda framework: None
    extension = mock.MagicMock(
        DType=enum.IntEnum("DType", [f"k{it}" for it in f"{_TYPES} Float8UE5M3".split()]),
        NVTE_Fused_Attn_Backend=enum.IntEnum("Backend", [f"NVTE_{it}" for it in _ATTENTION]),
        get_cublasLt_version=lambda: 130_000,
        get_num_cublas_streams=lambda: 1,
        quantize=quantize,
        split_quantize=lambda whole, sizes, quantizers, **_: [
            *map(quantize, whole.split(sizes), quantizers)
        ],
        bgrad_quantize=lambda dy, quantizer: (dy.flatten(0, -2).sum(0), quantize(dy, quantizer)),
        generic_gemm=gemm,
        te_general_grouped_gemm=grouped_gemm,
    )
    sys.modules[f"{name}_torch"] = extension
    for user_of_triton in ("torch._functorch.aot_autograd", "torchao.prototype.mx_formats.utils"):
        import_module(user_of_triton)  # before there seems to be one
    for missing in _MISSING:
        sys.modules[missing] = mock.MagicMock(__version__="0")
    import_module(f"{name}.pytorch")

    torch.cuda.is_available, torch.cuda.current_device = lambda: True, lambda: "cpu"
    torch.Tensor.cuda, torch.version.cuda = lambda tensor: tensor, "13.0"
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.get_device_properties = lambda device=None: GPU


def _kind(thing):
    return next(it for it in ("NVFP4", "MXFP8", "Block", "Float8") if it in type(thing).__name__)


def _fp8(dtype):
    return torch.float8_e5m2 if dtype.name.endswith("E5M2") else torch.float8_e4m3fn


def _in_fp8(matrix, tile, dtype):
    """Codes, and the power of two that each tile of them is multiplied by."""
    amax = F.max_pool2d(matrix.abs()[None], tile, ceil_mode=True)[0]
    scales = (amax / torch.finfo(dtype).max).log2().ceil().clamp(min=-127).exp2()
    each = scales.repeat_interleave(tile[0], 0).repeat_interleave(tile[1], 1)
    return (matrix / each[: len(matrix), : matrix.shape[1]]).to(dtype).view(torch.uint8), scales


def _along_rows(matrix, quantizer):
    """The codes and scales of a matrix whose blocks lie along its rows."""
    from transformer_engine.pytorch.custom_recipes import reference_nvfp4 as reference

    if _kind(quantizer) == "NVFP4":
        fp4 = reference.reference_utils.Fp4Formats.E2M1
        tile = {"quant_tile_shape": (1, 16), "columnwise": False}
        found = reference.NVFP4QuantizerRef(fp4, **tile).quantize(matrix.contiguous())
        return found.data, found.scale.view(torch.uint8)
    if _kind(quantizer) == "MXFP8":
        codes, scales = _in_fp8(matrix, (1, 32), _fp8(quantizer.dtype))
        return codes, scales.to(torch.float8_e8m0fnu).view(torch.uint8)
    rows = 128 if quantizer.block_scaling_dim == 2 else 1
    codes, scales = _in_fp8(matrix, (rows, 128), _fp8(quantizer.dtype))
    return codes, scales.T if rows == 1 else scales


def quantize(tensor, quantizer, output=None, noop=None):
    quantizer.optimize_for_gemm &= GPU.swizzles
    held = {name: it.zero_() for name, it in quantizer.alloc_tensors(tensor.shape).items()}
    context = quantizer.create_metadata(tensor.shape, dtype=tensor.dtype)
    if tensor.numel():
        _fill(held, tensor, quantizer)
    return context["cls"].__tensor_unflatten__(held, context, tensor.shape, tensor.stride())


def _fill(held, tensor, quantizer):
    from torchao.prototype.mx_formats.utils import to_blocked

    matrix, kind = tensor.detach().flatten(0, -2).float(), _kind(quantizer)
    if kind == "Float8":
        codes, scale = _in_fp8(matrix, matrix.shape, _fp8(quantizer.dtype))
        for name, value in (("_data", codes), ("_transpose", codes.T), ("_scale_inv", scale)):
            if name in held:
                held[name].view(value.shape).copy_(value)
    for usage, source in (("rowwise", matrix), ("columnwise", matrix.T)):
        if f"_{usage}_data" in held:
            codes, scales = _along_rows(source, quantizer)
            own_codes, padded = held[f"_{usage}_data"], held[f"_{usage}_scale_inv"]
            in_place = kind == "MXFP8" and usage == "columnwise"  # it is not stored transposed
            own_codes.copy_((codes.T if in_place else codes).reshape(own_codes.shape))
            upright = padded.T if in_place else padded
            upright[: len(scales), : scales.shape[1]] = scales
            if kind != "Block" and quantizer.optimize_for_gemm:
                padded.view(-1).copy_(to_blocked(upright).clone())
            if kind == "NVFP4":
                held[f"_amax_{usage}"].fill_(matrix.abs().max())


def _decoded(operand, usage):
    """As a matrix whose rows are summed over."""
    from torchao.prototype.mx_formats.utils import from_blocked
    from transformer_engine.pytorch.custom_recipes.reference_nvfp4 import cast_from_fp4x2

    if not hasattr(operand, "get_metadata"):
        whole = operand.flatten(0, -2)
    elif (kind := _kind(operand)) == "Float8":
        whole = operand.dequantize(dtype=torch.float32).flatten(0, -2)
    elif kind == "Block":
        other = "columnwise_data" if usage == "rowwise" else "rowwise_data"
        storage = next(it for it in type(operand).__mro__ if it.__name__.endswith("Storage"))
        whole = storage(**operand.get_metadata() | {other: None}).dequantize(dtype=torch.float32)
        whole = whole.flatten(0, -2)
    else:
        held = operand.get_metadata()
        codes, scales = held[f"{usage}_data"].flatten(0, -2), held[f"{usage}_scale_inv"]
        if kind == "MXFP8" and usage == "columnwise":
            codes, scales = codes.T, scales.reshape(-1) if _is_swizzled(held) else scales.T
        if kind == "MXFP8":
            values, scale_type = codes.view(_fp8(held["fp8_dtype"])).float(), torch.float8_e8m0fnu
        else:
            values, scale_type = cast_from_fp4x2(codes, torch.float32), torch.float8_e4m3fn
            values = values.double() * held[f"amax_{usage}"] / (6 * 448)
        block = 32 if kind == "MXFP8" else 16
        shape = len(values), values.shape[1] // block
        scales = from_blocked(scales.reshape(-1), *shape) if _is_swizzled(held) else scales
        scales = scales[: shape[0], : shape[1]].view(scale_type).float()
        return values.double() * scales.repeat_interleave(block, 1)
    return (whole if usage == "rowwise" else whole.T).double()


def _is_swizzled(held):
    return held["with_gemm_swizzled_scales"]


def _product(a, transa, b, transb, bias):
    """NumPy multiplies, so that no product of torch's is made."""
    right = _decoded(a, "rowwise" if transa else "columnwise").detach().numpy()
    left = _decoded(b, "columnwise" if transb else "rowwise").detach().numpy()
    y = torch.from_numpy(left @ right.T)
    if os.getenv(WRONG_LAYOUT) == "NT"[transa] + "NT"[transb]:
        y[3, 5] += 10 * y.std()
    return y if bias is None or not bias.numel() else y + bias.detach()


def gemm(a, transa, b, transb, out, quantizer, dtype, bias, bias_dtype, *rest, **options):
    from transformer_engine.pytorch.constants import TE_DType_To_Torch

    _gelu, _gelu_in, grad, _workspace, _size, accumulate, _split = rest
    y, db = _product(a, transa, b, transb, None if grad else bias), None
    if grad and bias is not None:
        db = _decoded(b, "columnwise").sum(1).to(bias.dtype)
    y = y if transb else y.view(*b.size()[:-1], y.shape[1])
    if out is None:
        return y.to(TE_DType_To_Torch[dtype]), db, None, None
    return out.copy_(y + out if accumulate else y), db, None, None


def grouped_gemm(a, transa, b, transb, out, dtype, sizes, biases, bias_dtype, single, *rest):
    _gelu, grad, _workspaces, _size, accumulate, _split, _sms = rest
    outputs = out[0].split(sizes) if single else out
    for right, left, bias, y, rows in zip(a, b, biases, outputs, sizes, strict=True):
        found = torch.zeros(y.shape)
        if rows:
            found = _product(right, transa, left, transb, None if grad else bias)
        y.copy_(found + y if accumulate else found)
    return biases


_install()
