"""Find the suite (benchmarks/, correctness/ and hosts/) and the journal."""

import os
from pathlib import Path

_PLUGIN = b".gemmwatch."


def _project() -> Path | None:
    """The checkout that we are in, if it is ours: other projects have a benchmarks/ too."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        config = folder / "asv.conf.json"
        if config.is_file() and _PLUGIN in config.read_bytes():
            return folder
    return None


def suite_root() -> Path:
    package = Path(__file__).resolve().parent.parent
    bundled = package / "bundled"
    return _project() or (bundled if bundled.is_dir() else package.parent.parent)


def results_folder() -> Path:
    default = os.path.relpath((_project() or Path.cwd()) / "results")
    return Path(os.environ.get("GEMMWATCH_RESULTS") or default)
