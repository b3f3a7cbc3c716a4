"""An asv repository whose commits are upstream builds, so that they are the x-axis."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from asv.repo import Repo
from asv.util import UserError

from gemmwatch.commands.publish.asv_export import build_id
from gemmwatch.errors import unknown
from gemmwatch.output.history import NO_RESULTS
from gemmwatch.records.versions import SHORT, BuildKind, kind_of


class BuildRepo(Repo):  # type: ignore[misc]
    """Builds by package, kind of build and age. Parameters keep their graph lines apart."""

    dvcs = "gemmwatch"
    _default_branch = "builds"

    def __init__(self, url: str, mirror_path: str) -> None:
        listed = json.loads((Path(url) / "builds.index").read_text())["builds"]
        if not listed:
            raise UserError(NO_RESULTS)
        self._builds = {build_id(package, name): (package, name) for package, name, _ in listed}
        self._dates = {build_id(package, name): date for package, name, date in listed}
        self._places = {id: place for place, id in enumerate(self._builds)}
        uses = Counter(name for _, name in self._builds.values())
        self._names = {
            id: name if uses[name] == 1 else f"{package}-{name}"
            for id, (package, name) in self._builds.items()
        }

    @classmethod
    def url_match(cls, url: str) -> bool:
        return False

    def pull(self) -> None:
        """The journal has been read already."""

    def get_hash_from_name(self, name: str | None) -> str:
        """Takes 0.30.3, mlx-0.30.3, mlx==0.30.3, 2.13.0+cpu, a commit, or the start of an id."""
        if name in (None, self._default_branch):
            return next(reversed(self._builds))
        whole = str(name).replace("==", "-").removeprefix("git:")
        # The local part is in the names of some builds, and only decorates those of the others.
        found = self._named(whole) or self._named(whole.partition("+")[0])
        if len(found) != 1:
            raise UserError(str(unknown("build", whole, self._names.values())))
        return found[0]

    def _named(self, wanted: str) -> list[str]:
        is_hash = re.fullmatch("[0-9a-f]{4,40}", wanted)
        return [
            id
            for id, (package, name) in self._builds.items()
            if wanted in (name, f"{package}-{name}")
            or (is_hash and (id.startswith(wanted) or name.startswith(wanted[:SHORT])))
        ]

    def get_name_from_hash(self, commit: str) -> str | None:
        return self._names.get(commit)

    def get_date(self, hash: str) -> int:
        return int(self._dates[hash])

    def get_date_from_name(self, name: str) -> int:
        return self.get_date(name if name in self._dates else self.get_hash_from_name(name))

    def get_tags(self) -> dict[str, str]:
        """Releases only: a tag for every nightly would bury the graph."""
        builds = self._builds.items()
        return {
            self._names[id]: id for id, (_, name) in builds if kind_of(name) is BuildKind.RELEASE
        }

    def get_revisions(self, commits: Iterable[str]) -> dict[str, int]:
        return {commit: self._places[commit] for commit in commits}

    def get_branch_commits(self, branch: str | None) -> list[str]:
        return list(reversed(self._builds))

    def get_range_spec(self, commit_a: str, commit_b: str) -> str:
        return f"{commit_a}..{commit_b}"

    def get_hashes_from_range(self, range: str) -> list[str]:
        """As in git: newest first, and A..B leaves A out."""
        start, _, end = range.rpartition("..")
        first = self._places[self.get_hash_from_name(start)] + 1 if start else 0
        last = self._places[self.get_hash_from_name(end or None)]
        return list(self._builds)[first : last + 1][::-1]
