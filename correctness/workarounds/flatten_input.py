"""Flatten the input of a half-precision linear without bias to 2-D.

For https://github.com/pytorch/pytorch/issues/181936. Import this file once, before the model runs.
"""

import math

import torch
import torch.nn.functional as F

_linear = F.linear


def linear(input, weight, bias=None):
    # Under autocast, an fp32 input reaches the half-precision kernel too.
    half = input.dtype in (torch.bfloat16, torch.float16) or _autocasting(input.device.type)
    if not half or bias is not None or input.dim() <= 2 or input.is_nested:
        return _linear(input, weight, bias)
    *leading, k = input.shape
    flat = _linear(input.reshape(math.prod(leading), k), weight)
    return flat.reshape(*leading, *weight.shape[:-1])


def _autocasting(device):
    # torch takes a device here from 2.4, and has autocast on MPS from 2.5.
    known = torch.__version__ >= (2, 4) and torch.amp.is_autocast_available(device)
    return known and torch.is_autocast_enabled(device)


F.linear = linear
