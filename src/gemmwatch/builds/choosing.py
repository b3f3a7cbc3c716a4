"""Turn what a user types for a build, or a range of them, into builds."""

import re
from bisect import bisect
from collections.abc import Sequence
from datetime import date
from functools import cached_property

from packaging.version import InvalidVersion, Version

from gemmwatch.builds import local, preflight
from gemmwatch.builds.build import Build, BuildUnavailable
from gemmwatch.builds.hosts import Host
from gemmwatch.builds.remembered import recall, remember
from gemmwatch.builds.repository import Repository
from gemmwatch.builds.sources import user_sources
from gemmwatch.devices.gpus import Hardware
from gemmwatch.errors import CannotRun
from gemmwatch.privacy import without_login
from gemmwatch.records.versions import SHORT, BuildKind, kind_of

_DATE = re.compile(r"\d{4}-\d\d?-\d\d?|20\d{6}")
_STALE_DAYS = 7  # a live channel misses a few nights in a row, but not a week
_COMMIT = re.compile(rf"[0-9a-f]{{{SHORT},40}}")


class Catalogue:
    """A host's builds. The index is asked only when the answer needs it."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._listings: dict[str, list[Build]] = {}

    @cached_property
    def device(self) -> Hardware:
        """Raises on a machine that the host does not describe."""
        return preflight.find_device(self.host)

    @cached_property
    def repository(self) -> Repository:
        return Repository(self.host)

    def resolve(self, text: str | None) -> Build:
        """What `text` names, or the host's default. An exact version may prove not to exist."""
        text = (text or self.host.default).strip()
        device = self.device
        if text.startswith("python:"):
            return local.existing_build(self.host, text.removeprefix("python:"))
        preflight.require_installable(self.host, device)
        if text.endswith(".whl"):
            return local.wheel_build(self.host, text)
        if text.startswith("git:") or self.host.from_source or _COMMIT.fullmatch(text):
            return self.repository.resolve(text.removeprefix("git:"))
        if kind_of(text) is BuildKind.LOCAL:
            raise CannotRun(f"no index has {text}; give the wheel's path, or --python PATH")
        if text.lower() == "latest":
            return self.latest()
        if text.lower() == "release":
            return self.latest(BuildKind.RELEASE)
        if _DATE.fullmatch(text):
            return self._of_day(self._day(text))
        try:
            build = Build.of(Version(text))
        except InvalidVersion:
            commits = ", or git:REF for a commit" if self.host.repository else ""
            raise CannotRun(
                f"{text!r} is not a version of {self.host.package}; give one such as "
                f"{self.latest().name}, or latest{commits}"
            ) from None
        # Only the index knows whether 2.13 is spelt so, and records go by the spelling.
        return build if re.match(r"\d+\.\d+\.\d+(?!\.\d)", build.name) else self.find(build)

    def staleness(self, build: Build, text: str | None) -> str:
        """A warning if `latest` is old: a retired channel goes on listing its last nightlies."""
        is_latest = (text or self.host.default).strip().lower() == "latest"
        if not (is_latest and build.day and (date.today() - build.day).days > _STALE_DAYS):
            return ""
        index = without_login(self.index_of(BuildKind.NIGHTLY)) or "the index"
        return f"The latest nightly at {index} is from {build.day}; has that channel been retired?"

    def find(self, build: Build) -> Build:
        """The build as its index lists it, or once did."""
        kind = build.kind
        for known in self.known(kind):
            if build.version in (known.version, Version(known.name)):
                return known
        if not (builds := self.known(kind)):
            builds = self._regular(self._own_kind)
        if build.day and self.host.nightlies:
            self._require_unexpired(build.day, f"{self.host.package} {build.name}")
        place = bisect([known.order for known in builds], build.order)
        raise BuildUnavailable(
            f"{self.host.package} {build.version} cannot be installed here; "
            + _nearest(builds, place)
        )

    def between(self, first: Build, last: Build) -> list[Build]:
        """Oldest first, with both ends. Nightlies that the index now hides are among them."""
        if first.commit and last.commit:
            return self.repository.between(first, last)
        if first.kind is not last.kind or first.kind is BuildKind.LOCAL:
            kinds = ["commit" if end.commit else end.kind for end in (first, last)]
            raise CannotRun(
                f"{first.name} is a {kinds[0]} build and {last.name} a {kinds[1]} build; "
                "a range joins two releases, two nightlies or two commits"
            )
        if first.order > last.order:
            raise _backwards(first.name, last.name)
        first, last = self.find(first), self.find(last)
        builds = self._regular(first.kind)
        inside = [build for build in builds if first.order < build.order < last.order]
        return [first] if first == last else [first, *inside, last]

    def span(self, text: str) -> list[Build]:
        """The builds of `A..B`. An end that is a date need not have a build of its own."""
        start, dots, end = (part.strip() for part in text.partition(".."))
        if not (start and dots and end):
            raise CannotRun(f"{text!r} is not a range of builds; write one as A..B or A..latest")
        if start.startswith("git:"):
            end = f"git:{end.removeprefix('git:')}"
        dated = [bool(_DATE.fullmatch(name)) for name in (start, end)]
        if self.host.from_source or not any(dated):
            return self.between(self.resolve(start), self.resolve(end))
        preflight.require_installable(self.host, self.device)
        first, last = (
            self._day(name) if is_date else self.resolve(name).day
            for name, is_date in zip((start, end), dated, strict=True)
        )
        if not (first and last):
            raise CannotRun(f"a date names a nightly, so both ends of {text} must be nightlies")
        if first > last:
            raise _backwards(start, end)
        self._require_unexpired(first, f"the start of {text}")
        nightlies = self._regular(BuildKind.NIGHTLY)
        inside = [build for build in nightlies if build.day and first <= build.day <= last]
        return inside or [self._of_day(first)]

    def listed(self, kind: BuildKind) -> list[Build]:
        """What the index of one kind of build shows now, oldest first."""
        from gemmwatch.builds.listing import list_builds  # its HTTP stack takes 0.3 s to import

        host, index = self.host, self.index_of(kind)
        if index not in self._listings:
            advice = "check the address, or set PIP_INDEX_URL to an index that answers"
            if index:
                advice = f"check the network, and the address in {host.file}"
            sources = user_sources().only(index) if index else user_sources()
            self._listings[index] = builds = list_builds(host, sources, advice)
            if index and index == host.nightlies:
                remember(host, [build for build in builds if build.kind is BuildKind.NIGHTLY])
        return [build for build in self._listings[index] if self._takes(build, kind)]

    def known(self, kind: BuildKind) -> list[Build]:
        """The builds that the index lists, and the nightlies that it once listed."""
        hidden = {build for build in self._remembered if self._takes(build, kind)}
        return sorted({*self.listed(kind)} | hidden, key=lambda build: build.order)

    def index_of(self, kind: BuildKind) -> str:
        """The host's index for this kind of build, or empty if the user's own indexes serve it."""
        return (self.host.nightlies if kind is BuildKind.NIGHTLY else "") or self.host.index

    @cached_property
    def _remembered(self) -> list[Build]:
        return recall(self.host) if self.host.nightlies else []

    @property
    def _own_kind(self) -> BuildKind:
        if self.host.nightlies or (
            self.listed(BuildKind.NIGHTLY) and not self.listed(BuildKind.RELEASE)
        ):
            return BuildKind.NIGHTLY
        return BuildKind.RELEASE

    def _takes(self, build: Build, kind: BuildKind) -> bool:
        return build.kind is kind and Version(build.name) >= Version(self.host.oldest)

    def _regular(self, kind: BuildKind) -> list[Build]:
        """As with pip, a yanked build must be named, and so must a pre-release among releases."""
        if not self.listed(kind):
            index, what = without_login(self.index_of(kind)), f"{kind} wheel of {self.host.project}"
            raise CannotRun(
                f"{index} has no {what} for this platform and Python; "
                f"check {self.host.file}, or use another Python"
                if index
                else f"no index has a {what} for this platform and Python; "
                "check PIP_INDEX_URL and PIP_FIND_LINKS"
            )
        builds = self.known(kind)
        kept = [build for build in builds if not build.yanked] or builds
        return [build for build in kept if not Version(build.name).is_prerelease] or kept

    def latest(self, kind: BuildKind | None = None) -> Build:
        kind = kind or self._own_kind
        listed = {*self.listed(kind)}
        return max(self._regular(kind), key=lambda build: (build in listed, build.order))

    def _day(self, text: str) -> date:
        if self._own_kind is not BuildKind.NIGHTLY:
            raise CannotRun(
                f"a date names a nightly, and {self.host.name} has none; give a version such as "
                f"{self.latest(BuildKind.RELEASE).name}, or a host with nightlies"
            )
        parts = text.split("-") if "-" in text else (text[:4], text[4:6], text[6:])
        try:
            return date(*map(int, parts))
        except ValueError:
            raise CannotRun(f"{text} is not a date; write one as YYYY-MM-DD") from None

    def _of_day(self, day: date) -> Build:
        found = [build for build in self._remembered if build.day == day]
        if found := found or [
            build for build in self._regular(BuildKind.NIGHTLY) if build.day == day
        ]:
            return found[-1]
        self._require_unexpired(day, f"the nightly of {day}")
        builds = self._regular(BuildKind.NIGHTLY)
        place = bisect([build.day or date.min for build in builds], day)
        raise BuildUnavailable(
            f"{self.host.package} has no nightly of {day} for this platform and Python; "
            + _nearest(builds, place)
        )

    def _require_unexpired(self, day: date, what: str) -> None:
        oldest = self._regular(BuildKind.NIGHTLY)[0]
        if oldest.day and day < oldest.day:
            raise self.expired(what)

    def expired(self, what: str) -> BuildUnavailable:
        listed = self.listed(BuildKind.NIGHTLY)
        oldest = f"the oldest nightly there is {listed[0].name}" if listed else "it lists none"
        return BuildUnavailable(
            f"{what} has expired from the index; {oldest}, and releases and git:REF reach further"
        )


def _nearest(builds: Sequence[Build], place: int) -> str:
    names = [build.name for build in builds[max(place - 1, 0) : place + 1]]
    return f"the nearest {'builds are' if len(names) > 1 else 'build is'} {' and '.join(names)}"


def _backwards(start: str, end: str) -> CannotRun:
    return CannotRun(f"the range {start}..{end} runs backwards; did you mean {end}..{start}?")
