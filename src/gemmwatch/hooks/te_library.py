"""How the hooks read a call of TransformerEngine's, and save it for a script to make again."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import torch

from .library import Tensor
from .torch_library import Torch

EXTENSIONS = "transformer_engine.pytorch.cpp_extensions"


class _Running(threading.local):
    """The call as the program made it. The hooks restate it as one product or as several."""

    name: str
    arguments: dict[str, Any]
    result: str
    """The source of the tensor that the product in question is written to."""
    copied = 0
    """The bytes of results that were copied before the call could add to them."""


class _Source:
    """The source code of values, with the tensors and the imports that it needs."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.imports: set[str] = set()

    def of(self, value: Any, name: str) -> str:
        if hasattr(value, "get_metadata"):
            stored = next(it for it in type(value).__mro__ if not issubclass(it, torch.Tensor))
            self.imports.add(f"from {stored.__module__} import {stored.__name__}")
            held = value.get_metadata() | {"quantizer": None}
            return f"{stored.__name__}({self.keywords(held, f'{name}.')})"
        if isinstance(value, torch.Tensor):
            self.tensors[name] = value
            return f"t[{name!r}]"
        if isinstance(value, (list, tuple)):
            return f"[{', '.join(self.of(it, f'{name}{at}') for at, it in enumerate(value))}]"
        if hasattr(type(value), "__members__"):  # one of the extension's enums
            self.imports.add(f"from transformer_engine_torch import {type(value).__name__}")
            return f"{type(value).__name__}.{value.name}"
        return f"torch.{value!r}" if isinstance(value, torch.device) else repr(value)

    def keywords(self, values: dict[str, Any], prefix: str = "") -> str:
        return ", ".join(f"{name}={self.of(it, prefix + name)}" for name, it in values.items())


class TransformerEngine(Torch):
    def __init__(self) -> None:
        self.running = _Running()

    def device(self, given: dict[str, Any]) -> str:
        return "te"

    def before_call(self, given: dict[str, Any]) -> dict[str, Any]:
        self.running.copied += given["b"].nbytes if given.get("in_place") else 0
        return super().before_call(given)

    def save(self, tensors: dict[str, Tensor], path: str) -> dict[str, str]:
        running, source, kept = self.running, _Source(), {"y": tensors["y"]}
        lines = [f"returned = {running.name}({source.keywords(running.arguments)})"]
        if running.arguments.get("accumulate"):
            kept["addend"] = tensors["b"]
            lines.insert(0, f"{running.result}.copy_(t['addend'])")
        saved = super().save({**source.tensors, **kept}, path)
        # In this order, the package is imported before its compiled extension, which needs that.
        imports = [
            "import torch",
            *sorted({*source.imports, f"from {EXTENSIONS} import {running.name}"}),
        ]
        return {"imports": "\n".join(imports), "load": "\n".join([saved["load"], *lines])}

    def spell(self, op: str, given: dict[str, str], names: Sequence[str]) -> str:
        return self.running.result
