"""Builds that the user has at hand. Each is named by a digest, as many may share a version."""

import hashlib
import json
import re
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from gemmwatch.builds.build import Build
from gemmwatch.builds.hosts import Host
from gemmwatch.builds.interpreters import find_python, inherited
from gemmwatch.builds.programs import ProgramFailed, run_program
from gemmwatch.builds.pythons import OLDEST_PYTHON, python_of
from gemmwatch.errors import CannotRun, unknown

_SECONDS = 120  # only ends a hang; a healthy interpreter answers in seconds


def wheel_build(host: Host, text: str) -> Build:
    path = Path(text).expanduser().absolute()
    if not path.is_file():
        if beside := sorted(file.name for file in path.parent.glob("*.whl")):
            raise unknown("wheel", path.name, beside)
        raise CannotRun(f"there is no wheel at {text}; give the path of a file on this machine")
    try:
        project, version, _, tags = parse_wheel_filename(path.name)
    except InvalidWheelFilename:
        raise CannotRun(
            f"{path.name} is not a wheel's name; restore the one that it was built with, "
            f"such as {host.project}-1.0-py3-none-any.whl"
        ) from None
    if project not in map(canonicalize_name, (host.project, host.package)):
        raise CannotRun(f"{path.name} holds {project}, and {host.name} tracks {host.project}")
    if not tags & {*(usable := python_of(host).tags)}:
        raise CannotRun(f"{path.name} is not for this platform and Python, {usable[0]}")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    made = datetime.fromtimestamp(int(path.stat().st_mtime), timezone.utc).isoformat()
    return Build(_name(version, "wheel", digest), version, made, wheel=path)


def existing_build(host: Host, text: str) -> Build:
    python = find_python(text)
    found = _ask(python, host.package, host.project)
    if Version(found["python"]) < Version(OLDEST_PYTHON):
        raise CannotRun(f"{text} is Python {found['python']}; give {OLDEST_PYTHON} or newer")
    if missing := found.get("missing"):
        raise CannotRun(
            f"{text} lacks {' and '.join(missing)}; run {python} -m pip install {' '.join(missing)}"
        )
    try:
        version = Version(found["version"])
    except InvalidVersion:
        raise CannotRun(
            f"{host.package} in {text} has no valid version, but {found['version']!r}; "
            "`gemmwatch check --python` without --host takes it"
        ) from None
    return Build(_name(version, "env", found["digest"]), version, python=python)


def python_version(host: Host, python: Path) -> str:
    return str(_ask(python, host.package, host.project)["python"])


def _name(version: Version, kind: str, digest: str) -> str:
    return f"{version.public}+{kind}.{digest[:8]}"


@cache
def _ask(python: Path, package: str, project: str) -> Any:
    command = [str(python), str(Path(__file__).with_name("ask_python.py")), package, project]
    try:
        printed = run_program(command, Path.cwd(), inherited(), _SECONDS)
        return json.loads(re.findall(r"^gemmwatch (\{.*)", printed, re.MULTILINE)[-1])
    except (ProgramFailed, OSError, ValueError, IndexError):
        raise CannotRun(
            f"{python} does not run as Python {OLDEST_PYTHON} or newer; "
            "give one such as .venv/bin/python"
        ) from None
