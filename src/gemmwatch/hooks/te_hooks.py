"""Wrap the functions through which TransformerEngine's layers reach their GEMM kernels."""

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

Function = Callable[..., Any]

_PACKAGE = "transformer_engine"
_FUSIONS = ("gelu", "ub", "quantization_params")  # with these the result is not the plain product
_HIDDEN = "TransformerEngine's quantised or fused products"


class _TransformerEngine(Torch):
    def device(self, given: dict[str, Any]) -> str:
        return "te"

    def save(self, tensors: dict[str, Tensor], path: str) -> dict[str, str]:
        entry = f"from {_PACKAGE}.pytorch.cpp_extensions import general_gemm"
        return {**super().save(tensors, path), "imports": f"import torch\n{entry}"}

    def spell(self, op: str, given: dict[str, str], names: Sequence[str]) -> str:
        of_a, of_b = given["layout"][1], given["layout"][2]  # it is in quotes
        a, b = "t['w']" if of_a == "T" else "t['w'].mT", "t['x'].mT" if of_b == "T" else "t['x']"
        options = [f"{name}={given[name]}" for name in ("layout", "alpha", "beta") if name in given]
        if "b" in given:
            options.append("out=t['b'], accumulate=True" if "in_place" in given else "bias=t['b']")
        return f"{op}({a}, {b}, out_dtype=t['y'].dtype, {', '.join(options)})[0]"


def install(observer: Observer) -> None:
    observer.log.write(library=_PACKAGE, version=sys.modules[_PACKAGE].__version__)
    source = import_module(f"{_PACKAGE}.pytorch.cpp_extensions")
    for name in filter(lambda name: name.startswith("general_"), dir(source)):
        original = getattr(source, name)
        watched = (_watched if name == "general_gemm" else _noted)(observer, original)
        # Each layer's module has imported it by name.
        for label, module in list(sys.modules.items()):
            if label.startswith(_PACKAGE) and getattr(module, "__dict__", {}).get(name) is original:
                observer.watch.patch(module, name, partial(lambda new, old: new, watched))


def _watched(observer: Observer, general_gemm: Function) -> Function:
    """Its matrices are column-major, so B is the left operand. Each call is stated as a linear."""
    library, row = _TransformerEngine(), Row("general_gemm", "linear", "x w b")
    plain, accumulating = Hook(observer, library, row), Hook(observer, library, row, in_place=True)
    signature = inspect.signature(general_gemm)

    def observe(run: Callable[..., Tensor], given: dict[str, Any]) -> None:
        a, b, layout = given["A"], given["B"], given.get("layout", "TN")
        bias = None if given.get("grad") else given.get("bias")  # in the backward pass it is db
        bias = bias if bias is not None and bias.numel() else None
        ordinary = all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in (a, b))
        adds_twice = bias is not None and given.get("accumulate")
        if adds_twice or not ordinary or any(given.get(name) for name in _FUSIONS):
            terms = math.prod(b.size()[:-1]) if layout[1] == "T" else b.size()[-1]
            y = run()  # which is None if another rank gets it
            flops = 0 if y is None else 2 * math.prod(y.size()) * terms
            observer.count(observer.kind(_HIDDEN, hidden=True), flops)
            return
        options = {name: given[name] for name in ("alpha", "beta") if given.get(name) is not None}
        if layout != "TN":
            a, b = (each.detach().flatten(end_dim=-2) for each in (a, b))
            a, b = a.mT, b.mT if layout[1] == "T" else b
        if given.get("accumulate"):
            accumulating.observe(run, (b, a, given["out"]), {**options, "layout": layout})
        else:
            plain.observe(run, (b, a, bias), {"alpha": options.get("alpha", 1), "layout": layout})

    @wraps(general_gemm)
    def watched(*args: Any, **kwargs: Any) -> Any:
        results = []

        def run(*_: Any, **__: Any) -> Tensor:
            results.append(general_gemm(*args, **kwargs))
            return results[0][0]

        observe(run, signature.bind(*args, **kwargs).arguments)
        return results[0]

    return watched


def _noted(observer: Observer, function: Function) -> Function:
    @wraps(function)
    def noted(*args: Any, **kwargs: Any) -> Any:
        observer.log.write(unseen="TransformerEngine's grouped products")
        return function(*args, **kwargs)

    return noted
