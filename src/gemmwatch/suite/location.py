"""Find the suite (benchmarks/, correctness/ and hosts/), a team's additions, and the journal."""

import os
import re
from pathlib import Path

TEAM_VARIABLE = "GEMMWATCH_TEAM"

_PLUGIN = b".gemmwatch."
# Other projects have folders of these names too, so a team's files are known by their content.
_TEAM_MARKS = {
    "hosts/*.toml": rb"(?m)^\s*backend\s*=",
    "correctness/*.py": rb"(?m)^def cases\(\s*scale",
    "correctness/reports/*.py": rb"(?m)^(from|import) gemmwatch\b",
}
_TEAM_BENCHMARK = _TEAM_MARKS["correctness/*.py"]


def _project() -> Path | None:
    """The checkout that we are in, if it is ours: other projects have a benchmarks/ too."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        config = folder / "asv.conf.json"
        if config.is_file() and _PLUGIN in config.read_bytes():
            return folder
    return None


def _team_around() -> Path | None:
    """The search ends with the repository, since the files that it finds are run."""
    folders = [Path.cwd(), *Path.cwd().parents]
    top = next((place for place, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    for folder in folders[: top + 1]:
        if any(_holds(path, mark) for at, mark in _TEAM_MARKS.items() for path in folder.glob(at)):
            return folder
    return None


def _holds(path: Path, mark: bytes) -> bool:
    return path.is_file() and re.search(mark, path.read_bytes()) is not None


def suite_root() -> Path:
    package = Path(__file__).resolve().parent.parent
    bundled = package / "bundled"
    return _project() or (bundled if bundled.is_dir() else package.parent.parent)


def team_root() -> Path | None:
    """The folder whose hosts, cases, reports and workarounds are added to the suite's."""
    named = os.environ.get(TEAM_VARIABLE)
    found = Path(named).expanduser().resolve() if named else _team_around()
    return None if found == suite_root() else found


def suite_files(root: Path, folder: str) -> list[Path]:
    """The Python files in one folder of the suite, and then the team's."""
    pattern, team = f"{folder}/[!_.]*.py", team_root()
    theirs = sorted(team.glob(pattern)) if team else []
    if folder == "benchmarks":  # most repositories keep other scripts there
        theirs = [path for path in theirs if _holds(path, _TEAM_BENCHMARK)]
    return sorted(root.glob(pattern)) + theirs


def results_folder() -> Path:
    default = os.path.relpath((_team_around() or _project() or Path.cwd()) / "results")
    return Path(os.environ.get("GEMMWATCH_RESULTS") or default)
