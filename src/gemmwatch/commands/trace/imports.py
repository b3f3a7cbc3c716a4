"""Start tracing when the program imports torch, and cost nothing if it never does."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable  # noqa: UP035  (a program may start any Python 3)


def trace_torch() -> None:
    after_import("torch", _install)


def _install() -> None:
    from .log import note

    try:
        from .observer import install

        install()
    except Exception as error:  # the program must run, traced or not
        note(f"all calls of a process whose torch could not be traced: {error!r}")


def after_import(name: str, action: Callable[[], None]) -> None:
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Finder(name, action))


class _Finder:
    """It stays in place, since a search for a module need not lead to its import."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action, self._searching = name, action, False

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def execute_then_act(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == self._name:  # a loader may serve other modules too
                    self._name = ""
                    self._action()

            loader.exec_module = execute_then_act
        return spec
