"""Wrap the functions through which TransformerEngine's layers reach their GEMM kernels."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, wraps
from importlib import import_module
from typing import Any, NamedTuple

import torch

from .library import Opaque, Row, Tensor
from .observer import Finish, Hook, Observer
from .te_library import EXTENSIONS, TransformerEngine
from .te_operands import HIDDEN, operand_of
from .torch_rows import scaled

Function = Callable[..., Any]

_PACKAGE = "transformer_engine"
_FUSIONS = ("gelu", "ub", "quantization_params")  # with these the result is not the plain product
# A grouped dw may add to the gradients of all experts at once, and a judged one needs a copy.
_MOST_COPIED = 1 << 28  # bytes; the further groups of that call are only counted
_ORDINARY = (torch.Tensor, torch.nn.Parameter)


class _Product(NamedTuple):
    given: dict[str, Any]
    """The arguments that `general_gemm` would take to make it alone."""
    result: str
    """The source of its result, in the script that `te_library` writes."""


def install(observer: Observer) -> None:
    observer.log.write(library=_PACKAGE, version=sys.modules[_PACKAGE].__version__)
    # ROCm's fork has a further grouped product, which only the layer's module imports.
    sources = import_module(f"{_PACKAGE}.pytorch.module.grouped_linear"), import_module(EXTENSIONS)
    named = {name: it for source in sources for name, it in vars(source).items()}
    for name, original in named.items():
        if not name.startswith(("general_", "strided_")):
            continue
        wrap = _watched if name in _PRODUCTS else _noted
        watched = torch.compiler.disable(wrap(observer, name, original))
        # Each layer's module has imported it by name.
        for label, module in list(sys.modules.items()):
            if label.startswith(_PACKAGE) and getattr(module, "__dict__", {}).get(name) is original:
                observer.watch.patch(module, name, partial(lambda new, old: new, watched))


def _single(given: dict[str, Any]) -> Iterator[_Product]:
    yield _Product(given, "returned[0]" if given.get("out") is None else "t['out']")


def _grouped(given: dict[str, Any]) -> Iterator[_Product]:
    """Each group is watched as a product of its own."""
    start, quantizers = 0, given.get("quantization_params")
    for group, (a, b) in enumerate(zip(given["A"], given["B"])):  # noqa: B905
        if given.get("single_output"):
            end = start + given["m_splits"][group]
            out, result = given["out"][0][start:end], f"t['out0'][{start}:{end}]"
            start = end
        else:
            out, result = given["out"][group], f"t['out{group}']"
        own = {"A": a, "B": b, "out": out, "out_dtype": out.dtype}
        own["bias"] = given["bias"][group] if given.get("use_bias") else None
        own["quantization_params"] = quantizers and quantizers[group]
        if (sizes := given.get("m_splits")) and not sizes[group] and out.numel():
            # An empty group has no scales to read, but its dw must still be zero.
            own["A"], own["B"] = (out.new_empty(0, size) for size in reversed(out.shape))
        if out.numel():
            yield _Product(given | own, result)


_PRODUCTS = {"general_gemm": _single, "general_grouped_gemm": _grouped}


def _watched(observer: Observer, name: str, function: Function) -> Function:
    library, signature, thread = TransformerEngine(), inspect.signature(function), observer.thread
    plain = Hook(observer, library, Row(name, "linear", "x w b"))
    quantized = Hook(observer, library, Row(name, "scaled_mm", "x w b x_scales w_scales", scaled))

    def begin(given: dict[str, Any]) -> Finish | None:
        only_count = library.running.copied >= _MOST_COPIED
        try:
            addend, options = _epilogue(given)
            options["layout"] = given.get("layout", "TN")
            if all(type(given[operand]) in _ORDINARY for operand in "AB"):
                return plain.begin((*_plain(given), addend), options, only_count=only_count)
            x, w, scaling = _quantized(given)
            if not (x.numel() and w.numel()):
                return None
            return quantized.begin((x, w, addend), options | scaling, only_count=only_count)
        except Opaque:
            return partial(_count_hidden, observer, given)

    @wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if thread.inside:
            return function(*args, **kwargs)
        try:
            arguments = signature.bind(*args, **kwargs).arguments
            begun = [(each, begin(each.given)) for each in _PRODUCTS[name](arguments)]
        except Exception as error:
            observer.excuse(error)
            return function(*args, **kwargs)
        try:
            thread.inside = True
            returned, running = function(*args, **kwargs), library.running
            for (given, result), finish in begun:
                running.name, running.arguments, running.result = name, arguments, result
                if finish:
                    finish(returned[0] if given.get("out") is None else given["out"])
        finally:
            thread.inside = False
            vars(library.running).clear()  # the layer frees its operands as early as it can
        return returned

    return watched


def _epilogue(given: dict[str, Any]) -> tuple[Tensor | None, dict[str, Any]]:
    """What is added to the product, and the options that scale either."""
    bias = None if given.get("grad") else given.get("bias")  # in the backward pass it is db
    bias = bias if bias is not None and bias.numel() else None
    accumulates = given.get("accumulate")
    if (accumulates and bias is not None) or any(given.get(name) for name in _FUSIONS):
        raise Opaque(HIDDEN)
    if given.get("D_dtype") is not None or type(given.get("out")) not in (*_ORDINARY, type(None)):
        raise Opaque(HIDDEN)
    if accumulates:
        return given["out"], {"in_place": True, **{it: given.get(it) for it in ("alpha", "beta")}}
    return bias, {"alpha": given.get("alpha")}


def _plain(given: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """Its matrices are column-major, so B is the left operand. They become those of a linear."""
    w, x, layout = given["A"], given["B"], given.get("layout", "TN")
    if layout == "TN":
        return x, w
    w, x = (each.detach().flatten(end_dim=-2) for each in (w, x))
    return x.mT if layout[1] == "T" else x, w.mT


def _quantized(given: dict[str, Any]) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """The codes of x and w, and the other arguments of torch's `scaled_mm`."""
    layout = given.get("layout", "TN")
    x = operand_of(given["B"], "columnwise" if layout[1] == "T" else "rowwise")
    w = operand_of(given["A"], "rowwise" if layout[0] == "T" else "columnwise")
    is_fp8 = w.scales[0].dtype is torch.float32
    by_block = is_fp8 and w.scales[0].dim() == 2  # which turns fast accumulation off
    result = given.get("out_dtype") or given["out"].dtype
    options = {
        "dtype": getattr(given["B"], "_dtype", result),  # the layer's; dw may be wider
        "x_scales": x.scales,
        "w_scales": [w.scales[0].mT] if by_block else w.scales,
        "out_dtype": result,
        "use_fast_accum": not (by_block or given.get("use_split_accumulator")),
    }
    for name, operand in (("x", x), ("w", w)):
        options |= {f"{name}_swizzle": [int(operand.swizzled)], f"{name}_divisor": operand.divisor}
    return x.codes, w.codes.mT, options


def _count_hidden(observer: Observer, given: dict[str, Any], y: Tensor) -> None:
    """`y` is None if another rank gets it, and then nothing is counted."""
    flops, layout = 0, given.get("layout", "TN")
    with suppress(Exception):  # that, or an operand of the program's own class
        of_b = given["B"].size()
        flops = 2 * math.prod(y.size()) * (math.prod(of_b[:-1]) if layout[1] == "T" else of_b[-1])
    observer.count(observer.kind(HIDDEN, hidden=True), flops)


def _noted(observer: Observer, name: str, function: Function) -> Function:
    @wraps(function)
    def noted(*args: Any, **kwargs: Any) -> Any:
        observer.log.write(unseen=f"TransformerEngine's {name}")
        return function(*args, **kwargs)

    return noted
