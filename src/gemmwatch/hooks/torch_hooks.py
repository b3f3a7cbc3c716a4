"""Stand between torch's dispatcher and the kernels of its products.

Replacing `F.linear` or `torch.mm` would miss callers in C++, such as autograd, and break tensor
subclasses and TorchScript. A dispatch mode would slow every op, and holds for one thread only. So
the hooks are kernels for BackendSelect, the last key before the device's own, which otherwise only
factory functions use. Autocast, subclasses and torch.func have all had their turn by then.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator
from functools import partial, reduce, wraps
from operator import or_
from typing import Any

import torch
from torch._ops import resolve_key

from .library import ALIGNMENT, LAYERS, Row, attention
from .observer import Hook, Observer
from .torch_library import TORCH
from .torch_rows import LINEAR_GRADIENTS, ROWS

Function = Callable[..., Any]

_Key = torch._C.DispatchKey
_DEVICES = ("CPU", "CUDA", "MPS", "XPU")
_BELOW = torch._C._dispatch_keyset_full_after(_Key.BackendSelect)
_ORDINARY = (torch.Tensor, torch.nn.Parameter)
_PRODUCT_KERNEL = re.compile(r"(cpp|triton|mps)\w*_(mm|bmm|addmm|baddbmm|mv|linear|matmul)(_|$)")
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame


def install(observer: Observer) -> None:
    watch = observer.watch
    observer.log.write(library="torch", version=str(torch.__version__))
    registry = _Registry(observer)
    for row in ROWS:
        for op in _overloads(row.op):
            names = [argument.name for argument in op._schema.arguments]
            options = {"in_place": True} if op._schema.name.endswith("_") else {}
            hook = Hook(observer, TORCH, row, names, **options)
            registry.below_autograd(op, partial(_counting if row.hidden else _watching, hook))
            if row.op in LAYERS and op._overloadname == "default" and not watch.judge:
                registry.above_autograd(op, hook)
    gradients = [Hook(observer, TORCH, row, output=name) for name, row in LINEAR_GRADIENTS.items()]
    registry.below_autograd(torch.ops.aten.linear_backward.default, partial(_splitting, gradients))
    watch.after_import("torch._dynamo", registry.hide_from_dynamo)
    watch.after_import("torch._inductor.async_compile", partial(_watch_inductor, observer))
    watch.patch(torch.cuda.CUDAGraph, "replay", partial(_noting_replay, observer))
    if watch.judge:
        observer.after_call = _ReplacedLinear(observer).watch


def _overloads(name: str) -> Iterator[Any]:
    """Those that this torch has, but for any that only call others."""
    space, _, name = name.rpartition("::")
    for each in (name, f"{name}_"):
        packet = getattr(getattr(torch.ops, space or "aten"), each, None)
        for op in (getattr(packet, it) for it in packet.overloads()) if packet else ():
            if not torch._C._dispatch_has_kernel(op.name()):  # only TorchScript knows it
                continue
            if each in LAYERS or not _has_kernel(op.name(), _Key.CompositeImplicitAutograd):
                yield op


class _Registry:
    """It bypasses `torch.library`'s own books, which would refuse the program these keys."""

    def __init__(self, observer: Observer) -> None:
        self._undo = observer.watch.undo
        self._libraries: dict[str, Any] = {}
        self._codes = {shielded.__code__}

    def below_autograd(self, op: Any, make: Callable[[Function], Function]) -> None:
        """`make` takes the function that passes a call on, and gives the kernel."""
        if hasattr(op, "redispatch"):
            self._register(op, "BackendSelect", make(op._handle.redispatch_boxed), True)
        else:  # before 2.4
            kernel = make(partial(_on_device, op))
            self._codes |= {kernel.__code__, _on_device.__code__}
            self._register(op, "BackendSelect", lambda *args, **kw: kernel(_BELOW, *args, **kw))

    def above_autograd(self, op: Any, hook: Hook) -> None:
        for device in _DEVICES:
            self._register(
                op, f"Autograd{device}", _watching_layer(hook, op, getattr(_Key, device))
            )

    def hide_from_dynamo(self, dynamo: Any) -> None:
        """This runs only once the program has imported Dynamo, which takes seconds."""
        for code in self._codes:
            dynamo.eval_frame.skip_code(code)

    def _register(self, op: Any, key: str, kernel: Function, *with_keys: bool) -> None:
        if _has_kernel(op.name(), getattr(_Key, key)):  # the program's own must keep running
            return
        space, name = op.name().split("::")
        if space not in self._libraries:
            self._libraries[space] = torch.library.Library(space, "IMPL")
            self._undo.callback(self._libraries[space]._destroy)
        self._libraries[space].m.impl(name, key, kernel, *with_keys)
        self._codes.add(kernel.__code__)


def _on_device(op: Any, below: Any, *args: Any, **kwargs: Any) -> Any:
    keys = (torch._C._dispatch_keys(arg) for arg in args if isinstance(arg, torch.Tensor))
    key = (reduce(or_, keys) & below).highestPriorityTypeId()
    return shielded(partial(op._op_dk, resolve_key(op, key), *args, **kwargs))


def shielded(function: Function, *args: Any) -> Any:
    """Call it unseen by torch.compile, and by whatever overrides torch's functions."""
    before = _set_eval_frame(None)
    try:
        with torch._C.DisableTorchFunction():
            return function(*args)
    finally:
        _set_eval_frame(before)


def _watching(hook: Hook, redispatch: Function) -> Function:
    """Weights sweep the caches between two calls, so each Python call here costs a microsecond or
    more. A call that has a shortcut therefore makes none, and reads as little as tells it apart."""
    observer, thread, shortcuts = hook.observer, hook.observer.thread, hook.shortcuts
    at_x, at_w = hook.names.index("x"), hook.names.index("w")

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if thread.inside:
            return redispatch(keys & _BELOW, *args, **kwargs)
        x, w, key = args[at_x], args[at_w], None
        if type(x) in _ORDINARY and type(w) in _ORDINARY:
            try:  # noqa: SIM105
                key = w.data_ptr(), w.shape, w.stride(), x.shape, x.stride(), x.dtype
            except RuntimeError:  # it is sparse or nested
                pass
        shortcut = shortcuts.get(key)
        if shortcut is None or observer.calls >= observer.due or observer.dead:
            return shielded(hook.observe, partial(redispatch, keys & _BELOW), args, kwargs, key)
        kind, flops, observer.weight = shortcut
        observer.calls += 1
        observer.weight.calls += 1
        kind.flops += flops
        try:
            thread.inside = True
            return redispatch(keys & _BELOW, *args, **kwargs)
        finally:
            thread.inside = False

    return kernel


def _counting(hook: Hook, redispatch: Function) -> Function:
    """For an op that is out of reach. A compiler's stand-ins and meta tensors do no work."""
    observer, row, names = hook.observer, hook.row, hook.names
    kind, thread = observer.kind(row.hidden, hidden=True), observer.thread
    last: dict[Hashable, int] = {}  # each layer of a decode step repeats the attention before it

    def count(args: Any, result: Any, shapes: Hashable) -> None:
        try:
            observer.count(kind, flops := row.flops(dict(zip(names, args)), result))  # noqa: B905
            if shapes:
                last.clear()
                last[shapes] = flops
        except Exception as error:
            observer.excuse(error)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        outermost, thread.inside = not thread.inside, True
        try:
            result = redispatch(keys & _BELOW, *args, **kwargs)
        finally:
            thread.inside = not outermost
        if outermost and type(args[0]) in _ORDINARY and not args[0].is_meta:
            shapes = (
                row.flops is attention and not args[0].is_nested and (args[0].shape, args[2].shape)
            )
            if flops := last.get(shapes):
                kind.flops += flops
            else:
                shielded(count, args, result, shapes)
        return result

    return kernel


def _splitting(hooks: list[Hook], redispatch: Function) -> Function:
    """For an op that gives several gradients, each of which is watched as a call of its own."""

    def kernel(keys: Any, *args: Any) -> Any:
        thread = hooks[0].observer.thread
        outermost, thread.inside = not thread.inside, True
        try:
            gradients = redispatch(keys & _BELOW, *args)
        finally:
            thread.inside = not outermost
        for hook, gradient in zip(hooks, gradients):  # noqa: B905
            if outermost and gradient is not None:
                shielded(hook.observe, lambda *_, result=gradient: result, args[:3], {})
        return gradients

    return kernel


def _watching_layer(hook: Hook, op: Any, device: Any) -> Function:
    """At autograd's key `linear` falls apart into other ops, unless the device has its own."""
    thread, name, whole = hook.observer.thread, op.name(), partial(op._op_dk, _Key.Autograd)
    composite = _has_kernel(name, _Key.CompositeImplicitAutograd)
    in_parts = partial(op._op_dk, _Key.CompositeImplicitAutograd) if composite else whole

    def kernel(*args: Any) -> Any:
        run = whole if _has_kernel(name, device) else in_parts  # one may be registered at any time
        if thread.inside:
            return shielded(run, *args)
        key = None
        if len(args) == 2 and not torch.is_grad_enabled():  # a decode, where the hooks' cost shows
            x, w = args
            if type(x) in _ORDINARY and type(w) in _ORDINARY:
                try:
                    of_x = x.shape, x.stride(), x.dtype, x.data_ptr() % ALIGNMENT
                    key = w.data_ptr(), w.shape, w.stride(), of_x
                except RuntimeError:  # it is sparse or nested, or belongs to torch.func
                    pass
        shortcut = hook.shortcuts.get(key)
        if shortcut is None:
            return shielded(hook.observe, run, args, {}, key)
        try:
            thread.inside = True
            with torch._C.DisableTorchFunction():
                return run(*args)
        finally:
            thread.inside = False
            shortcut[0].flops += shortcut[1]

    return kernel


class _ReplacedLinear:
    """A patch that takes the name `F.linear`, as a workaround does, is the program's kernel.

    It is noticed at the first product that it makes, and is watched from its next call on.
    """

    def __init__(self, observer: Observer) -> None:
        self._observer, self._known = observer, torch._C._nn.linear
        self._hook = Hook(observer, TORCH, Row("F.linear", "linear", "x w b"))
        self.watch()

    def watch(self) -> None:
        functional = torch.nn.functional
        if functional.linear not in (self._known, torch._C._nn.linear):
            self._observer.watch.patch(functional, "linear", self._watched)
            self._known = functional.linear

    def _watched(self, replacement: Function) -> Function:
        @wraps(replacement)
        def linear(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or kwargs or not self._is_plain(args):
                return replacement(*args, **kwargs)
            return self._hook.observe(replacement, args, {})

        return linear

    def _is_plain(self, args: Any) -> bool:
        """Autocast and dispatch modes come later, and change what the call should give."""
        changes = torch._C._is_any_autocast_enabled() or torch._C._len_torch_dispatch_stack()
        ordinary = all(each is None or type(each) in _ORDINARY for each in args)
        return ordinary and not (changes or self._observer.thread.inside or torch.jit.is_tracing())


def _watch_inductor(observer: Observer, module: Any) -> None:
    """Each compiled graph, cached or not, waits for its kernels, which are named for their ops."""

    def noting(wait: Function) -> Function:
        @wraps(wait)
        def note_and_wait(self: object, scope: dict[str, Any]) -> Any:
            for name in filter(_PRODUCT_KERNEL.match, list(scope)):
                observer.log.write(generated=f"{scope.get('__name__')}.{name}")
            return wait(self, scope)

        return note_and_wait

    observer.watch.patch(module.AsyncCompile, "wait", noting)


def _noting_replay(observer: Observer, replay: Function) -> Function:
    @wraps(replay)
    def note_and_replay(self: object) -> Any:
        observer.log.write(unseen="CUDA graphs")
        return replay(self)

    return note_and_replay
