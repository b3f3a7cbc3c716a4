"""Functions and arrays as source text that runs without gemmwatch."""

import ast
import base64
import inspect
import lzma
import sys
import textwrap
from types import ModuleType
from typing import Any

import numpy as np

from gemmwatch.oracle.formats import Array

_LONGEST_LITERAL = 1200  # characters; a dozen wrapped lines, past which no one reads the numbers


class Source:
    """The imports and the definitions that some lines of a script need."""

    def __init__(self) -> None:
        self.imports = {"import numpy as np"}
        self.definitions: dict[str, str] = {}

    def call(self, function: Any, *arguments: str, **named: str) -> str:
        """An expression that calls `function`, which is quoted with all that it uses."""
        keywords = (f"{name}={value}" for name, value in named.items())
        return f"{self.quote(function)}({', '.join([*arguments, *keywords])})"

    def quote(self, function: Any) -> str:
        if hasattr(function, "as_source"):  # a user's kernel, which is imported instead
            return str(function.as_source(self.call))
        name: str = function.__name__
        if name not in self.definitions:
            tree = _Untyped().visit(ast.parse(textwrap.dedent(inspect.getsource(function))))
            self.definitions[name] = ""
            names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
            local = {node.id for node in names if isinstance(node.ctx, ast.Store)}
            local |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
            known = vars(sys.modules[function.__module__])
            for used in sorted(({node.id for node in names} - local) & known.keys()):
                self._provide(used, known[used])
            lines = ast.unparse(ast.fix_missing_locations(tree)).splitlines()
            self.definitions[name] = "\n".join(filter(None, lines))
        return name

    def literal(self, value: Any) -> str:
        """An expression for a plain value or an array."""
        if isinstance(value, list) and len(repr(value)) > _LONGEST_LITERAL:
            return f"{self.literal(np.array(value))}.tolist()"
        if not isinstance(value, np.ndarray):
            return repr(value)
        dtype, flat = repr(value.dtype.name), value.ravel()
        if flat.size != 1 and flat.tobytes() == flat[:1].tobytes() * flat.size:
            return f"np.full({value.shape}, {_number(flat[0]) if flat.size else 0}, {dtype})"
        listed = ", ".join(map(_number, flat[:_LONGEST_LITERAL]))
        if len(listed) > _LONGEST_LITERAL:
            packed = base64.b64encode(lzma.compress(flat.tobytes(), preset=1)).decode()
            return self.call(unpacked, repr(packed), dtype, str(value.shape))
        return f"np.array([{listed}], {dtype})" + (
            "" if value.ndim == 1 else f".reshape({value.shape})"
        )

    def _provide(self, name: str, value: Any) -> None:
        if isinstance(value, ModuleType):
            alias = "" if name == value.__name__ else f" as {name}"
            self.imports.add(f"import {value.__name__}{alias}")
        elif value.__module__.startswith("gemmwatch."):
            self.quote(value)
        else:
            self.imports.add(f"from {value.__module__} import {name}")


class _Untyped(ast.NodeTransformer):
    """Annotations name our own types, which a script lacks."""

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.Assign([node.target], node.value) if node.value else ast.Pass()


def _number(value: Any) -> str:
    """The shortest text that gives the same bits."""
    return (
        str(value).removesuffix(".0").replace("nan", "np.nan").replace("inf", "np.inf")
        if value or not np.signbit(value)
        else "-0.0"
    )


def unpacked(text: str, dtype: str, shape: tuple[int, ...]) -> Array:
    return np.frombuffer(lzma.decompress(base64.b64decode(text)), dtype).reshape(shape).copy()


def repeated(values: Array, periods: list[tuple[int, int, int, int]]) -> Array:
    """Along `axis`, the `length` entries from `start` on come `times` more often."""
    for axis, start, length, times in periods:
        head, tail = np.split(values, [start], axis)
        values = np.concatenate([head, tail.take(np.tile(range(length), times), axis), tail], axis)
    return values


def spread(values: Array, size: int, strides: tuple[int, ...], offset: int) -> Array:
    """Into memory that is otherwise NaN."""
    memory = np.full(size * values.itemsize, 255, np.uint8).view(values.dtype)
    steps = [stride * values.itemsize for stride in strides]
    np.lib.stride_tricks.as_strided(memory[offset:], values.shape, steps)[...] = values
    return memory
