"""The ways in which something cannot be measured."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")


class CannotRun(Exception):
    """Bad input or a missing prerequisite: exit 2, with this one sentence."""


class PatchFailed(CannotRun):
    """A workaround's file raised, or killed the worker, while it was being imported."""


class Unsupported(Exception):
    """This build or device lacks what a case needs, for a reason that we know."""


class TooLarge(Unsupported):
    """The case does not fit in the memory here, which says nothing of the build."""


def unknown(what: str, given: str, choices: Iterable[str]) -> CannotRun:
    """The error for a name that is none of `choices`, pointing to the nearest one."""
    valid = list(choices)
    nearest = get_close_matches(given, valid, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}? The choices are" if nearest else "the choices are"
    return CannotRun(f"unknown {what} {given!r}; {hint} {', '.join(valid)}")


def chosen(what: str, given: str, choices: Iterable[T]) -> T:
    """The one of `choices` that is written as `given`."""
    by_name = {str(choice): choice for choice in choices}
    if given not in by_name:
        raise unknown(what, given, by_name)
    return by_name[given]


def summary(error: BaseException) -> str:
    """Its type and the first line of its message."""
    return f"{type(error).__name__}: {error}".splitlines()[0]
