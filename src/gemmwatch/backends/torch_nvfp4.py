"""The parts of the NVFP4 emulator, for torch on devices without FP4 hardware."""

from typing import Any

import torch

from gemmwatch.backends.device import Tensor
from gemmwatch.ops.cases import Case


def constants(case: Case) -> dict[str, Any]:
    format = case.block_format
    return {"code_values": format.element.values, "scale_values": format.scale.values}


def decoding(
    code_values: Tensor,
    scale_values: Tensor,
    x_global: Tensor = 1.0,
    w_global: Tensor | None = None,
) -> dict[str, Any]:
    """The two bf16 values of each byte of codes, the value of each scale, and the global scale."""
    pairs = torch.stack([code_values.repeat(16), code_values[:, None].expand(16, 16).flatten()], 1)
    tables = pairs.bfloat16().view(torch.int32).flatten(), scale_values.bfloat16()
    return {"tables": tables, "alpha": None if w_global is None else w_global * x_global}


def decode(words: Tensor, scales: Tensor, pairs: Tensor, scale_values: Tensor) -> Tensor:
    """As bf16, which holds every product of a code and a scale exactly."""
    shape = (*scales.shape[:-1], scales.shape[-1] * 16)
    if not scales.numel():
        return scale_values.new_zeros(shape)
    octets = words.reshape(-1).contiguous().view(torch.uint8).int()
    values = pairs.index_select(0, octets).view(torch.bfloat16).view(-1, 16)
    values *= scale_values.index_select(0, scales.reshape(-1).int())[:, None]
    return values.view(shape)


class GlobalScale(torch.autograd.Function):  # type: ignore[misc]
    """Scales a value or its gradient, so that both y and dx are scaled after their product.

    Plain autograd would scale dy first, and so round an operand.
    """

    @staticmethod
    def forward(context: Any, value: Tensor, factor: Tensor, gradient_factor: Tensor) -> Tensor:
        context.factor = gradient_factor
        return scaled(value, factor)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return scaled(gradient, context.factor), None, None


def scaled(value: Tensor, factor: Tensor | None) -> Tensor:
    return value.view_as(value) if factor is None else (value.float() * factor).to(value.dtype)
