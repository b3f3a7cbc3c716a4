"""What the calls with quantised operands claim."""

import math

from gemmwatch.auditing import claims
from gemmwatch.auditing.claims import Claim, product, rows
from gemmwatch.auditing.quantized import Blocks, PackedInt4, Scaled, Swizzled
from gemmwatch.auditing.stacks import Plain, Source, Stack, as_stored, plain
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import Case
from gemmwatch.oracle.formats import INT8
from gemmwatch.programs import quantized_cases
from gemmwatch.programs.calls import Call
from gemmwatch.programs.cases import case_of
from gemmwatch.programs.strides import Strided

_NO_SWIZZLE, _SWIZZLE_32_4_4 = 0, 1  # as torch numbers them


def _stored(call: Call, name: str) -> Plain:
    return as_stored(name, call.tensors[name])


def int8_weights(call: Call, y: Strided) -> list[Claim]:
    codes = _stored(call, "w")
    scales = plain("w_scales", call.tensors["w_scales"], (1, codes.shape[1], 1))
    return product(call, y, rows(call), Stack.of(Scaled(codes, INT8, scales, (1, 0))).T)


def int4_weights(call: Call, y: Strided) -> list[Claim]:
    if "int4_layout" not in call.facts:
        raise Unsupported("with weights in a GPU's own layout")
    format, pairs = case_of(call)[0].block_format, _stored(call, "w_scales")
    w = PackedInt4(format, _stored(call, "w"), pairs, *call.facts["int4_layout"])
    return product(call, y, rows(call), Stack.of(w).T)


def scaled_mm(call: Call, y: Strided) -> list[Claim]:
    case = quantized_cases.scaled_mm(call, "").case
    operand = _microscaled if case.block_format.microscaled else _fp8
    x, w = operand(call, case, "x"), operand(call, case, "w")
    return claims.in_groups(call, y, x, w) if case.grouped else product(call, y, x, w)


def _fp8(call: Call, case: Case, name: str) -> Stack:
    codes, scales, tile = (
        _stored(call, name),
        call.tensors[f"{name}_scales"],
        quantized_cases.tile_of(call, name),
    )
    shape = tuple(size if step else 1 for size, step in zip(codes.shape[1:], tile, strict=True))
    shape = scales.shape if max(tile) > 1 else shape
    source = plain(f"{name}_scales", scales, (codes.shape[0], *shape))
    return Stack.of(Scaled(codes, case.format_of(name).element, source, tile))


def _microscaled(call: Call, case: Case, name: str) -> Stack:
    if case.grouped:
        raise Unsupported("with block scales")
    format, label, held = case.format_of(name), f"{name}_scales", call.tensors[name]
    words = _stored(call, name)
    if name == "w":  # its blocks lie along the first axis
        words = Plain(name, held, (1, *held.shape[::-1]), [("swap", None)], rank=2)
    shape, given = (1, words.shape[1], case.k // format.block), call.tensors[label]
    by_default = _SWIZZLE_32_4_4 if call.facts.get("capability") else _NO_SWIZZLE
    order = (call.options.get(f"{name}_swizzle") or [by_default])[0]
    is_flat = math.prod(given.shape) == math.prod(shape) and given.is_dense
    scales: Source
    if order == _SWIZZLE_32_4_4:
        bands = -(-shape[1] // 128)
        scales = Swizzled(plain(label, given, (1, bands, math.prod(given.shape) // bands)), shape)
    elif order == _NO_SWIZZLE and (is_flat or given.shape == shape[1:]):
        scales = plain(label, given, shape)
    else:
        raise Unsupported("with block scales in another order")
    second = call.tensors.get(f"{label}1")
    global_scale = plain(f"{label}1", second, (1, 1, 1)) if second else None
    divisor = call.options.get(f"{name}_divisor", 1)
    found = Stack.of(Blocks(format, words, scales, None, global_scale, divisor))
    return found.T if name == "w" else found


def quantized_matmul(call: Call, y: Strided) -> list[Claim]:
    """MLX's, and its `gather_qmm`."""
    if "global_scale" in call.tensors:
        raise Unsupported("with a global scale")
    format, biases = case_of(call)[0].block_format, "biases" in call.tensors
    sources = (
        _stored(call, "w"),
        _stored(call, "scales"),
        _stored(call, "biases") if biases else None,
    )
    w = Stack.of(Blocks(format, *sources))
    w = w.T if call.options.get("transpose", True) else w
    if call.op == "gather_qmm" or len(call.tensors["w"].shape) > 2:
        return claims.by_index(call, y, w)
    return product(call, y, rows(call), w)


def qqmm(call: Call, y: Strided) -> list[Claim]:
    """Right quantisers differ by a whole code near a midpoint, so x does not tell its codes."""
    raise Unsupported("since it quantises x itself")
