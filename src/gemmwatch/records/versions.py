"""Where a build stands in history, going by its name."""

import re
from datetime import date

from packaging.version import Version

from gemmwatch.words import Word

SHORT = 10  # hex digits in a commit's name


class BuildKind(Word):
    """A line of history. A step from one line to another says nothing about upstream."""

    RELEASE = "release"
    NIGHTLY = "nightly"
    COMMIT = "commit"
    """On the first-parent chain of the tracked branch."""
    LOCAL = "local"
    """A wheel file, an existing environment, or a commit off that chain."""


Order = tuple[int, int, str, Version]


def kind_of(name: str, depth: int = 0) -> BuildKind:
    if depth:
        return BuildKind.COMMIT
    if re.fullmatch(rf"[0-9a-f]{{{SHORT}}}|.*\+(wheel|env)\.\w+", name):
        return BuildKind.LOCAL
    return BuildKind.NIGHTLY if ".dev" in name or date_in(name) else BuildKind.RELEASE


def order_of(name: str, depth: int = 0, released: str = "") -> Order:
    """Sorts builds by line, and within a line oldest first."""
    line = kind_of(name, depth)
    place = list(BuildKind).index(line)
    if line in (BuildKind.COMMIT, BuildKind.LOCAL):
        return place, depth, f"{released} {name}", Version("0")
    return place, 0, str(date_in(name) or ""), Version(name)


def date_in(version: str) -> date | None:
    for digits in re.findall(r"(?<!\d)20\d{6}", version):
        try:
            return date.fromisoformat(digits)
        except ValueError:
            continue
    return None
