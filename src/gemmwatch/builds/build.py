"""One version of a tracked package, and where it stands in history."""

from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from packaging.version import Version

from gemmwatch.errors import CannotRun
from gemmwatch.records.versions import BuildKind, Order, date_in, kind_of, nightly_day, order_of


class BuildUnavailable(CannotRun):
    """This one build is missing, has expired or does not install. Its neighbours may do."""


@dataclass(frozen=True)
class Build:
    """Two builds with one name are equal, however much has been looked up about each."""

    name: str
    """A version, or the start of a commit."""
    version: Version | None = field(default=None, compare=False)
    """The version with any local part, as in 2.13.0+cpu. A commit has none until it is built."""
    released: str = field(default="", compare=False)
    yanked: bool = field(default=False, compare=False)
    url: str = field(default="", compare=False, repr=False)
    """The address of its file on an index, which may hold credentials."""
    sha256: str = field(default="", compare=False, repr=False)
    commit: str = field(default="", compare=False)
    """The whole hash, if this is a build from source."""
    depth: int = field(default=0, compare=False)
    """That commit's place on the tracked branch, from 1; 0 if it is not there."""
    wheel: Path | None = field(default=None, compare=False)
    python: Path | None = field(default=None, compare=False)
    """The interpreter, if this is an environment that already exists."""

    @classmethod
    def of(cls, version: Version) -> "Build":
        """Nightlies that differ only in their local part, as ROCm's do, keep it in their name."""
        return cls(str(version) if date_in(version.local or "") else version.public, version)

    @property
    def kind(self) -> BuildKind:
        return kind_of(self.name, self.depth)

    @property
    def day(self) -> date | None:
        """The day that a nightly is named after."""
        return nightly_day(self.name)

    @property
    def order(self) -> Order:
        return order_of(self.name, self.depth, self.released)

    @property
    def spec(self) -> str:
        """What to give `--build` to get this build again."""
        if self.python:
            return f"python:{self.python}"
        return f"git:{self.name}" if self.commit else str(self.wheel or self.name)
