"""Apply a workaround by importing its file, as an application would, and see whether it runs."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType, ModuleType

_MODULE = "gemmwatch_workaround"  # its own stem might be that of a library


@dataclass
class Patch:
    file: str = ""
    idle: bool = False
    """Whether it has functions that importing it did not call, and no case has called any."""

    @contextmanager
    def watched(self) -> Iterator[None]:
        with _calls_into(self.file) if self.idle else nullcontext(set[CodeType]()) as called:
            yield
        self.idle &= not called


def apply_patch(path: Path) -> Patch:
    sys.dont_write_bytecode = True  # nothing is left in the user's folder
    sys.path.append(str(path.parent))  # it may import its neighbours
    code = compile(path.read_bytes(), path, "exec", dont_inherit=True)
    sys.modules[_MODULE] = module = ModuleType(_MODULE)
    module.__file__ = str(path)
    with _calls_into(str(path)) as called:
        exec(code, vars(module))
    return Patch(str(path), idle=not called.issuperset(_functions(code)))


@contextmanager
def _calls_into(file: str) -> Iterator[set[CodeType]]:
    called = set()

    def note(frame: FrameType, event: str, argument: object) -> None:
        if frame.f_code.co_filename == file:
            called.add(frame.f_code)

    sys.setprofile(note)
    try:
        yield called
    finally:
        sys.setprofile(None)


def _functions(code: CodeType) -> Iterator[CodeType]:
    for inner in filter(inspect.iscode, code.co_consts):
        yield inner
        yield from _functions(inner)
