"""The TransformerEngine double with `parallel_mode`, for every process of a run on the CPU.

As in the real layer, a column-parallel one adds up dx and a row-parallel one adds up y, and then
its bias. Only sharded parameters are marked `tensor_model_parallel`.
"""

import sys
from importlib.util import find_spec

import pytest
import torch
import torch.distributed as dist

from backends.te_double import ROOT, Double, Layer
from backends.te_release import Release
from gemmwatch.backends.te_device import TransformerEngine


class Summed(torch.autograd.Function):
    """Adds up the ranks' values in one pass, and leaves them alone in the other."""

    @staticmethod
    def forward(context, value, in_forward):
        context.in_backward = not in_forward
        return _summed(value) if in_forward else value.view_as(value)

    @staticmethod
    def backward(context, gradient):
        return _summed(gradient) if context.in_backward else gradient, None


def _summed(value):
    dist.all_reduce(total := value.contiguous().clone())
    return total


class ParallelLayer(Layer):
    def __init__(self, double, in_features, out_features, tp_group, parallel_mode, **options):
        self.by_row = parallel_mode == "row"
        k, n = in_features, out_features
        shard = (k // tp_group.size(), n) if self.by_row else (k, n // tp_group.size())
        super().__init__(double, "Linear", *shard, **options)
        for parameter in [self.weight] if self.by_row else self.parameters():
            parameter.tensor_model_parallel, parameter.partition_dim = True, int(self.by_row)

    def _forward(self, inp):
        if not self.by_row:
            return super()._forward(Summed.apply(inp, False))
        bias, self.bias = self.bias, None
        y, self.bias = Summed.apply(super()._forward(inp), True), bias
        return y if bias is None else y + bias


def install(wrong_at):
    """With `wrong_at` rows, rank 2 gets its dw wrong."""

    class ParallelDouble(Double):
        def _members(self):
            return super()._members() | {
                (ROOT, "Linear"): lambda **given: ParallelLayer(self, **given)
            }

        def product(self, output, a, b, *rest):
            wrong = output == "dw" and a.shape[1] == wrong_at and dist.get_rank() == 2
            return super().product(output, a, b, *rest) + wrong

    patches, spec = pytest.MonkeyPatch(), find_spec("transformer_engine")
    ParallelDouble(Release.installed()).install(patches)
    sys.modules["transformer_engine"].__spec__ = spec
    patches.setattr(TransformerEngine, "type", "cpu")
    patches.setattr(TransformerEngine, "synchronize", lambda self: None)
