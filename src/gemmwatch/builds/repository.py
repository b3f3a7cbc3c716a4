"""A host's git repository, through a cached clone that fetches files only to build them."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from difflib import get_close_matches
from pathlib import Path

from gemmwatch.builds.build import Build, BuildUnavailable
from gemmwatch.builds.cache import cache_folder, changing, digest
from gemmwatch.builds.hosts import Host
from gemmwatch.builds.programs import ProgramFailed, run_program
from gemmwatch.errors import CannotRun
from gemmwatch.privacy import without_login
from gemmwatch.records.versions import SHORT

FETCH_COMMITS = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--filter=tree:0")

_TRACKED = "refs/gemmwatch/tracked"
_STALL_SECONDS = 300  # a server may be silent for minutes while it packs PyTorch's history
_HASH = re.compile(r"[0-9a-f]{7,40}")
# Set inside a git hook, these would turn our commands on the user's own repository.
_WITHHELD = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


def git(folder: Path, *arguments: str, timeout: float | None = None) -> str:
    if not shutil.which("git"):
        raise ProgramFailed("git is not installed")
    variables = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "GIT_CEILING_DIRECTORIES": str(folder.parent)}
    stalled = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": str(_STALL_SECONDS)}
    return run_program(["git", *arguments], folder, stalled | variables, timeout)


class Repository:
    def __init__(self, host: Host) -> None:
        if not host.repository:
            raise CannotRun(f"a commit needs the key repository in {host.file}")
        self._url, self._branch, self._shown = (
            host.repository,
            host.branch,
            without_login(host.repository),
        )
        name = f"{host.package}-{digest((self._shown, host.branch))}"
        self._folder = cache_folder() / "clones" / name

    def resolve(self, ref: str) -> Build:
        """A commit, a branch, a tag, `pr/123` or `latest`, perhaps followed by `~N`."""
        parts = re.fullmatch(r"([\w#][\w./+-]*)((?:[~^]\d*)*)", ref)
        if not parts:
            raise CannotRun(f"{ref!r} is not a git ref; give a commit, a branch, a tag or pr/123")
        name = re.sub(r"^(?:pr/|pull/|#)(\d+)$", r"refs/pull/\1/head", parts[1])
        with changing(self._folder), self._reading():
            start = self._local(name) if _HASH.fullmatch(name) else ""
            start = start or self._fetched(name)
            if not (commit := start and self._local(start, parts[2])):
                raise BuildUnavailable(f"{self._shown} has no {ref}; {self._hint(name)}")
            return self._builds("-1", commit)[0]

    def latest(self, count: int) -> list[Build]:
        """The end of the tracked branch, oldest first."""
        with changing(self._folder), self._reading():
            return self._builds(f"-{count}", self._fetched("latest"))

    def between(self, first: Build, last: Build) -> list[Build]:
        with changing(self._folder), self._reading():
            for build in (first, last):
                self._require(build)
            chain = self._chain(last.commit)
            if first.commit in chain:
                return self._builds(f"-{chain.index(first.commit) + 1}", last.commit)
            if last.commit in (others := self._chain(first.commit)):
                raise CannotRun(
                    f"the range {first.name}..{last.name} runs backwards; "
                    f"did you mean {last.spec}..{first.spec}?"
                )
        shared = {*others}
        fork = next((commit[:SHORT] for commit in chain if commit in shared), "")
        raise CannotRun(
            f"{first.name} is not on the first-parent line of {last.name}; "
            + (f"start from git:{fork}, where they part" if fork else "they share no commit")
        )

    @contextmanager
    def checkout(self, build: Build) -> Iterator[Path]:
        """The commit and its submodules, with nothing left from another commit's build."""
        with changing(self._folder):
            with self._reading():
                self._require(build)
            self._git("checkout", "--quiet", "--force", "--detach", build.commit)
            self._git("clean", "-ffdxq")
            self._git("submodule", "--quiet", "sync", "--recursive")
            self._git("submodule", "--quiet", "update", "--init", "--recursive", "--force")
            self._git("submodule", "--quiet", "foreach", "--recursive", "git clean -ffdxq")
            yield self._folder

    @contextmanager
    def _reading(self) -> Iterator[None]:
        self._folder.mkdir(exist_ok=True)
        # The caller holds the clone, so a lock of git's is left from a run that was killed.
        for stale in self._folder.glob(".git/**/*.lock"):
            stale.unlink()
        try:
            self._git("init", "--quiet")
            self._git("config", "remote.origin.url", self._url)
            yield
        except ProgramFailed as failure:
            advice = failure.circumstance or "check the host's repository and branch"
            raise CannotRun(f"cannot read {self._shown}: {failure.summary}; {advice}") from None

    def _git(self, *arguments: str) -> str:
        return git(self._folder, *arguments)

    def _local(self, name: str, steps: str = "") -> str:
        """The commit, if the clone has it. Given all 40 digits, git would fetch it unasked."""
        try:
            return self._git("rev-parse", "--verify", "--quiet", f"{name[:39]}{steps}^{{commit}}")
        except ProgramFailed as failure:
            if failure.circumstance:
                raise
            return ""

    def _fetched(self, name: str) -> str:
        """Fetch a ref and give its commit, or nothing if the repository answers but lacks it."""
        self._git(*FETCH_COMMITS, "origin", f"+{self._branch or 'HEAD'}:{_TRACKED}")
        if name == "latest":
            return self._local(_TRACKED)
        if _HASH.fullmatch(name) and (commit := self._local(name)):
            return commit
        if len(name) == 40 or self._git("ls-remote", "origin", name):
            try:
                self._git(*FETCH_COMMITS, "origin", f"+{name}:refs/gemmwatch/asked")
            except ProgramFailed as failure:
                if failure.circumstance:
                    raise
                return ""
            commit = self._local("refs/gemmwatch/asked")
            self._git("update-ref", f"refs/gemmwatch/kept/{commit}", commit)
            return commit
        if _HASH.fullmatch(name):  # a server does not expand a short hash
            self._git(*FETCH_COMMITS, "origin", "+refs/heads/*:refs/remotes/origin/*")
            return self._local(name)
        return ""

    def _require(self, build: Build) -> None:
        """The clone may have been evicted since the build was resolved."""
        if not (self._local(build.commit) or self._fetched(build.commit)):
            raise BuildUnavailable(f"{self._shown} no longer has {build.name}")

    def _hint(self, name: str) -> str:
        listed = self._git("ls-remote", "--refs", "--heads", "--tags", "origin")
        names = set(re.findall(r"refs/\w+/(.+)", listed)) - {name}
        nearest = get_close_matches(name, names, n=1)
        general = "give a commit, a branch, a tag, pr/123 or latest"
        return f"did you mean {nearest[0]}?" if nearest else general

    def _chain(self, commit: str) -> list[str]:
        """The commit and its first parents, newest first."""
        return self._git("rev-list", "--first-parent", commit, "--").split()

    def _builds(self, count: str, commit: str) -> list[Build]:
        tracked = reversed(self._chain(_TRACKED))
        depths = {each: depth for depth, each in enumerate(tracked, start=1)}
        log = self._git(
            "rev-list", "--first-parent", "--reverse", "--timestamp", count, commit, "--"
        )
        return [
            Build(
                each[:SHORT],
                released=datetime.fromtimestamp(int(seconds), timezone.utc).isoformat(),
                commit=each,
                depth=depths.get(each, 0),
            )
            for seconds, each in map(str.split, log.splitlines())
        ]
