"""Describe each distinct call of linear and grouped_mm, and the gradients that it comes to give."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

import torch

from . import log
from .imports import after_import
from .kernels import Tensor, hide_from_dynamo, shielded, watch, watch_kernel
from .quota import Quota

_REMEMBERED = 4096  # calls whose fate need not be decided again

# Reading group sizes waits for the device. The period is prime, so that it visits every layer.
_FIRST_READS, _READ_PERIOD = 64, 61

# The node that computes a product's gradients, and which operand each of its results is for.
_PRODUCT_NODES = {
    "AddmmBackward0": "bxw",
    "MmBackward0": "xw",
    "BmmBackward0": "xw",
    "LinearBackward0": "xwb",
    "GroupedMmBackward0": "xw",
}

_AROUND_PRODUCTS = ("View", "UnsafeView", "ReshapeAlias", "Squeeze", "AddBackward")

# The inference paths of nn.MultiheadAttention and nn.TransformerEncoderLayer.
_FUSED = ("_native_multi_head_attention", "_transformer_encoder_layer_fwd")

Operand = tuple[str, tuple[int, ...], tuple[int, ...], int]
"""A dtype, a shape, strides, and the bytes past an aligned address."""


class Call(NamedTuple):
    op: str
    x: Operand
    w: Operand
    b: Operand | None
    device: str
    wanted: str
    """The operands that autograd tracks."""
    ends: tuple[int, ...] | None = None
    out_dtype: str | None = None


_quota = Quota()
_fates: dict[Call, bool] = {}
_backward_passes: set[tuple[object, ...]] = set()
_grouped_calls: Counter[tuple[object, ...]] = Counter()


def install() -> None:
    log.write(torch=str(torch.__version__))
    watch(torch.ops.aten.linear.default, _linear)
    if hasattr(torch, "_grouped_mm"):
        watch(torch.ops.aten._grouped_mm.default, _grouped_mm)
    for name in _FUSED:
        watch_kernel(getattr(torch.ops.aten, name).default, partial(_fused, name))
    after_import("torch._dynamo", _meet_dynamo)
    after_import("transformer_engine", lambda: log.note("TransformerEngine's own kernels"))


def _harmless(function: Callable[..., Any]) -> Callable[..., Any]:
    """What cannot be described must not stop the program."""

    @wraps(function)
    def guarded(*args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:
            log.note(f"calls that could not be read: {type(error).__name__}: {error}"[:200])
            return None

    return guarded


@_harmless
def _meet_dynamo() -> None:
    hide_from_dynamo()
    what = (
        "calls inside torch.compile, which picks its own kernels; TORCHDYNAMO_DISABLE=1 shows them"
    )
    torch._dynamo.convert_frame.register_bytecode_hook(lambda old, new: log.note(what))


def _fused(name: str, *args: object) -> None:
    log.note(f"the layers inside {name}, a fused kernel")


@_harmless
def _linear(x: Tensor, w: Tensor, b: Tensor | None = None) -> Callable[[Tensor], None] | None:
    call = _describe("linear", x, w, b)
    if call is None:
        return None
    kept = _fates.get(call)
    if kept is None:
        if len(_fates) >= _REMEMBERED:
            _fates.clear()
        kept = _fates[call] = _keep(call, math.prod(x.shape[:-1]))
    return shielded(_follow, call) if kept and call.wanted else None


@_harmless
def _grouped_mm(
    x: Tensor, w: Tensor, ends: Tensor | None = None, b: Tensor | None = None, out_dtype: Any = None
) -> Callable[[Tensor], None] | None:
    node = torch._C._current_autograd_node()
    if node is not None and node.name() == "GroupedMmBackward0":
        return None  # a gradient of a call that is known already
    call = _describe("grouped_mm", x, w, b)
    if call is None:
        return None
    call = call._replace(out_dtype=out_dtype and str(out_dtype))
    rows = w.shape[0] if w.dim() == 2 else x.shape[-2]
    if ends is not None:
        if ends.is_cuda and torch.cuda.is_current_stream_capturing():
            log.note("grouped_mm in a CUDA graph, whose group sizes cannot be read")
            return None
        alike = _family(call), rows.bit_length()
        _grouped_calls[alike] += 1
        if _grouped_calls[alike] > _FIRST_READS and _grouped_calls[alike] % _READ_PERIOD:
            log.note(
                f"further group sizes: after {_FIRST_READS} calls alike, "
                f"those of one call in {_READ_PERIOD} are read"
            )
            return None
        with torch._C._DisableTorchDispatch():  # selective checkpointing counts the ops it sees
            call = call._replace(ends=tuple(ends.tolist()))
    return shielded(_follow, call) if _keep(call, rows) and call.wanted else None


def _describe(op: str, x: Tensor, w: Tensor, b: Tensor | None) -> Call | None:
    for tensor in (x, w) if b is None else (x, w, b):
        if tensor.is_meta or not _is_plain(op, tensor):
            return None
    wanted = ""
    if torch.is_grad_enabled():
        wanted = ("x" if x.requires_grad else "") + ("w" if w.requires_grad else "")
        if b is not None and b.requires_grad:
            wanted += "b"
    bias = None if b is None else _operand(b)
    return Call(op, _operand(x), _operand(w), bias, x.device.type, wanted)


def _is_plain(op: str, tensor: Tensor) -> bool:
    kind = type(tensor)
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        if not kind.__module__.startswith("torch._subclasses"):  # a compiler's stand-ins
            log.note(f"{op} on a {kind.__name__}, which chooses its own kernels")
    elif tensor.is_nested or tensor.layout is not torch.strided:
        log.note(f"{op} on a {'nested' if tensor.is_nested else tensor.layout} tensor")
    else:
        return True
    return False


def _operand(tensor: Tensor) -> Operand:
    return str(tensor.dtype), tensor.shape, tensor.stride(), tensor.data_ptr() % log.ALIGNMENT


def _family(call: Call) -> tuple[object, ...]:
    """All but the number of rows, on which strides may depend too."""
    direct_wgrad = call.op == "grouped_mm" and len(call.w[1]) == 2
    x = _form(call.x), call.x[1][0 if direct_wgrad else -1]
    w = (_form(call.w), call.w[1][1]) if direct_wgrad else call.w
    return call.op, x, w, call.b, call.device, call.wanted, call.out_dtype


def _form(operand: Operand) -> tuple[object, ...]:
    """Enough to tell layouts apart: the order of the axes, repeats, gaps and alignment."""
    dtype, shape, strides, misaligned = operand
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))  # noqa: B905
    gaps = span > math.prod(shape)
    return dtype, tuple(order), 0 in strides, min(strides), gaps, bool(misaligned)


def _keep(call: Call, rows: int) -> bool:
    """The call is logged before it is made, as its kernel may be what kills the program."""
    empty = call.ends is not None and len({0, *call.ends}) <= len(call.ends)
    if refusal := _quota.refusal(_family(call), (call.x[1], call.ends), rows, empty):
        log.note(refusal)
    else:
        log.write(call=call._asdict())
    return not refusal


@_harmless
def _follow(call: Call, y: Tensor) -> None:
    """Hook y's node for the layout of dy, and the product's for the gradients that it gives."""
    last = product = y.grad_fn
    while product is not None and product.name().startswith(_AROUND_PRODUCTS):
        product = product.next_functions[0][0]
    if last is None:
        return
    operands = _PRODUCT_NODES.get(product.name(), "") if product else ""
    backward = _Backward(call, y.shape, operands)
    if product is not None and product is not last:
        last.register_prehook(shielded(backward.receive))
    (product or last).register_prehook(shielded(backward.begin))
    (product or last).register_hook(shielded(backward.end))


class _Backward:
    def __init__(self, call: Call, shape: tuple[int, ...], operands: str) -> None:
        self._call, self._shape, self._operands = call, shape, operands
        self._dy: Operand | None = None

    @_harmless
    def receive(self, gradients: tuple[Tensor | None]) -> None:
        if gradients[0] is not None:
            self._dy = _operand(gradients[0])

    @_harmless
    def begin(self, gradients: tuple[Tensor | None]) -> None:
        # If y is a view and was changed in place, its own node is no longer in the graph.
        if self._dy is None and gradients[0] is not None:
            self.receive((gradients[0].detach().reshape(self._shape),))
        self._log(self._call.wanted, done=False)

    @_harmless
    def end(self, results: tuple[Tensor | None, ...], gradients: object) -> None:
        """`autograd.grad` and `backward(inputs=...)` compute only what leads to their inputs."""
        skipped = {name for name, got in zip(self._operands, results) if got is None}  # noqa: B905
        if "b" not in self._operands and "w" in skipped and "w" in self._call.wanted:
            skipped.add("b")  # another node sums it, and is taken to follow the weight
        self._log("".join(name for name in self._call.wanted if name not in skipped), done=True)
        self._dy = None

    def _log(self, grads: str, done: bool) -> None:
        event = self._call, self._dy, grads, done
        if self._dy is not None and event not in _backward_passes:
            if len(_backward_passes) >= _REMEMBERED:
                _backward_passes.clear()
            _backward_passes.add(event)
            log.write(call=self._call._asdict(), dy=self._dy, grads=grads, done=done)
