"""The first bad build and the first good one, for every command that names them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")


@dataclass
class Spell(Generic[Item]):
    """A stretch of builds that has a failure, and no build in it that is known to be good."""

    before: Item | None
    """The build just before it, which is good unless it says nothing of the failure."""
    first_bad: Item
    last_bad: Item
    first_good: Item | None = None


def spells(builds: Iterable[tuple[Item, bool | None]]) -> list[Spell[Item]]:
    """Each build, oldest first, comes with True if it is bad, False if good, and else None."""
    found: list[Spell[Item]] = []
    previous, current = None, None
    for build, bad in builds:
        if bad and current:
            current.last_bad = build
        elif bad:
            found.append(current := Spell(previous, build, build))
        elif bad is False and current:
            current.first_good, current = build, None
        previous = build
    return found
