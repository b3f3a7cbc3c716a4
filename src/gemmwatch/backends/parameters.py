"""Match the parameters of a user's function with the arguments that a case can give it."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from gemmwatch.backends.device import Function
from gemmwatch.errors import CannotRun

_ALIASES = {"bias": "b", "offs": "ends", "offsets": "ends"}
_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Parameters:
    """Everything here goes by our names for the arguments, such as x, w and b."""

    positional: tuple[str, ...]
    keywords: Mapping[str, str]
    """The function's own name for each argument that is passed by keyword."""
    required: frozenset[str]

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.positional, *self.keywords)

    @property
    def signature(self) -> inspect.Signature:
        defaults = {name: Parameter.empty if name in self.required else None for name in self.names}
        return inspect.Signature(
            [Parameter(name, Parameter.KEYWORD_ONLY, default=v) for name, v in defaults.items()]
        )


def parameters_of(function: Function, leading: Sequence[str], known: Collection[str]) -> Parameters:
    """The first parameters get the `leading` arguments, unless they are named as in `known`."""
    try:
        listed = list(inspect.signature(function).parameters.values())
    except ValueError:  # a function of an extension module
        listed = [Parameter("arguments", Parameter.VAR_POSITIONAL)]
    positional: list[str] = []
    keywords: dict[str, str] = {}
    required: set[str] = set()
    for place, each in enumerate(listed):
        if each.kind is Parameter.VAR_POSITIONAL:
            rest = [name for name in leading[place:] if name not in positional]
            positional += rest if place == len(positional) else []
            required |= {*positional[place:]} - {"b"}
        if each.kind in _VARIADIC:
            continue
        name = _ALIASES.get(each.name, each.name)
        leads = each.kind in _BY_POSITION and place == len(positional) < len(leading)
        if leads and name not in known:
            name = leading[place]
        if name in (*positional, *keywords):
            raise CannotRun(f"two of its parameters stand for {name}; rename {each.name}")
        if leads or each.kind is Parameter.POSITIONAL_ONLY:
            positional.append(name)
        else:
            keywords[name] = each.name
        if each.default is Parameter.empty:
            required.add(name)
    return Parameters(tuple(positional), keywords, frozenset(required))


def by_name(function: Function, positional: Sequence[str], keywords: Mapping[str, str]) -> Function:
    """The function, with its arguments under gemmwatch's names."""

    def call(**given: Any) -> Any:
        leading = [given.pop(name) for name in positional if name in given]
        return function(*leading, **{keywords.get(name, name): v for name, v in given.items()})

    return call
