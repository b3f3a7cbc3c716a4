"""What a report for a library's maintainers needs from the worker, in their own terms."""

import builtins
import re
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from gemmwatch.checks.caller import Caller
from gemmwatch.checks.checking import check_of
from gemmwatch.checks.transcript import Wanted, transcribe
from gemmwatch.ops.cases import Case
from gemmwatch.ops.ones_probe import ones_like

_PRODUCT = re.compile(r"mm(_|$)|matmul|linear|mv$|dot$", re.IGNORECASE)
_QUANTIZER = re.compile(r"quantize(_|$)|^to_mx$")


class _Reached(BaseException):
    """Carries the name of the function that was about to be called."""


class _Watched:
    """A module whose entry points say their name in place of running."""

    def __init__(self, module: ModuleType, name: str, entries: re.Pattern[str]) -> None:
        self._watched = module, name, entries

    def __getattr__(self, attribute: str) -> Any:
        module, name, entries = self._watched
        return _watched(getattr(module, attribute), f"{name}.{attribute}", entries)


def _watched(value: Any, name: str, entries: re.Pattern[str]) -> Any:
    def stop(*arguments: object, **options: object) -> NoReturn:
        raise _Reached(name)

    if isinstance(value, ModuleType):
        return _Watched(value, name, entries)
    return stop if callable(value) and entries.search(name.rpartition(".")[2]) else value


def entry_point(caller: Caller, case: Case, wanted: Wanted) -> str:
    """The library's function for an eager case, as its script names it; empty if none is met.

    A kernel chooses among functions by its arguments and by the version, so the script is run up to
    that call. The call is not made, since it may be the one that crashes.
    """
    script, imported = transcribe(caller, case, wanted), dict[str, Any]()
    exec("\n".join(script.imports), {}, imported)
    entries = _QUANTIZER if case.quantizes else _PRODUCT
    scope = {name: _watched(value, name, entries) for name, value in imported.items()}

    def import_inside(name: str, *arguments: Any) -> Any:
        return _watched(__import__(name, *arguments), name, entries)

    scope["__builtins__"] = vars(builtins) | {"__import__": import_inside}
    try:
        exec("\n".join([*script.definitions.values(), *script.upload, *script.call]), scope)
    except _Reached as reached:
        return str(reached)
    return ""


def sum_of_ones(caller: Caller, case: Case, wanted: Wanted) -> tuple[float, float] | None:
    """On operands of ones, the worst element of the output and its right value, if it is wrong."""
    check = check_of(caller, case)
    probe = ones_like(check.exact_probe())
    got = caller.call(caller.load(probe), strict=wanted.strict).arrays.get(wanted.output)
    expected = check.expected(probe, wanted.output, wanted.strict)
    if got is None or got.shape != expected.wanted.shape:
        return None
    excess = np.abs(got.astype(np.float64) - expected.wanted) - expected.allowed
    worst = np.nan_to_num(excess, nan=0, posinf=0).argmax()
    if not 0 < excess.flat[worst] < np.inf:
        return None
    return float(got.flat[worst]), float(expected.wanted.flat[worst])
