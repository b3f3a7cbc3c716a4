"""Stand between torch's dispatcher and the kernels of its products.

Replacing `F.linear` or `torch.mm` would miss callers in C++, such as autograd, and break tensor
subclasses and TorchScript. A dispatch mode would slow every op, and holds for one thread only. So
the hooks are kernels for BackendSelect, the last key before the device's own, which otherwise only
factory functions use. Autocast, subclasses and torch.func have all had their turn by then.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial, reduce, wraps
from operator import or_
from typing import Any

import torch
from torch._ops import resolve_key

from .library import LAYERS
from .observer import Hook, Observer
from .torch_library import TORCH
from .torch_rows import LINEAR_GRADIENTS, ROWS

_Key = torch._C.DispatchKey
_DEVICES = ("CPU", "CUDA", "MPS", "XPU")
_BELOW = torch._C._dispatch_keyset_full_after(_Key.BackendSelect)
_PRODUCT_KERNEL = re.compile(r"(cpp|triton|mps)\w*_(mm|bmm|addmm|baddbmm|mv|linear|matmul)(_|$)")
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
_dispatch_modes = torch._C._len_torch_dispatch_stack
_without_overrides = torch._C.DisableTorchFunction


def install(observer: Observer) -> None:
    watch = observer.watch
    observer.log.write(library="torch", version=str(torch.__version__))
    registry = _Registry(observer)
    watch.undo.callback(registry.close)
    for row in ROWS:
        for op in _overloads(row.op):
            names = [argument.name for argument in op._schema.arguments]
            options = {"in_place": True} if op._schema.name.endswith("_") else {}
            hook = Hook(observer, TORCH, row, names, **options)
            registry.below_autograd(op, hook.observe)
            if row.op in LAYERS and op._overloadname == "default":
                registry.above_autograd(op, hook)
    _watch_linear_gradients(registry, observer)
    watch.after_import("torch._dynamo", _hide_from_dynamo)
    watch.after_import("torch._inductor.async_compile", partial(_watch_inductor, observer))
    watch.patch(torch.cuda.CUDAGraph, "replay", partial(_noting_replay, observer))


def _overloads(name: str) -> Iterator[Any]:
    """Those that this torch has, but for any that only call others."""
    space, _, name = name.rpartition("::")
    for each in (name, f"{name}_"):
        packet = getattr(getattr(torch.ops, space or "aten"), each, None)
        for op in (getattr(packet, it) for it in packet.overloads()) if packet else ():
            if not torch._C._dispatch_has_kernel(op.name()):  # only TorchScript knows it
                continue
            if each == "linear" or not _has_kernel(op.name(), _Key.CompositeImplicitAutograd):
                yield op


class _Registry:
    """It bypasses `torch.library`'s own books, which would refuse the program these keys."""

    def __init__(self, observer: Observer) -> None:
        self._thread = observer.thread
        self._libraries: dict[str, Any] = {}

    def close(self) -> None:
        for library in self._libraries.values():
            library._destroy()

    def register(self, op: Any, key: str, kernel: Callable[..., Any], *with_keys: bool) -> None:
        space, name = op.name().split("::")
        if space not in self._libraries:
            self._libraries[space] = torch.library.Library(space, "IMPL")
        self._libraries[space].m.impl(name, key, kernel, *with_keys)

    def below_autograd(self, op: Any, observe: Callable[..., Any]) -> None:
        if _has_kernel(op.name(), _Key.BackendSelect):  # the program's own must keep running
            return
        if hasattr(op, "redispatch"):
            kernel = partial(_enter, self._thread, observe, op._handle.redispatch_boxed)
            self.register(op, "BackendSelect", kernel, True)
        else:  # before 2.4
            kernel = partial(_enter, self._thread, observe, partial(_on_device, op), _BELOW)
            self.register(op, "BackendSelect", kernel)

    def above_autograd(self, op: Any, hook: Hook) -> None:
        """There `linear` falls apart into other ops, unless the device has a kernel for it."""
        whole = partial(op._op_dk, _Key.Autograd)
        composite = _has_kernel(op.name(), _Key.CompositeImplicitAutograd)
        in_parts = partial(op._op_dk, _Key.CompositeImplicitAutograd) if composite else whole
        for device in _DEVICES:
            if not _has_kernel(op.name(), getattr(_Key, f"Autograd{device}")):
                has_own = partial(_has_kernel, op.name(), getattr(_Key, device))
                kernel = partial(_enter_layer, hook, has_own, whole, in_parts)
                self.register(op, f"Autograd{device}", kernel)


def _enter_layer(hook: Hook, has_own: Any, whole: Any, in_parts: Any, *args: Any) -> Any:
    run = whole if has_own() else in_parts  # the program may register a kernel at any time
    # A dispatch mode may change what the parts compute, so then an audit judges the parts.
    if hook.observer.thread.inside or (_dispatch_modes() and hook.observer.watch.judge):
        return shielded(run, *args)
    return shielded(hook.observe, run, args, {})


def _enter(
    thread: Any, observe: Callable[..., Any], redispatch: Any, keys: Any, *args: Any, **kwargs: Any
) -> Any:
    if thread.inside:
        return redispatch(keys & _BELOW, *args, **kwargs)
    return shielded(observe, partial(redispatch, keys & _BELOW), args, kwargs)


def _on_device(op: Any, below: Any, *args: Any, **kwargs: Any) -> Any:
    keys = (torch._C._dispatch_keys(arg) for arg in args if isinstance(arg, torch.Tensor))
    key = (reduce(or_, keys) & below).highestPriorityTypeId()
    return op._op_dk(resolve_key(op, key), *args, **kwargs)


def shielded(function: Callable[..., Any], *args: Any) -> Any:
    """Call it unseen by torch.compile, and by whatever overrides torch's functions."""
    before = _set_eval_frame(None)
    try:
        with _without_overrides():
            return function(*args)
    finally:
        _set_eval_frame(before)


def _hide_from_dynamo() -> None:
    """This runs only once the program has imported Dynamo, which takes seconds."""
    for function in (_enter, _enter_layer, shielded):
        torch._dynamo.eval_frame.skip_code(function.__code__)


def _watch_linear_gradients(registry: _Registry, observer: Observer) -> None:
    hooks = [Hook(observer, TORCH, row, output=name) for name, row in LINEAR_GRADIENTS.items()]

    def observe(run: Any, args: Any, kwargs: Any) -> Any:
        observer.thread.inside = True
        try:
            gradients = run(*args, **kwargs)
        finally:
            observer.thread.inside = False
        for hook, gradient in zip(hooks, gradients):  # noqa: B905
            if gradient is not None:
                hook.observe(lambda *_, result=gradient: result, args[:3], {})
        return gradients

    registry.below_autograd(torch.ops.aten.linear_backward.default, observe)


def _watch_inductor(observer: Observer) -> None:
    """Each compiled graph, cached or not, waits for its kernels, which are named for their ops."""

    def noting(wait: Any) -> Any:
        @wraps(wait)
        def note_and_wait(self: object, scope: dict[str, Any]) -> Any:
            for name in filter(_PRODUCT_KERNEL.match, list(scope)):
                observer.log.write(generated=f"{scope.get('__name__')}.{name}")
            return wait(self, scope)

        return note_and_wait

    observer.watch.patch(torch._inductor.async_compile.AsyncCompile, "wait", noting)


def _noting_replay(observer: Observer, replay: Any) -> Any:
    @wraps(replay)
    def note_and_replay(self: object) -> Any:
        observer.log.write(unseen="CUDA graphs")
        return replay(self)

    return note_and_replay
