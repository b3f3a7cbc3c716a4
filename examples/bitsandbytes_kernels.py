"""bitsandbytes on the CPU. hosts/bitsandbytes.toml tracks these two across its releases.

pip install torch bitsandbytes
gemmwatch check --kernel examples/bitsandbytes_kernels.py:int8_scaled_mm
"""

import bitsandbytes.functional as bnb
import torch

import gemmwatch

E4M3 = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float()


@gemmwatch.kernel("int8", scales="row", contiguous=True, device="cpu")
def int8_scaled_mm(x_codes, x_scales, w_codes, w_scales, dtype):
    """The product of LLM.int8(). It takes each row's largest magnitude in place of its scale.

    It is off by 18 parts in a million: it has 6.200124e-05 for 1/127², which is 6.2000124e-05.
    """
    amaxes = (127 * scales.flatten() for scales in (x_scales, w_scales))
    multiply = torch.ops.bitsandbytes.int8_scaled_mm
    return multiply(x_codes, w_codes, *amaxes, dtype=getattr(torch, dtype))


@gemmwatch.kernel("fp8", quantized="w", scales="block", multiple_of={"k": 128}, device="cpu")
def blockwise_linear(x, w_codes, w_scales):
    """Its blockwise decoder takes any table of 256 values. Before 0.50 it ignored w's strides."""
    scales = w_scales.repeat_interleave(128, 0)[: len(w_codes)].flatten()
    state = bnb.QuantState(scales, code=E4M3, blocksize=128, dtype=x.dtype)
    return x @ bnb.dequantize_blockwise(w_codes, state).T
