"""Follow a traced call into its backward pass: the layout of dy, and the gradients given."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .library import Tensor
from .observer import Observer
from .torch_hooks import shielded
from .torch_library import TORCH

# The node that computes a product's gradients, and which operand each of its results is for.
_PRODUCT_NODES = {
    "AddmmBackward0": "bxw",
    "MmBackward0": "xw",
    "BmmBackward0": "xw",
    "LinearBackward0": "xwb",
    "GroupedMmBackward0": "xw",
}
_AROUND_PRODUCTS = ("View", "UnsafeView", "ReshapeAlias", "Squeeze", "AddBackward")
_MARK = "gemmwatch"

Report = Callable[[Any, str, bool], None]
"""Takes the description of dy, the operands that get a gradient, and whether they have it yet."""


def wanted(given: dict[str, Any]) -> str:
    """The operands that autograd tracks."""
    if not torch.is_grad_enabled():
        return ""
    return "".join(name for name in "xwb" if name in given and given[name].requires_grad)


def is_implied() -> bool:
    """Whether this is the backward pass of a call that is followed."""
    node = torch._C._current_autograd_node()
    return node is not None and _MARK in node.metadata


def follow(observer: Observer, grads: str, report: Report | None, y: Tensor) -> None:
    """Hook y's node for the layout of dy, and the product's for the gradients that it gives."""
    last = product = y.grad_fn
    while product is not None and product.name().startswith(_AROUND_PRODUCTS):
        product = product.next_functions[0][0]
    if last is None:
        return
    (product or last).metadata[_MARK] = True
    if report is None:
        return
    operands = _PRODUCT_NODES.get(product.name(), "") if product else ""
    backward = _Backward(grads, report, y.shape, operands)

    def hook(method: Callable[..., None]) -> Callable[..., None]:
        return partial(shielded, _excused, observer, method)

    if product is not None and product is not last:
        last.register_prehook(hook(backward.receive))
    (product or last).register_prehook(hook(backward.begin))
    (product or last).register_hook(hook(backward.end))


def _excused(observer: Observer, method: Callable[..., None], *args: Any) -> None:
    try:
        method(*args)
    except Exception as error:
        observer.excuse(error)


class _Backward:
    def __init__(self, grads: str, report: Report, shape: tuple[int, ...], operands: str) -> None:
        self._grads, self._report, self._shape, self._operands = grads, report, shape, operands
        self._dy: object = None

    def receive(self, gradients: tuple[Tensor | None]) -> None:
        if gradients[0] is not None:
            self._dy = TORCH.describe(gradients[0])

    def begin(self, gradients: tuple[Tensor | None]) -> None:
        # If y is a view and was changed in place, its own node is no longer in the graph.
        if self._dy is None and gradients[0] is not None:
            self.receive((gradients[0].detach().reshape(self._shape),))
        if self._dy:
            self._report(self._dy, self._grads, False)

    def end(self, results: tuple[Tensor | None, ...], gradients: object) -> None:
        """`autograd.grad` and `backward(inputs=...)` compute only what leads to their inputs."""
        skipped = {name for name, got in zip(self._operands, results) if got is None}  # noqa: B905
        if "b" not in self._operands and "w" in skipped and "w" in self._grads:
            skipped.add("b")  # another node sums it, and is taken to follow the weight
        if self._dy:
            self._report(self._dy, "".join(it for it in self._grads if it not in skipped), True)
        self._dy = None
