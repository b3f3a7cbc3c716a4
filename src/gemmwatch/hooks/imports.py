"""Set the hooks when the program imports a framework, and cost nothing if it never does."""

import importlib.util
import os
import sys
from contextlib import ExitStack
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable  # noqa: UP035  (a program may start any Python 3)

LOG_VARIABLE = "GEMMWATCH_LOG"
JUDGE_VARIABLE = "GEMMWATCH_JUDGE"  # the address of the audit; without it the program is traced

_HOOKS = {
    "torch": "torch_hooks",
    "mlx.core": "mlx_hooks",
    "transformer_engine.pytorch": "te_hooks",
}


class Watch:
    """The hooks of one trace or audit. Closing `undo` removes them."""

    def __init__(self, log: str, judge: str) -> None:
        self.log, self.judge, self.undo = log, judge, ExitStack()
        self.observer: Any = None

    def start(self) -> None:
        for framework, module in _HOOKS.items():
            self.after_import(framework, partial(self._install, module))

    def after_import(self, name: str, action: Callable[[Any], None]) -> None:
        """`action` gets the module, which is not yet an attribute of its package."""

        def act() -> None:
            try:
                action(sys.modules[name])
            except Exception as error:  # the program must run, watched or not
                from .log import Log

                Log(self.log).write(unseen=f"calls of {name}, whose hooks failed: {error!r}")

        if name in sys.modules:
            act()
        else:
            finder = _Finder(name, act)
            sys.meta_path.insert(0, finder)
            self.undo.callback(finder.cancel)

    def patch(self, owner: object, name: str, wrap: Callable[[Any], Any]) -> None:
        """Replace an attribute, if this version of the framework has it."""
        if hasattr(owner, name):
            original = getattr(owner, name)
            setattr(owner, name, wrap(original))
            self.undo.callback(setattr, owner, name, original)

    def _install(self, hooks: str, framework: ModuleType) -> None:
        from .observer import Observer

        self.observer = self.observer or Observer(self)
        importlib.import_module(f"{__package__}.{hooks}").install(self.observer)


watches: "list[Watch]" = []


def start_from_environment() -> None:
    watches.append(Watch(os.getenv(LOG_VARIABLE, os.devnull), os.getenv(JUDGE_VARIABLE, "")))
    watches[0].start()


class _Finder:
    """It stays in place, since a search for a module need not lead to its import."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action, self._searching = name, action, False

    def cancel(self) -> None:
        self._name = ""
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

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
