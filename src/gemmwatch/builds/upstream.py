"""Which upstream commit a build was made from."""

import re
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from gemmwatch.builds.build import Build
from gemmwatch.builds.cache import cache_folder, changing, digest
from gemmwatch.builds.hosts import Host
from gemmwatch.builds.programs import ProgramFailed
from gemmwatch.builds.repository import FETCH_COMMITS, git
from gemmwatch.files import replace_text
from gemmwatch.privacy import without_login
from gemmwatch.records.versions import BuildKind

_SECONDS = 30  # a link is not worth holding up a run for


def upstream_ref(host: Host, build: Build, reported: str = "") -> str:
    """A commit or a tag; empty if none is known. `reported` is the worker's `Platform.commit`.

    Only a nightly of a host with a `nightly_branch` asks the repository, and only once.
    """
    if build.commit:
        return build.commit
    if build.kind is BuildKind.RELEASE:
        short = re.sub(r"^(\d+\.\d+)\.0$", r"\1", build.name)
        return reported or host.tag.replace("{version}", build.name).replace("{short}", short)
    if build.kind is BuildKind.NIGHTLY and host.nightly_branch:
        return _on_main(host, build, reported) or reported
    local = (build.version and build.version.local) or ""
    embedded = re.search(r"(?:^|\.)(?:git|g)?(?!20\d{6}$)([0-9a-f]{7,40})$", local)
    return reported or (embedded[1] if embedded else "")


def compare_url(repository: str, before: str, after: str) -> str:
    """The page of the commits between two results of `upstream_ref`; empty if there is none."""
    address = re.sub(r"^git@([^:/]+):", r"https://\1/", without_login(repository))
    if not (before and after and re.match("https?://", address)):
        return ""
    return f"{address.rstrip('/').removesuffix('.git')}/compare/{before}...{after}"


def _on_main(host: Host, build: Build, reported: str) -> str:
    """PyTorch commits each night's tree to a branch that never meets main.

    Only the subject ties them together: `2026-05-18 nightly release (<commit on main>)`.
    """
    path = cache_folder() / "commits" / f"{build.name}-{digest(without_login(host.repository))}"
    with changing(path):
        if not (path.exists() and path.read_text()):
            try:
                subject = _subject(host, build, reported)
            except ProgramFailed:
                return ""
            named = re.search(r"\(([0-9a-f]{40})\)", subject)
            replace_text(path, named[1] if named else "")
        return path.read_text()


def _subject(host: Host, build: Build, reported: str) -> str:
    """The subject of the commit that the wheel reports, or else of that day's commit."""
    if re.fullmatch("[0-9a-f]{40}", reported):
        wanted, start = ["--depth=1", "origin", reported], ""
    elif build.day:
        since = f"--shallow-since={build.day - timedelta(days=2)}"
        wanted, start = [since, "origin", host.nightly_branch], str(build.day)
    else:
        return ""
    with TemporaryDirectory() as name:
        folder = Path(name)
        git(folder, "init", "--quiet", "--bare")
        git(folder, "config", "remote.origin.url", host.repository)
        git(folder, *FETCH_COMMITS, *wanted, timeout=_SECONDS)
        subjects = git(folder, "rev-list", "--format=%s", "FETCH_HEAD").splitlines()[1::2]
    return next((subject for subject in subjects if subject.startswith(start)), "")
