"""Stand between torch's dispatcher and an op's kernels.

Replacing `F.linear` would miss callers in C++, and break tensor subclasses and TorchScript, which
know it by its identity. A torch function mode would slow every op and turn off fused attention.
The dispatcher has neither fault, and it comes after autocast.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache, partial, reduce
from operator import or_
from typing import Any

import torch
from torch._ops import resolve_key

Tensor = Any
Watcher = Callable[..., "Callable[[Tensor], None] | None"]
"""Takes an op's arguments before its kernel runs, and may return a function to take the result."""

_Key = torch._C.DispatchKey
_AUTOGRAD_KEYS = ("AutogradCPU", "AutogradCUDA", "AutogradMPS", "AutogradXPU", "AutogradOther")
_BACKENDS = torch._C._dispatch_keyset_full_after(_Key.BackendSelect)
_keys = torch._C._dispatch_keys
_backend_kernel = cache(resolve_key)
_library = torch.library.Library("aten", "IMPL")


class _Thread(threading.local):
    watching = False


_thread = _Thread()


def watch(op: Any, watcher: Watcher) -> None:
    """`linear` falls apart into other ops at autograd's key. Inference mode skips that key, and
    then the call passes BackendSelect, which otherwise only factory functions use."""
    for name in _AUTOGRAD_KEYS:
        kernel = resolve_key(op, torch._C._dispatch_key_parse(name))
        _library.impl(op, shielded(_through, op, watcher, kernel), name)
    watch_kernel(op, watcher)


def watch_kernel(op: Any, watcher: Watcher) -> None:
    """Below autograd, for an op that has a kernel of its own."""
    _library.impl(op, shielded(_through, op, watcher, None), "BackendSelect")


def _through(op: Any, watcher: Watcher, kernel: Any, *args: Any) -> Tensor:
    if kernel is None:
        keys = reduce(or_, (_keys(arg) for arg in args if isinstance(arg, torch.Tensor)))
        kernel = _backend_kernel(op, (keys & _BACKENDS).highestPriorityTypeId())
    outermost, _thread.watching = not _thread.watching, True
    try:
        # Whatever overrides torch's functions has had its turn at this call.
        with torch._C.DisableTorchFunction():
            finish = watcher(*args) if outermost else None
            result = op._op_dk(kernel, *args)
            if finish:
                finish(result)
        return result
    finally:
        _thread.watching = not outermost


def shielded(function: Callable[..., Any], *args: Any) -> Callable[..., Any]:
    """`partial`, which torch.compile leaves alone when torch calls it beneath a compiled frame."""
    return partial(_enter, function, *args)


def _enter(*args: Any) -> Any:
    return _call(*args)


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def hide_from_dynamo() -> None:
    """This runs only once the program has imported Dynamo, which takes seconds."""
    global _call
    torch._dynamo.eval_frame.skip_code(_enter.__code__)
    _call = torch._dynamo.disable(_call)
