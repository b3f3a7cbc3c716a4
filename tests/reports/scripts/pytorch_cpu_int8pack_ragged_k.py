"""A sum of 12 ones is 12, whatever follows the operands in memory."""

import torch

x = torch.ones(64, dtype=torch.bfloat16)[None, :12]
w = torch.ones(64, dtype=torch.int8)[None, :12]
y = torch._weight_int8pack_mm(x, w, torch.ones(1, dtype=torch.bfloat16))
assert y.item() == 12, y
