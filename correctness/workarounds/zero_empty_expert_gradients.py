"""Zero the weight gradients that grouped_mm gives empty groups.

For https://github.com/pytorch/pytorch/issues/172439. Import this file once, before the model runs.
It never waits for the device.
"""

import torch


def _zero_empty(stack, offs):
    """In place, as grouped_mm has just made `stack`. What is there may be NaN, so no product."""
    empty = torch.diff(offs, prepend=offs.new_zeros(1)) == 0
    return stack.masked_fill_(empty[:, None, None], 0)


class _ZeroGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, weights, offs):
        context.save_for_backward(offs)
        return weights.detach()  # a view could change the stride of an axis of length 1

    @staticmethod
    def backward(context, gradient):
        return _zero_empty(gradient, *context.saved_tensors), None


def _patched(grouped_mm):
    def patched(mat_a, mat_b, offs=None, *arguments, **options):
        if offs is None:
            return grouped_mm(mat_a, mat_b, *arguments, **options)
        a, b = (
            _ZeroGradient.apply(mat, offs) if mat.dim() == 3 and mat.requires_grad else mat
            for mat in (mat_a, mat_b)
        )
        # Only torch._grouped_mm takes further arguments by position.
        output = (
            grouped_mm(a, b, offs, *arguments, **options)
            if arguments
            else grouped_mm(a, b, offs=offs, **options)
        )
        # Two matrices give one product per group: this is the weight gradient, asked for directly.
        return _zero_empty(output, offs) if output.dim() == 3 else output

    return patched


# F.grouped_mm, from 2.10, looks this one up on each call.
torch._grouped_mm = _patched(torch._grouped_mm)
