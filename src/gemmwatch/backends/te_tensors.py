"""How a repro script handles TransformerEngine's tensors: as torch's, but for gradients."""

from collections.abc import Sequence
from typing import Any

import torch

from gemmwatch.backends.device import Function, Launch, Tensor, Tensors
from gemmwatch.backends.torch_parallel import gathered
from gemmwatch.backends.torch_tensors import assign, join, strided, tensor

__all__ = ["assign", "backward", "host", "join", "strided", "tensor", "without_grad"]


def host(tensor: Tensor) -> Any:
    stacked = torch.stack(tensor) if isinstance(tensor, list) else tensor
    return stacked.detach().cpu().double().numpy()


def without_grad(function: Function) -> Any:
    return torch.no_grad()(function)


def backward(
    kernel: Function, arguments: Tensors, names: Sequence[str], dy: Tensor
) -> tuple[Tensor, Launch]:
    """The gradients can be asked for only once. GroupedLinear gives a list of dw, by group."""
    layer, x = arguments["layer"], arguments["x"].detach()
    groups = range(len(arguments.get("sizes", ())))
    weights = [getattr(layer, f"weight{group}") for group in groups] or [layer.weight]
    leaves = {"x": [x], "w": weights, "b": [layer.bias] if "b" in names else []}
    layer.requires_grad_(False)
    asked = [leaf.requires_grad_() for name in names for leaf in leaves[name]]
    y = kernel(**{**arguments, "x": x})

    def gradients() -> list[Any]:
        if not y.requires_grad:
            return [None] * len(names)
        found = list(torch.autograd.grad(y, asked, dy, allow_unused=True))
        for at, leaf in enumerate(asked if "parallel" in arguments else ()):
            if found[at] is not None and getattr(leaf, "tensor_model_parallel", False):
                found[at] = gathered(found[at], leaf.partition_dim)
        if groups and "w" in names:
            each = found[-len(groups) :]
            found[-len(groups) :] = [None if any(dw is None for dw in each) else each]
        return found

    return y, gradients
