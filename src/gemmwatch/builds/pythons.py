"""The Python of a host's environments: ours if the host allows it, or else one from uv."""

import json
import platform
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags, sys_tags
from uv import find_uv_bin

from gemmwatch.builds.hosts import Host
from gemmwatch.builds.interpreters import inherited
from gemmwatch.builds.programs import ProgramFailed, run_program
from gemmwatch.errors import CannotRun

OLDEST_PYTHON = "3.10"  # on which a worker runs
# uv may start it in a virtual environment, which need not last.
_ASK = (
    "import json, platform, sys; print(json.dumps([sys._base_executable, "
    "platform.python_version(), sys.version, sys.base_prefix, sys.implementation.cache_tag]))"
)


@dataclass(frozen=True)
class Python:
    executable: str
    version: str
    build: str
    """Its `sys.version`."""
    prefix: str
    cache_tag: str

    @property
    def minor(self) -> str:
        """Such as 3.12."""
        return ".".join(self.version.split(".")[:2])

    @property
    def tags(self) -> list[Tag]:
        """Of the wheels that it can install, best first."""
        if self == _OURS:
            return list(sys_tags())
        version, name = tuple(map(int, self.minor.split("."))), f"cp{self.minor.replace('.', '')}"
        return [*cpython_tags(version, abis=[name]), *compatible_tags(version, name)]


_OURS = Python(
    sys.executable,
    platform.python_version(),
    sys.version,
    sys.base_prefix,
    sys.implementation.cache_tag,
)


def python_of(host: Host) -> Python:
    if SpecifierSet(host.python).contains(_OURS.version, prereleases=True):
        return _OURS
    try:
        return _supplied(f"cpython>={OLDEST_PYTHON},{host.python.replace(' ', '')}")
    except ProgramFailed as failure:
        raise CannotRun(
            f"{host.name} needs Python {host.python}, and uv can neither find nor download one: "
            f"{failure.summary}; put such a Python, {OLDEST_PYTHON} or newer, on PATH"
        ) from None


@cache
def _supplied(request: str) -> Python:
    """uv takes one that is installed, and otherwise downloads one, as its own settings allow."""
    options = ["--color", "never", "--quiet", "--no-project", "--python", request]
    command = [find_uv_bin(), "run", *options, "python", "-I", "-S", "-c", _ASK]
    return Python(*json.loads(run_program(command, Path("/"), inherited())))
