"""A script in the making, which quotes the adapters' own calls so that the two cannot drift."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_ADAPTERS = Path(__file__).parent.parent
_INDENT = "    "
_STANDARD = ("contextlib", "ctypes", "faulthandler", "subprocess", "sys")


class Code:
    def __init__(self) -> None:
        self._imports: set[str] = set()
        self._definitions: dict[str, None] = {}
        self._lines: list[str] = []
        self._depth = 0

    def use(self, *imports: str) -> None:
        self._imports.update(imports)

    def define(self, *lines: str) -> None:
        """At the top of the script, once however often it is asked for."""
        self._definitions["\n".join(lines)] = None

    def add(self, *lines: str) -> None:
        self._lines += [_INDENT * self._depth + line for line in lines]

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.add(opening)
        self._depth += 1
        yield
        self._depth -= 1

    def quote(
        self, module: str, name: str, *given: str, named: dict[str, str] | None = None
    ) -> str:
        """Add the body of an adapter's function, for these arguments, and return its result.

        `named` takes the place of its ** parameter, which otherwise stays a variable.
        One that returns from several places is defined and called instead.
        """
        tree = ast.parse((_ADAPTERS / f"{module}.py").read_text(encoding="utf-8"))
        function = _function(tree, name)
        assert function
        body = function.body[bool(ast.get_docstring(function)) :]
        if sum(isinstance(node, ast.Return) for node in ast.walk(function)) > 1:
            parameters = ", ".join(parameter.arg for parameter in function.args.args)
            lines = ast.unparse(ast.Module(body, [])).splitlines()
            self.define(f"def {name}({parameters}):", *(_INDENT + line for line in lines))
            return f"{name}({', '.join(given)})"
        *statements, result = (
            _Binding(tree, function, given, named).visit(ast.Module(body, [])).body
        )
        for statement in statements:
            text = ast.unparse(statement)
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self.use(text)
            else:
                self.add(*text.splitlines())
        return ast.unparse(result.value)

    def text(self) -> str:
        def order(line: str) -> tuple[bool, bool, str]:
            return line.split()[1] not in _STANDARD, line.startswith("from"), line

        parts = [sorted(self._imports, key=order), list(self._definitions), self._lines]
        return "\n\n".join("\n".join(part) for part in parts if part) + "\n"


def _function(tree: ast.Module, name: str) -> ast.FunctionDef | None:
    functions = (node for node in tree.body if isinstance(node, ast.FunctionDef))
    return next((function for function in functions if function.name == name), None)


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class _Binding(ast.NodeTransformer):
    """Puts arguments and constants in their places, and drops the branches that they rule out."""

    def __init__(
        self,
        tree: ast.Module,
        function: ast.FunctionDef,
        given: tuple[str, ...],
        named: dict[str, str] | None,
    ) -> None:
        self._tree, self._named = tree, named
        parameters = [parameter.arg for parameter in function.args.args]
        self._values = dict(zip(parameters, map(_expression, given), strict=True))
        for node in tree.body:
            if isinstance(node, ast.Assign):
                target, value = node.targets[0], node.value
                if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                    self._values |= zip(map(ast.unparse, target.elts), value.elts, strict=True)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._values.get(node.id, node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        assert node.value
        return ast.Assign([node.target], self.visit(node.value), lineno=node.lineno)

    def visit_Call(self, node: ast.Call) -> Any:
        if (own := _function(self._tree, ast.unparse(node.func))) and not node.args:
            last = own.body[-1]
            assert isinstance(last, ast.Return)
            return last.value
        if self._named is not None and any(keyword.arg is None for keyword in node.keywords):
            node.keywords = [keyword for keyword in node.keywords if keyword.arg]
            node.keywords += [ast.keyword(k, _expression(v)) for k, v in self._named.items()]
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        left, (operator, *_) = ast.unparse(node.left), node.ops
        if left in self._values and isinstance(operator, ast.Is | ast.IsNot):
            absent = ast.unparse(self._values[left]) == "None"
            return ast.Constant(absent == isinstance(operator, ast.Is))
        return self.generic_visit(node)

    def visit_If(self, node: ast.If | ast.IfExp) -> Any:
        self.generic_visit(node)
        if isinstance(node.test, ast.Constant):
            return node.body if node.test.value else node.orelse
        return node

    visit_IfExp = visit_If
