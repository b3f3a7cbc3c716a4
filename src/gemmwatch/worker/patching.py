"""Apply a workaround by importing its file, as an application would, and see whether it acts."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from gemmwatch.backends.names import BACKENDS

_MODULE = "gemmwatch_workaround"  # its own stem might be that of a library


@dataclass
class Patch:
    files: frozenset[str] = frozenset()
    """Its own file, and those of the packages that it brought in."""
    idle: bool = False
    """Whether it has had no effect on any case so far."""
    path: Path | None = None

    @contextmanager
    def watched(self) -> Iterator[None]:
        """The patch is idle no longer once any of its code is called in this block."""

        def note(frame: FrameType, event: str, argument: object) -> None:
            if frame.f_code.co_filename in self.files:
                self.idle = False
                sys.setprofile(None)

        sys.setprofile(note if self.idle else None)
        try:
            yield
        finally:
            sys.setprofile(None)


def apply_patch(path: Path, settings: Callable[[], object] = tuple) -> Patch:
    """Import the file. `settings` reads the library's switches, which a patch may turn.

    A patch takes effect either through functions that cases then call, or at once, by changing a
    setting. Not every setting can be read, so a patch that leaves no function to be called is
    believed if importing it did anything to a library.
    """
    sys.dont_write_bytecode = True  # nothing is left in the user's folder
    sys.path.append(str(path.parent))  # it may import its neighbours
    before = settings()
    foreign = {*sys.modules, *sys.stdlib_module_names, *(a.framework for a in BACKENDS.values())}
    sys.modules[_MODULE] = module = ModuleType(_MODULE)
    module.__file__ = str(path)
    with _traced(path.parent) as ran:
        exec(_compiled(path), vars(module))
    brought = {
        Path(file): name.partition(".")[0]
        for name, each in list(sys.modules.items())
        if name.partition(".")[0] not in foreign and (file := getattr(each, "__file__", None))
    }
    own = [path] + [
        file
        for file, package in brought.items()
        if file.suffix == ".py"
        and (file == path.parent / f"{package}.py" or file.is_relative_to(path.parent / package))
    ]
    waits = any(code not in ran for file in own for code in _functions(_compiled(file)))
    acted = settings() != before or (not waits and any(_acted(file, ran) for file in own))
    return Patch(frozenset(map(str, brought)), idle=not acted, path=path)


def _compiled(path: Path) -> CodeType:
    return compile(path.read_bytes(), path, "exec", dont_inherit=True)


@contextmanager
def _traced(folder: Path) -> Iterator[dict[CodeType, set[int]]]:
    """The lines that run in each piece of code under `folder`."""
    ran: dict[CodeType, set[int]] = {}

    def note(frame: FrameType, event: str, argument: object) -> Any:
        if not frame.f_code.co_filename.startswith(str(folder)):
            return None
        lines = ran.setdefault(frame.f_code, set())
        if event == "line":
            lines.add(frame.f_lineno)
        return note

    sys.settrace(note)
    try:
        yield ran
    finally:
        sys.settrace(None)


def _functions(code: CodeType) -> Iterator[CodeType]:
    for inner in filter(inspect.iscode, code.co_consts):
        yield inner
        yield from _functions(inner)


def _acted(path: Path, ran: dict[CodeType, set[int]]) -> bool:
    """Whether the file made a call other than `print`, or set an attribute."""
    lines = {line for code, each in ran.items() if code.co_filename == str(path) for line in each}
    for node in ast.walk(ast.parse(path.read_bytes())):
        calls = isinstance(node, ast.Call) and ast.unparse(node.func) != "print"
        sets = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if (calls or sets) and getattr(node, "lineno", 0) in lines:
            return True
    return False
