"""out= takes any strides, as it does in bmm."""

import torch

x, w = torch.ones(2, 3, 4), torch.ones(4, 5)
out = torch.empty(2, 5, 3).transpose(1, 2)
torch.matmul(x, w, out=out)
assert (out == 4).all()
