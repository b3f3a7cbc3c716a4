"""The Python in which cases run. `check` uses this, so it needs only the standard library."""

import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gemmwatch.builds.kernel_specs import KernelSpec
from gemmwatch.errors import CannotRun

# The first three would bring other packages into the build, and the last would make each
# worker compile the framework anew.
_WITHHELD = ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "PYTHONDONTWRITEBYTECODE")


@dataclass(frozen=True)
class Target:
    """Where cases run. The default is the current environment, on its best device."""

    python: Path = Path(sys.executable)
    backend: str | None = None
    variables: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    kernels: tuple[KernelSpec, ...] = ()
    """A user's, which take the place of the library's own."""
    package: tuple[str, str] | None = None
    """The tracked package's module and distribution, unless it is the framework."""


def find_python(text: str) -> Path:
    """Find an interpreter by its path, its name on PATH or its environment's folder.

    Links are not followed: that would lead out of a virtual environment.
    """
    path = Path(text).expanduser()
    given = str(path / "bin" / "python") if path.is_dir() else os.path.expanduser(text)  # noqa: PTH111
    if not (found := shutil.which(given)):
        raise CannotRun(f"there is no Python at {text!r}; give one such as .venv/bin/python")
    return Path(found).absolute()


def inherited() -> dict[str, str]:
    """Our variables, for a Python other than ours."""
    return {name: value for name, value in os.environ.items() if name not in _WITHHELD}
