"""Compute an fp32 linear in bf16, then upcast.

For an fp32 kernel that cannot be trusted. Import this file once, before the model runs. Outputs
and gradients keep only the 8 significant bits of bf16.
"""

import torch
import torch.nn.functional as F

_linear = F.linear


def linear(input, weight, bias=None):
    if input.dtype is not torch.float32 or weight.dtype is not torch.float32:
        return _linear(input, weight, bias)
    bias = None if bias is None else bias.bfloat16()
    return _linear(input.bfloat16(), weight.bfloat16(), bias).float()


F.linear = linear
