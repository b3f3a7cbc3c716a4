"""Wrap MLX's products, which Python reaches only through these names and `@`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import mlx.core as mx

from .library import Row, Tensor, attention, dense, unseen
from .mlx_library import COMPILED, MLX, remember_transpose, thread
from .observer import Hook, Observer

_FORMAT = "transpose group_size bits mode"
_INDICES = "lhs_indices rhs_indices"


def _segmented(given: dict[str, Any], y: Tensor) -> int:
    return int(2 * math.prod(given["x"].shape) * given["w"].shape[-1])


def _of_gradient(given: dict[str, Any], y: Tensor) -> int:
    return dense(given, given["dy"])


_MATMUL = Row("matmul", "matmul", "x w")
_ROWS = [
    _MATMUL,
    Row("addmm", "matmul", "b x w alpha beta"),
    Row("gather_mm", "gather_mm", f"x w {_INDICES}"),
    Row("segmented_mm", "segmented_mm", "x w segments", _segmented),
    Row("quantized_matmul", "quantized_matmul", f"x w scales biases {_FORMAT}"),
    Row("gather_qmm", "quantized_matmul", f"x w scales biases {_INDICES} {_FORMAT} global_scale"),
    Row("qqmm", "qqmm", "x w scales group_size bits mode global_scale_x global_scale_w"),
    *unseen("gather_qqmm", "gather_qqmm", "x", dense),
    *unseen("block_masked_mm", "block_masked_mm", "x", dense),
    *unseen("einsum and tensordot", "einsum tensordot inner"),
    *unseen("convolutions", "conv1d conv2d conv3d conv_general"),
]
_ATTENTION = unseen("attention", "scaled_dot_product_attention", "q k v", attention)[0]

Function = Callable[..., Any]


def install(observer: Observer) -> None:
    patch = observer.watch.patch
    observer.log.write(library="mlx", version=mx.__version__)
    for row in _ROWS:
        patch(mx, row.op, partial(_watched, observer, row))
    patch(mx.fast, _ATTENTION.op, partial(_watched, observer, _ATTENTION))
    patch(mx.array, "__matmul__", partial(_operator, observer))
    patch(mx.array, "__imatmul__", _in_place)
    patch(mx.array, "T", lambda old: property(_transposing(old.fget), doc=old.__doc__))
    patch(mx.array, "swapaxes", _transposing)
    for name in ("compile", "vmap"):
        patch(mx, name, partial(_transforming, partial(_traced, observer)))
    for name in ("grad", "value_and_grad"):
        patch(mx, name, partial(_transforming, _differentiating))
    patch(mx, "vjp", _differentiating)
    patch(mx, "__class__", partial(_watching_replacements, observer))


def _watching_replacements(observer: Observer, module_type: type) -> type:
    """A kernel of one's own joins MLX by taking an op's name, so whatever does is watched too."""
    rows = {row.op: row for row in _ROWS}

    def set_watched(module: object, name: str, value: Any) -> None:
        watched = _watched(observer, rows[name], value) if name in rows else value
        module_type.__setattr__(module, name, watched)  # type: ignore[call-arg, arg-type]

    return type(module_type.__name__, (module_type,), {"__setattr__": set_watched})


def _watched(observer: Observer, row: Row, function: Function) -> Function:
    hook = Hook(observer, MLX, row)
    of_gradient = row._replace(flops=_of_gradient)
    gradients = {name: Hook(observer, MLX, of_gradient, output=f"d{name}") for name in "xw"}

    @wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if observer.thread.inside:
            return function(*args, **kwargs)
        if thread.differentiating and not thread.tracing:
            return _with_taps(hook, gradients, function, args, kwargs)
        return hook.observe(function, args, kwargs)

    return watched


def _with_taps(
    hook: Hook, gradients: dict[str, Hook], function: Function, args: Any, kwargs: Any
) -> Tensor:
    """Gradients are built in C++. An identity on each side of the product sees them pass."""
    # In a gradient of a gradient, what passes a tap is a sum of several products.
    if thread.differentiating > 1 or not _has_plain_gradients(hook.row, hook.given(args, kwargs)):
        hook.observer.log.write(unseen=hook.row.hidden or f"some gradients of {hook.row.op}")
        return hook.observe(function, args, kwargs)
    held: dict[str, Tensor] = {}
    transposed = thread.transposed

    def see(name: str, gradient: Tensor) -> None:
        thread.transposed = transposed
        gradients[name].observe(lambda *_, **__: gradient, args, {**kwargs, **held})

    tapped = list(args)
    for name in "x" if "quantized" in hook.row.family else "xw":
        at = hook.names.index(name)
        tapped[at] = _tap(args[at], partial(see, name))
    y = hook.observe(lambda *_, **__: function(*tapped, **kwargs), args, kwargs)
    return _tap(y, lambda dy: held.update(dy=dy))


def _has_plain_gradients(row: Row, given: dict[str, Any]) -> bool:
    """Whether each is one product, with no sum over a broadcast axis and no cast after it."""
    if row.op not in ("matmul", "addmm", "quantized_matmul") or given.get("alpha", 1) != 1:
        return False
    x, w = given.get("x"), given.get("w")
    if not (isinstance(x, mx.array) and isinstance(w, mx.array) and min(x.ndim, w.ndim) > 1):
        return False
    others = (given.get(name) for name in ("w", "b", "scales"))
    floats = [it for it in others if it is not None and mx.issubdtype(it.dtype, mx.floating)]
    same = all(it.dtype == x.dtype for it in floats)
    return same and (w.ndim == 2 or w.shape[:-2] == x.shape[:-2])


def _tap(array: Tensor, see: Callable[[Tensor], None]) -> Tensor:
    identity = mx.custom_function(lambda value: value)

    @identity.vjp  # type: ignore[untyped-decorator]
    def pass_back(primal: Tensor, cotangent: Tensor, output: Tensor) -> Tensor:
        see(cotangent)
        return cotangent

    return identity(array)


def _operator(observer: Observer, original: Function) -> Function:
    watched = _watched(observer, _MATMUL, original)
    return lambda a, b: (watched if isinstance(b, mx.array) else original)(a, b)


def _in_place(original: Function) -> Function:
    def multiply(a: Tensor, b: Tensor) -> Tensor:
        if isinstance(b, mx.array):
            a @ b  # this twin is watched, since `a` itself is about to be replaced
        return original(a, b)

    return multiply


def _transposing(original: Function) -> Function:
    def transpose(array: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return remember_transpose(original(array, *args, **kwargs), array)

    return transpose


def _transforming(wrap: Callable[[Function], Function], transform: Function) -> Function:
    @wraps(transform)
    def transformed(*args: Any, **kwargs: Any) -> Function:
        return wrap(transform(*args, **kwargs))

    return transformed


def _traced(observer: Observer, function: Function) -> Function:
    """A compiled function runs its Python once, so later calls are taken to do the same work."""
    kind, flops = observer.kind(COMPILED, hidden=True), 0

    @wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        nonlocal flops
        before = kind.flops
        thread.tracing += 1
        try:
            return function(*args, **kwargs)
        finally:
            thread.tracing -= 1
            flops = kind.flops - before or flops
            kind.flops = before + flops

    return traced


def _differentiating(function: Function) -> Function:
    @wraps(function)
    def differentiating(*args: Any, **kwargs: Any) -> Any:
        thread.differentiating += 1
        try:
            return function(*args, **kwargs)
        finally:
            thread.differentiating -= 1

    return differentiating
