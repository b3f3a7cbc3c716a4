"""Tell which framework a user's function is written in."""

import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from types import CodeType, ModuleType

from gemmwatch.backends.device import Function
from gemmwatch.backends.names import BACKENDS

_STEPS = 5  # through a decorator or two and a helper; further on lie other people's libraries
_FRAMEWORKS = tuple(dict.fromkeys(each.framework for each in BACKENDS.values() if each.automatic))


def framework_of(function: Function) -> str | None:
    """The one nearest to its code, or else one that its module or this process has imported."""
    inner = inspect.unwrap(function)
    beside = {*map(_package, getattr(inner, "__globals__", {}).values())}
    for packages in chain(_reached(inner), [beside, sys.modules]):
        if found := [framework for framework in _FRAMEWORKS if framework in packages]:
            return found[0]
    return None


def _reached(function: Function) -> Iterator[set[str]]:
    """The packages that are one step from the function, then two, and so on."""
    values: list[object] = [function]
    for _ in range(_STEPS):
        yield {*map(_package, values)}
        codes = (each.__code__ for each in filter(inspect.isfunction, values))
        yield {name.partition(".")[0] for code in codes for name in _names(code)}  # with imports
        values = list({id(new): new for value in values for new in _named_by(value)}.values())


def _named_by(value: object) -> Iterator[object]:
    if isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif inspect.isfunction(value):
        yield from map(value.__globals__.get, _names(value.__code__))
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # its variable has not been assigned yet
                yield cell.cell_contents
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif callable(value) and not inspect.isclass(value):
        yield from (*type(value).__mro__, type(value).__call__)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner)


def _package(value: object) -> str:
    owner = value if inspect.isroutine(value) or inspect.isclass(value) else type(value)
    name = value.__name__ if isinstance(value, ModuleType) else getattr(owner, "__module__", "")
    return str(name).partition(".")[0]
