"""Tell which framework a user's function is written in."""

import functools
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, ModuleType

from gemmwatch.backends.device import Function
from gemmwatch.backends.names import BACKENDS

_FRAMEWORKS = tuple(dict.fromkeys(each.framework for each in BACKENDS.values() if each.automatic))


def framework_of(function: Function) -> str | None:
    """The one that its code uses, or else its module, or else this process."""
    inner = inspect.unwrap(function)
    beside = list(getattr(inner, "__globals__", {}).values())
    for packages in ({*_used(inner, set())}, {*map(_package, beside)}, sys.modules):
        if found := [framework for framework in _FRAMEWORKS if framework in packages]:
            return found[0]
    return None


def _used(value: object, seen: set[int]) -> Iterator[str]:
    """The package of a value and, if it is a user's function, those of all that it names."""
    yield (package := _package(value))
    if id(value) in seen or package in _FRAMEWORKS:
        return
    seen.add(id(value))
    further: list[object] = []
    if isinstance(value, functools.partial):
        further = [value.func, *value.args, *value.keywords.values()]
    elif inspect.isfunction(value):
        names = {*_names(value.__code__)}
        yield from (name.partition(".")[0] for name in names)  # its own imports are among them
        found = inspect.getclosurevars(value).nonlocals
        further = [*found.values(), *map(value.__globals__.get, names)]
    elif inspect.ismethod(value):
        further = [value.__func__, value.__self__]
    elif callable(value) and not inspect.isclass(value):
        yield from map(_package, type(value).__mro__)
        further = [type(value).__call__]
    for each in further:
        yield from _used(each, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner)


def _package(value: object) -> str:
    owner = value if inspect.isroutine(value) or inspect.isclass(value) else type(value)
    name = value.__name__ if isinstance(value, ModuleType) else getattr(owner, "__module__", "")
    return str(name).partition(".")[0]
