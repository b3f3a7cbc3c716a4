"""A kernel: one function, the cases that it accepts, and its contract for each output."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from gemmwatch.backends.device import Function, Launch, Mode
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import Case
from gemmwatch.oracle.contract import Contract


@dataclass(frozen=True)
class Kernel:
    """Its functions are written as a user of the library would, since repro scripts quote them.

    They get what their parameters name: a tensor of `Probe.feed`, one of the kernel's
    `constants`, or the case's `dtype` (as "bfloat16"), `format` (as "nvfp4"), `parallel`, group
    `sizes` or the `shape` of its result. A product gives one tensor, which with several ranks is
    the whole result on each. A quantiser gives its scales and its codes.
    """

    function: Function
    accepts: Callable[[Case], bool]
    """Whether the case is of its kind. A backend takes the first kernel that says so."""
    require: Callable[[Case], None] = lambda case: None
    """Raises `Unsupported` if the build is known, before any call, to lack what the case needs."""
    refusals: Callable[[Case], dict[str, str]] = lambda case: {}
    """The errors with which it may decline the case, each with its meaning. Others are crashes."""
    declines: tuple[type[Exception], ...] = field(default=(), kw_only=True)
    """The types of error with which it may decline any case."""
    contract: Callable[[Case, str, Contract], Contract] = lambda case, output, usual: usual
    """Of one output, given the usual contract of the device's products."""
    constants: Callable[[Case], dict[str, Any]] = lambda case: {}
    """Further arguments. NumPy arrays among them are uploaded."""
    prepare: Function | None = None
    """Makes further arguments, outside the timed call, if the case has all that it needs."""
    mode: Callable[[Case], Mode | None] = lambda case: None
    is_portable: Callable[[Case], bool] = lambda case: True
    """Whether no right build may refuse the case for its alignment, whatever this one does."""
    workspaces: Callable[[Case, str], list[int]] = lambda case, output: []
    """The bytes of each block that it allocates to compute one output. They are poisoned too."""
    emulated: bool = False
    takes: tuple[str, ...] = ()
    """Those of `Case.rare_options` that it has. A case with any other is unsupported."""

    def prepares(self, available: Mapping[str, object]) -> bool:
        if self.prepare is None:
            return False
        return all(name in available for name, needed in _parameters(self.prepare) if needed)


def wanted_by(function: Function, available: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `available` that the function has a parameter for."""
    return {name: available[name] for name, _ in _parameters(function) if name in available}


def bound(function: Function, arguments: Mapping[str, Any]) -> Launch:
    """By position where it can be, since keywords would add 3% to a call of 5 µs."""
    call = _signature(function).bind(**arguments)
    return partial(function, *call.args, **call.kwargs)


def need(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


_signature = lru_cache(maxsize=64)(inspect.signature)  # a mode makes a new function each time


def _parameters(function: Function) -> list[tuple[str, bool]]:
    listed = _signature(function).parameters.values()
    return [(each.name, each.default is each.empty) for each in listed]
