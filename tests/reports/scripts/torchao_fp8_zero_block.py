"""A row of zeros comes back as zeros."""

import torch
from torchao.quantization import Float8Tensor, PerRow

x = torch.tensor([[1.0, 2.0], [0.0, 0.0]])
back = Float8Tensor.from_hp(x, granularity=PerRow()).dequantize()
assert not back[1].any(), back
