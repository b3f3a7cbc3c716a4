"""TransformerEngine's quantised tensors, as views of their codes and scales.

A tensor holds up to two quantisations of a matrix, with blocks along its rows or along its columns.
A product reads the one whose blocks lie along its sum. Either becomes a matrix here whose rows are
summed, in the terms of torch's `scaled_mm`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch

from .library import Opaque, Tensor

HIDDEN = "TransformerEngine's fused products and rarer formats"

_FP8_BLOCK, _MX_BLOCK, _FP4_BLOCK = 128, 32, 16
_LARGEST_FP4, _LARGEST_E4M3 = 6, 448


class Operand(NamedTuple):
    codes: Tensor
    scales: list[Tensor]
    """Those of its blocks, and then any global one."""
    swizzled: bool = False
    divisor: int = 1
    """Of the global scale, which TransformerEngine keeps as an amax."""


def operand_of(tensor: Any, usage: str) -> Operand:
    """`usage` is `rowwise` or `columnwise`. Raises `Opaque` for a format that is not known."""
    name = re.sub("Tensor(Storage|Base)?$", "", type(tensor).__name__)
    if name not in _READERS:
        raise Opaque(HIDDEN)
    return _READERS[name](tensor, tensor.get_metadata(), usage)


def _by_tensor(tensor: Any, held: dict[str, Any], usage: str) -> Operand:
    """Blackwell reads one copy of the codes both ways, so either copy may be missing."""
    data, transpose = held["data"], held["data_transpose"]
    if data is not None and (usage == "rowwise" or transpose is None or tensor._transpose_invalid):
        codes = data.flatten(0, -2)
    else:
        codes = transpose.flatten(1).mT
    codes = codes if usage == "rowwise" else codes.mT
    return Operand(_as_fp8(codes, held), [held["fp8_scale_inv"]])


def _by_block(tensor: Any, held: dict[str, Any], usage: str) -> Operand:
    data, scales = held[f"{usage}_data"], held[f"{usage}_scale_inv"]
    codes = data.flatten(0, -2) if usage == "rowwise" else data.flatten(1)
    rows, blocks = len(codes), -(-codes.shape[1] // _FP8_BLOCK)
    scales = scales[:, :blocks] if held["is_2D_scaled"] else scales.mT[:rows]
    return Operand(_as_fp8(codes, held), [scales])


def _mxfp8(tensor: Any, held: dict[str, Any], usage: str) -> Operand:
    """Its columnwise codes and scales are not stored transposed, unless the scales are swizzled."""
    codes, swizzled = held[f"{usage}_data"].flatten(0, -2), _is_swizzled(held)
    scales = held[f"{usage}_scale_inv"].view(torch.float8_e8m0fnu)
    if usage == "columnwise":
        codes, scales = codes.mT, scales if swizzled else scales.mT
    if not swizzled:
        scales = scales[: len(codes), : codes.shape[1] // _MX_BLOCK]
    return Operand(_as_fp8(codes, held), [scales], swizzled)


def _nvfp4(tensor: Any, held: dict[str, Any], usage: str) -> Operand:
    usual_scales = getattr(held.get("scale_dtype"), "name", "E4M3").endswith("E4M3")
    pairs, swizzled = held[f"{usage}_data"].flatten(0, -2), _is_swizzled(held)
    if held.get("row_scaled_nvfp4") or not usual_scales or _takes_fnuz(pairs.device):
        raise Opaque(HIDDEN)
    scales, amax = held[f"{usage}_scale_inv"].view(torch.float8_e4m3fn), held[f"amax_{usage}"]
    if not swizzled:
        scales = scales[: len(pairs), : 2 * pairs.shape[1] // _FP4_BLOCK]
    if amax is None:
        raise Opaque(HIDDEN)
    divisor = _LARGEST_FP4 * (held.get("nvfp4_e4m3_max") or _LARGEST_E4M3)
    return Operand(pairs.view(torch.float4_e2m1fn_x2), [scales, amax], swizzled, divisor)


def _is_swizzled(held: dict[str, Any]) -> bool:
    if (
        held.get("with_gemm_swizzled_scales") and torch.version.hip
    ):  # in another order than cuBLAS's
        raise Opaque(HIDDEN)
    return bool(held.get("with_gemm_swizzled_scales"))


def _as_fp8(codes: Tensor, held: dict[str, Any]) -> Tensor:
    fnuz = _takes_fnuz(codes.device)
    if held["fp8_dtype"].name.endswith("E5M2"):
        return codes.view(torch.float8_e5m2fnuz if fnuz else torch.float8_e5m2)
    return codes.view(torch.float8_e4m3fnuz if fnuz else torch.float8_e4m3fn)


@cache
def _takes_fnuz(device: torch.device) -> bool:
    """On an MI300, ROCm's fork gives the usual names to the FNUZ types."""
    architecture = torch.cuda.get_device_properties(device).gcnArchName if torch.version.hip else ""
    return bool(architecture.startswith("gfx94"))


_READERS: dict[str, Callable[[Any, dict[str, Any], str], Operand]] = {
    "Float8": _by_tensor,
    "Float8BlockwiseQ": _by_block,
    "MXFP8": _mxfp8,
    "NVFP4": _nvfp4,
}
