"""Values as plain words."""

from collections.abc import Iterable
from enum import Enum


class Word(str, Enum):
    """`enum.StrEnum`, which the worker's Python 3.10 lacks."""

    def __str__(self) -> str:
        return str(self.value)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(values: Iterable[object], conjunction: str) -> str:
    """As in `1, 2 or 3`."""
    *rest, last = map(str, values)
    return f"{', '.join(rest)} {conjunction} {last}" if rest else last


def duration(seconds: float) -> str:
    unit, size = next(
        (unit, size)
        for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
        if seconds >= size * 0.9995 or unit == "ns"
    )
    return f"{seconds / size:#.3g}".rstrip(".") + f" {unit}"


def printable(text: str) -> str:
    """With control codes, direction marks and line breaks escaped."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
