"""The cases of calls with quantised operands."""

import math
from typing import Any

from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import case_of
from gemmwatch.ops.options import Entry, Grad, Operands
from gemmwatch.oracle.formats import BLOCK_FORMATS, Dtype, Fp8, Scales
from gemmwatch.programs.calls import Call, dtype_named
from gemmwatch.programs.stated import Stated, grad_of, group_sizes, operands_of, routing

_FP8 = {each.info.name: each for each in Fp8}
_FP8_BLOCK = 128
_BLOCKWISE_1X128, _BLOCKWISE_128X128 = 4, 5  # as torch numbers its recipes
_MICROSCALED = {
    ("float4_e2m1fn_x2", "float8_e4m3fn"): "nvfp4",
    ("float4_e2m1fn_x2", "float8_e8m0fnu"): "mxfp4",
    ("float8_e4m3fn", "float8_e8m0fnu"): "mxfp8",
    ("float8_e5m2", "float8_e8m0fnu"): "mxfp8",
}
_SCALES = {
    ((0, 0), (0, 0)): Scales.TENSOR,
    ((1, 0), (0, 1)): Scales.ROW,
    ((1, _FP8_BLOCK), (_FP8_BLOCK, _FP8_BLOCK)): Scales.BLOCK,
}
_MLX_AFFINE = {"bits": 4, "group_size": 64}  # the defaults


def int_mm(call: Call, grads: str) -> Stated:
    x, w = call.tensors["x"], call.tensors["w"].transposed()
    sizes: dict[str, Any] = {"m": x.shape[:1], "n": w.shape[0], "k": x.shape[1]}
    case = case_of("int8", **sizes, dtype=Dtype.FP32, quantized=Operands.XW)
    return Stated(case, {"x": x, "w": w}, [] if x.dtype == "int8" else [f"x is {x.dtype}"])


def _weight_only(call: Call, op: str, n: int, **fields: Any) -> Stated:
    x = call.tensors["x"]
    sizes: dict[str, Any] = {"m": x.shape[:-1], "n": n, "k": x.shape[-1]}
    case = case_of(op, **sizes, dtype=call.dtype("x"), quantized=Operands.W, **fields)
    return Stated(case, {"x": x})


def int8_weights(call: Call, grads: str) -> Stated:
    return _weight_only(call, "int8", call.tensors["w"].shape[0])


def int4_weights(call: Call, grads: str) -> Stated:
    n = call.tensors["w_scales"].shape[1]
    return _weight_only(call, "affine", n, bits=4, group=call.options["group"])


def tile_of(call: Call, name: str) -> tuple[int, int]:
    """The rows and columns of an FP8 operand that share a scale, with 0 for all."""
    codes, scales = call.tensors[name].shape, call.tensors[f"{name}_scales"].shape
    recipe = call.options.get(f"{name}_recipe", [None])[0]
    if recipe == (_BLOCKWISE_128X128 if name == "x" else _BLOCKWISE_1X128):
        raise Unsupported("with these kinds of block scale")
    lines = codes[-2] if name == "x" else math.prod(codes) // max(codes[-2], 1)
    if math.prod(scales) == 1 and len(codes) == 2:
        return 0, 0
    if math.prod(scales) == lines and (len(scales) < len(codes) or scales[name == "x"] == 1):
        return (1, 0) if name == "x" else (0, 1)
    if len(scales) != 2 or len(codes) != 2:
        raise Unsupported(f"with scales of {len(scales)} dimensions")
    rows, columns = (1 if a == b else _FP8_BLOCK for a, b in zip(codes, scales, strict=True))
    return rows, columns


def scaled_mm(call: Call, grads: str) -> Stated:
    x, w, scales = call.tensors["x"], call.tensors["w"].transposed(), call.tensors["x_scales"]
    ends, differences = call.indices.get("ends"), ["it has a bias"] if "b" in call.tensors else []
    if (len(x.shape), len(w.shape)) != (2, 3 if ends else 2):
        raise Unsupported(f"of a {len(x.shape)}-D by a {len(w.shape)}-D operand")
    if "scale_result" in call.tensors or call.options.get("contraction_dim"):
        raise Unsupported("with a scale for its result, or with other axes")
    op = "fp8" if scales.dtype == "float32" else _MICROSCALED.get((x.dtype, scales.dtype))
    packed = x.dtype.endswith("_x2")
    if op is None or not (packed or {x.dtype, w.dtype} <= {*_FP8}):
        raise Unsupported(f"in {x.dtype} with scales in {scales.dtype}")
    fields: dict[str, Any] = {} if packed else {"x_type": _FP8[x.dtype], "w_type": _FP8[w.dtype]}
    if op == "fp8":
        tiles = tile_of(call, "x"), tile_of(call, "w")
        nearest = Scales.BLOCK if _FP8_BLOCK in (*tiles[0], *tiles[1]) else Scales.ROW
        fields["scales"] = _SCALES.get(tiles, nearest)
        fields["fast_accum"] = call.options.get("use_fast_accum", False)
        differences += [] if tiles in _SCALES else [f"its scales are for tiles of {tiles}"]
    elif "x_scales1" in call.tensors:
        fields["global_scale"] = True
    dtype = dtype_named(call.options.get("out_dtype", "bfloat16" if ends else x.dtype))
    m = group_sizes(ends, x.shape[0]) if ends else x.shape[:1]
    sizes = {"m": m, "n": w.shape[-2], "k": x.shape[1] * (2 if packed else 1)}
    case = case_of(
        op, bool(ends), **sizes, dtype=dtype, quantized=Operands.XW, grad=Grad.NONE, **fields
    )
    return Stated(case, {"x": x, "w": w}, differences)


def quantized_matmul(call: Call, grads: str) -> Stated:
    """MLX's, and its `gather_qmm`."""
    op, operands = call.options.get("mode", "affine"), operands_of(call, "x", "w")
    if op not in BLOCK_FORMATS:
        raise Unsupported(f"in {op}")
    x, w, format = operands["x"], operands["w"], BLOCK_FORMATS[op]
    fields: dict[str, Any] = {"m": x.shape[:-1], "grad": grad_of(grads)}
    if format.biased:
        chosen = _MLX_AFFINE | call.options
        fields |= {"bits": chosen["bits"], "group": chosen["group_size"]}
    grouped, differences = call.op == "gather_qmm" or len(w.shape) > 2, []
    if grouped:
        fields |= routing(call)
        operands = {"w": w} if len(w.shape) == 3 else {}
        differences += [] if call.op == "gather_qmm" else ["w is a batch, and is not gathered"]
    if not call.options.get("transpose", True):
        if grouped or grads:
            raise Unsupported("with transpose=False, in groups or with a gradient")
        fields["entry"], operands = Entry.DGRAD, {"dy": x, "w": w}
    k = w.shape[-1] * 32 // fields.get("bits", format.element.bits)
    dtype = call.dtype("x", "scales", "biases") if format.biased else call.dtype("x")
    case = case_of(op, grouped, n=w.shape[-2], k=k, dtype=dtype, quantized=Operands.W, **fields)
    return Stated(case, operands, differences)


def qqmm(call: Call, grads: str) -> Stated:
    """MLX's product that quantises x itself, and w too unless it comes with scales."""
    op, x, w = call.options.get("mode", "nvfp4"), call.tensors["x"], call.tensors["w"]
    if op not in BLOCK_FORMATS:
        raise Unsupported(f"in {op}")
    fields: dict[str, Any] = {"m": x.shape[:-1], "n": w.shape[-2], "k": x.shape[-1]}
    fields |= {"global_scale": True} if "global_scale_x" in call.tensors else {}
    case = case_of(op, **fields, dtype=call.dtype("x"), quantized=Operands.XW, grad=Grad.NONE)
    return Stated(case, {"x": x}, [] if "scales" in call.tensors else ["it quantises w too"])
