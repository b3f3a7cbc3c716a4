"""torch's products of int8 codes, and of int8 or packed int4 weights."""

from typing import Any

import torch

from gemmwatch.backends.device import Tensor
from gemmwatch.backends.torch_fp8 import as_matrix


def int_mm(x_codes: Tensor, w_codes: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch._int_mm(as_matrix(x_codes), w_codes.t()).view(shape)


def scaled_int_mm(
    x_codes: Tensor,
    x_scales: Tensor,
    w_codes: Tensor,
    w_scales: Tensor,
    dtype: str,
    shape: tuple[int, ...],
) -> Tensor:
    """The sums are scaled afterwards, which torch.compile fuses into the product."""
    sums = torch._int_mm(as_matrix(x_codes), w_codes.t())
    return (sums * as_matrix(x_scales) * w_scales.t()).to(getattr(torch, dtype)).view(shape)


def int8_row_scales(w_codes: Tensor, w_scales: Tensor) -> dict[str, Any]:
    return {"row_scales": w_scales.reshape(-1).expand(len(w_codes)).contiguous()}


def int8pack_mm(x: Tensor, w_codes: Tensor, row_scales: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch._weight_int8pack_mm(as_matrix(x), w_codes, row_scales).view(shape)


def int4_packed(w_codes: Tensor, w_scales: Tensor, w_zeros: Tensor) -> dict[str, Any]:
    """In the device's own layout. The earlier of two codes comes in the low half of a byte."""
    octets = w_codes.view(torch.uint8)
    low, high = octets & 15, octets >> 4
    if octets.is_cpu:
        codes = torch.stack([low, high], dim=-1).flatten(1).int()
        packed = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
    else:
        tiles = next(count for count in (8, 4, 2) if 2 * octets.shape[1] % (16 * count) == 0)
        packed = torch._convert_weight_to_int4pack(low << 4 | high, tiles)
    pairs = torch.stack([w_scales.t(), w_zeros.t()], dim=-1).contiguous()
    return {"packed": packed, "scales_and_zeros": pairs}


def int4pack_mm(
    x: Tensor, packed: Tensor, scales_and_zeros: Tensor, group: int, shape: tuple[int, ...]
) -> Tensor:
    entry = torch._weight_int4pack_mm_for_cpu if x.is_cpu else torch._weight_int4pack_mm
    return entry(as_matrix(x), packed, group, scales_and_zeros).view(shape)
