"""Each form of call has an n of its own. The last line printed is a digest of all results."""

import hashlib

import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.nn.functional import linear
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
digest = hashlib.sha256()


def keep(*tensors):
    for tensor in tensors:
        digest.update(tensor.detach().double().contiguous().numpy().tobytes())


def leaf(*shape):
    return randn(*shape, requires_grad=True)


def train(layer, x, loss=lambda y: y.square().sum()):
    y = layer(x)
    loss(y).backward()
    keep(y, *(each.grad for each in (x, *layer.parameters()) if each.grad is not None))


train(nn.Linear(8, 3), randn(2, 5, 8), torch.sum)
train(nn.Linear(8, 4), leaf(2, 5, 8), lambda y: y.relu_().square().sum())
with torch.inference_mode():
    keep(linear(randn(8), randn(5, 8)))
with torch.no_grad():
    keep(torch.ops.aten.linear(leaf(8, 3).t(), randn(8, 6).t(), randn(12)[::2]))
with torch.autocast("cpu", dtype=torch.bfloat16):
    train(nn.Linear(8, 7), leaf(4, 8), lambda y: (y.t() * randn(7, 4)).sum())
x = leaf(4, 8)
keep(*torch.autograd.grad(nn.Linear(8, 9)(x).square().sum(), x))
train(nn.Linear(8, 10).requires_grad_(False), randn(5, 2, 8).transpose(0, 1).requires_grad_())
keep(nn.Linear(8, 11)(leaf(4, 8)))
keep(F.linear(input=randn(2, 7, 8)[:, -1], weight=randn(12, 8)))
keep(linear(randn(2, 8).double(), randn(13, 8).double()))
keep(torch.jit.script(nn.Linear(8, 14))(randn(3, 8)))
checkpoint(nn.Linear(8, 15), leaf(4, 8), use_reentrant=False).square().sum().backward()
frozen_bias = nn.Linear(8, 17)
frozen_bias.bias.requires_grad_(False)
train(frozen_bias, leaf(4, 8))
with torch.device("meta"):
    nn.Linear(8, 18)(randn(3, 8))
with torch.no_grad():
    keep(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()(randn(2, 3, 16)))


class Quantized(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            return func(args[0], args[1].round()) if func is F.linear else func(*args)


keep(linear(randn(2, 8), randn(19, 8).as_subclass(Quantized)))

ends = torch.tensor([3, 3, 10], dtype=torch.int32)
x, w = leaf(12, 8), leaf(3, 16, 8)
y = F.grouped_mm(x, w.transpose(1, 2), offs=ends)
y.backward(torch.ones_like(y))
keep(y[:10], w.grad)
with torch.inference_mode():
    keep(torch._grouped_mm(randn(10, 8), randn(3, 8, 24), ends))
keep(torch._grouped_mm(randn(10, 32).t(), randn(10, 8), offs=ends))
keep(torch._grouped_mm(randn(3, 4, 8), randn(3, 8, 8)))
print(digest.hexdigest())
