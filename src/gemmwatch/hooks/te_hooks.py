"""Wrap the two functions through which TransformerEngine's layers reach their GEMM kernels."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from typing import Any

import torch

from .library import Row, Tensor
from .observer import Hook, Observer
from .torch_library import Torch

_PACKAGE = "transformer_engine"
_FUSIONS = ("gelu", "ub", "quantization_params")  # with these the result is not the plain product


class _TransformerEngine(Torch):
    def device(self, given: dict[str, Any]) -> str:
        return "te"

    def facts(self, given: dict[str, Any]) -> dict[str, Any]:
        return {**super().facts(given), "settings": {}}

    def save(self, tensors: dict[str, Tensor], path: str) -> dict[str, str]:
        entry = f"from {_PACKAGE}.pytorch.cpp_extensions import general_gemm"
        return {**super().save(tensors, path), "imports": f"import torch\n{entry}"}

    def spell(self, op: str, given: dict[str, str], names: Sequence[str]) -> str:
        layout = given["layout"]
        is_matmul = "alpha" in given or "in_place" in given
        a = "t['w'].mT" if is_matmul and layout[1] == "T" else "t['w']"
        b = "t['x'].mT" if layout[2] == "T" else "t['x']"
        options = [f"{name}={given[name]}" for name in ("layout", "alpha", "beta") if name in given]
        if "b" in given:
            options.append("out=t['b'], accumulate=True" if "in_place" in given else "bias=t['b']")
        return f"{op}({a}, {b}, out_dtype=t['y'].dtype, {', '.join(options)})[0]"


def _of_shapes(given: dict[str, Any], y: Tensor) -> int:
    return int(2 * math.prod(y.shape) * given["k"])


def install(observer: Observer) -> None:
    observer.log.write(library=_PACKAGE, version=sys.modules[_PACKAGE].__version__)
    source = import_module(f"{_PACKAGE}.pytorch.cpp_extensions")
    wrappers = {"general_gemm": _watched_gemm, "general_grouped_gemm": _watched_groups}
    for name, wrap in wrappers.items():
        original = getattr(source, name, None)
        watched = original and wrap(observer, original)
        # Each layer's module has imported it by name.
        for label, module in list(sys.modules.items()):
            if watched and label.startswith(_PACKAGE) and vars(module).get(name) is original:
                observer.watch.patch(module, name, partial(lambda new, old: new, watched))


class _Products:
    """TransformerEngine's A and B are column-major, so its product is B times A."""

    def __init__(self, observer: Observer) -> None:
        library = _TransformerEngine()
        self._linear = Hook(observer, library, Row("general_gemm", "linear", "x w b"))
        self._matmul = Hook(observer, library, Row("general_gemm", "matmul", "x w b"))
        self._accumulating = Hook(observer, library, self._matmul.row, in_place=True)
        hidden = Row(
            "general_gemm", "", "k", _of_shapes, "TransformerEngine's quantised or fused products"
        )
        self._hidden = Hook(observer, library, hidden)

    def observe(self, run: Callable[..., Tensor], given: dict[str, Any]) -> None:
        a, b, layout = given["A"], given["B"], given["layout"]
        plain = all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in (a, b))
        bias = given.get("bias")
        bias = bias if bias is not None and bias.numel() and not given.get("grad") else None
        if (
            not plain
            or any(given.get(name) for name in _FUSIONS)
            or (bias is not None and given.get("accumulate"))
        ):
            size = b.size()
            self._hidden.observe(run, [math.prod(size[:-1]) if layout[1] == "T" else size[-1]], {})
            return
        scales = {name: given[name] for name in ("alpha", "beta") if given.get(name) is not None}
        if layout == "TN" and not given.get("accumulate") and scales.get("alpha", 1) == 1:
            self._linear.observe(run, (b, a, bias), {"layout": layout})
            return
        a, b = (each.detach().flatten(end_dim=-2) for each in (a, b))
        x, w = b.mT if layout[1] == "T" else b, a.mT if layout[0] == "T" else a
        if given.get("accumulate"):
            self._accumulating.observe(
                run, (x, w, given["out"].view(len(x), -1)), {**scales, "layout": layout}
            )
        else:
            self._matmul.observe(
                run, (x, w, bias), {"alpha": scales.get("alpha", 1), "layout": layout}
            )


def _watched_gemm(observer: Observer, function: Callable[..., Any]) -> Callable[..., Any]:
    products, signature = _Products(observer), inspect.signature(function)

    @wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        results = []

        def run(*_: Any, **__: Any) -> Tensor:
            results.append(function(*args, **kwargs))
            return results[0][0]

        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        products.observe(run, dict(given.arguments))
        return results[0]

    return watched


def _watched_groups(observer: Observer, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        observer.log.write(unseen="TransformerEngine's grouped products")
        return function(*args, **kwargs)

    return watched
