"""Values as plain words."""

from collections.abc import Iterable
from enum import Enum
from itertools import groupby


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


def runs_of(indices: Iterable[int]) -> list[tuple[int, int]]:
    """The first and the last of each run of neighbours."""
    runs = ([*run] for _, run in groupby(enumerate(sorted(indices)), lambda it: it[1] - it[0]))
    return [(run[0][1], run[-1][1]) for run in runs]


def named_runs(noun: str, runs: list[tuple[int, int]], most: int) -> str:
    """As in `rows 0-3, 9`, or with more than `most` runs, `40 rows from 0 to 97`."""
    number = sum(last - first + 1 for first, last in runs)
    if len(runs) > most:
        return f"{count(number, noun)} from {runs[0][0]} to {runs[-1][1]}"
    named = (str(first) if first == last else f"{first}-{last}" for first, last in runs)
    return f"{noun}{'' if number == 1 else 's'} {', '.join(named)}"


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
