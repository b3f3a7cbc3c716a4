"""`F.linear` on torchao's quantised weights.

pip install torch torchao
gemmwatch check --kernel examples/torchao_tensors.py:nvfp4_linear
"""

import torch
import torch.nn.functional as F
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
from torchao.quantization import Int8Tensor

import gemmwatch


@gemmwatch.kernel("nvfp4", dtypes=["bf16", "fp32"], layouts={"w": "contiguous"}, ndim=[2, 3])
def nvfp4_linear(x, w_codes, w_scales):
    codes, scales = w_codes.view(torch.uint8), w_scales.view(torch.float8_e4m3fn)
    return F.linear(x, NVFP4Tensor(codes, scales, 16, x.dtype))


@gemmwatch.kernel("int8", ndim=[2, 3], allow="late_scale")
def int8_linear(x, w_codes, w_scales):
    """It is wrong in fp16, where the sum of x times the codes overflows before it is scaled."""
    return F.linear(x, Int8Tensor(w_codes, w_scales, [1, x.shape[-1]], x.dtype))
