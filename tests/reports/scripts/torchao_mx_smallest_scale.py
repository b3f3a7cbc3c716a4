"""A block of a normal power of two survives MXFP8."""

import torch
from torchao.prototype.mx_formats.mx_tensor import to_mx

scale, codes = to_mx(torch.full((1, 32), 2.0**-119), torch.float8_e4m3fn, 32)
back = codes[0, 0].double() * 2.0 ** (scale.view(torch.uint8).item() - 127)
assert back == 2.0**-119, back / 2.0**-119
