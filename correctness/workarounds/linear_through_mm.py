"""Compute linear through mm, with a contiguous transposed weight, when K >= 256.

For AMD RDNA2 under MPS. Import this file once, before the model runs.
"""

import math

import torch
import torch.nn.functional as F

_linear = F.linear


def linear(input, weight, bias=None):
    if weight.dim() != 2 or weight.shape[1] < 256 or input.is_nested:
        return _linear(input, weight, bias)
    *leading, k = input.shape
    flat = torch.mm(input.reshape(math.prod(leading), k), weight.t().contiguous())
    output = flat.reshape(*leading, weight.shape[0])
    return output if bias is None else output + bias.to(output.dtype)  # autocast lowers only mm


F.linear = linear
