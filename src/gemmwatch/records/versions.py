"""Where a build stands in history, going by its name."""

import math
import re
from datetime import date
from typing import NamedTuple

from gemmwatch.words import Word

SHORT = 10  # hex digits in a commit's name

# PEP 440, as packages spell it. `check` must order versions without the packaging library.
_VERSION = re.compile(
    r"(?:(?P<epoch>\d+)!)?(?P<release>\d+(?:\.\d+)*)(?:\.?(?P<phase>a|b|rc)(?P<pre>\d*))?"
    r"(?:\.?post(?P<post>\d*))?(?:\.?dev(?P<dev>\d*))?(?:\+(?P<local>[\w.]+))?"
)


class BuildKind(Word):
    """A step from one kind of build to another says nothing about upstream."""

    RELEASE = "release"
    NIGHTLY = "nightly"
    COMMIT = "commit"
    """On the first-parent chain of the tracked branch."""
    LOCAL = "local"
    """A wheel file, an existing environment, or a commit off that chain."""


class VersionKey(NamedTuple):
    """Sorts as PEP 440 orders versions."""

    release: tuple[int, ...]
    """The epoch and the release's numbers. A nightly shares them with the release it leads to."""
    suffixes: tuple[float, ...] = ()
    local: tuple[tuple[int, str], ...] = ()


Order = tuple[int, int, str, VersionKey]


def is_version(text: str) -> bool:
    return bool(_VERSION.fullmatch(text))


def version_key(text: str) -> VersionKey:
    """A library may append anything to its version, so only the start of the text counts."""
    if not (found := _VERSION.match(text)):
        return VersionKey((0,))
    release = [int(found["epoch"] or 0), *map(int, found["release"].split("."))]
    while len(release) > 1 and not release[-1]:
        release.pop()
    pre, post, dev = (
        absent if found[part] is None else int(found[part] or 0)
        for part, absent in (("pre", 0), ("post", -1), ("dev", math.inf))
    )
    phase = ("a", "b", "rc", None).index(found["phase"])
    if not found["phase"] and found["post"] is None and found["dev"] is not None:
        phase = -1  # 1.0.dev0 comes before 1.0a0
    parts = re.findall(r"[^._]+", (found["local"] or "").lower())
    local = tuple((int(part), "") if part.isdecimal() else (-1, part) for part in parts)
    return VersionKey(tuple(release), (phase, pre, post, dev), local)


def kind_of(name: str, depth: int = 0) -> BuildKind:
    if depth:
        return BuildKind.COMMIT
    if re.fullmatch(rf"[0-9a-f]{{{SHORT}}}|.*\+(wheel|env)\.\w+", name):
        return BuildKind.LOCAL
    return BuildKind.NIGHTLY if ".dev" in name or date_in(name) else BuildKind.RELEASE


def order_of(name: str, depth: int = 0, released: str = "") -> Order:
    """Sorts builds by kind, and within a kind oldest first."""
    kind = kind_of(name, depth)
    place = list(BuildKind).index(kind)
    if kind in (BuildKind.COMMIT, BuildKind.LOCAL):
        return place, depth, f"{released} {name}", VersionKey(())
    if not is_version(name):
        raise ValueError(f"{name!r} is not a version")
    return place, 0, str(date_in(name) or ""), version_key(name)


def nightly_day(name: str) -> date | None:
    """The day that a build is named after, if it is a nightly."""
    return date_in(name) if kind_of(name) is BuildKind.NIGHTLY else None


def date_in(version: str) -> date | None:
    for digits in re.findall(r"(?<!\d)20\d{6}", version):
        try:
            return date.fromisoformat(digits)
        except ValueError:
            continue
    return None
