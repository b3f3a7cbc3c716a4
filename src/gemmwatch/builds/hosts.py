"""Host files: a kind of machine, the package that it tracks, and its pins."""

import os
import re
import tomllib
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, get_args, get_origin

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gemmwatch.backends.names import BACKENDS
from gemmwatch.devices.gpus import PROBES
from gemmwatch.errors import CannotRun, unknown
from gemmwatch.privacy import escape_logins, without_login, without_secrets

PLATFORMS = ("linux", "linux-aarch64", "linux-x86_64", "macos", "macos-arm64", "macos-x86_64")

_TYPE_NAMES = {
    str: "a quoted string",
    int: "a whole number",
    bool: "true or false",
    list: "a list of quoted strings",
    dict: "a table of quoted strings",
}
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


@dataclass(frozen=True)
class Host:
    """docs/hosts.md describes each key."""

    name: str
    backend: str
    package: str
    description: str = ""
    distribution: str = ""
    companions: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    default: str = "latest"
    oldest: str = "0"

    index: str = ""
    nightlies: str = ""
    requires_index: str = ""
    repository: str = ""
    branch: str = ""
    nightly_branch: str = ""
    tag: str = "v{version}"
    from_source: bool = False

    platform: str = ""
    python: str = ""
    gpu: str = ""
    device: str = ""

    # ml_dtypes 0.7.0 takes 0.4 s to import, which every new worker would pay.
    requires: list[str] = field(default_factory=lambda: ["numpy>=1.26", "ml_dtypes>=0.5,!=0.7.0"])
    build_requires: list[str] = field(default_factory=list)
    build_programs: list[str] = field(default_factory=list)
    build_variables: dict[str, str] = field(default_factory=dict)
    threads: int = 2
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def project(self) -> str:
        """The package's name on an index."""
        return self.distribution or self.package

    @property
    def channels(self) -> list[str]:
        """The last part of the address of each of its own indexes, such as cu130."""
        urls = filter(None, (self.index, self.nightlies, self.requires_index))
        return [without_login(url).rstrip("/").rpartition("/")[2] for url in urls]


def host_files(root: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted((root / "hosts").glob("[!.]*.toml"))}


def load_host(root: Path, name: str) -> Host:
    files = host_files(root)
    if name not in files:
        raise unknown("host", name, files)
    try:
        table = _typed(tomllib.loads(files[name].read_text("utf-8-sig")))
        for key in {"index", "nightlies", "requires_index", "repository"} & {*table}:
            table[key] = escape_logins(_VARIABLE.sub(_value, table[key]))
        host = Host(name=name, **table)
        _check_words(host)
        _check_sources(host)
    except UnicodeDecodeError:
        raise CannotRun(f"{files[name]}: a TOML file must be saved as UTF-8") from None
    except (CannotRun, tomllib.TOMLDecodeError) as error:
        raise CannotRun(f"{files[name]}: {without_secrets(str(error))}") from None
    if host.repository and ":" not in host.repository:
        return replace(host, repository=str((root / Path(host.repository).expanduser()).resolve()))
    return host


def _typed(table: dict[str, Any]) -> dict[str, Any]:
    keys = {key.name: key for key in fields(Host) if key.name != "name"}
    for name, value in table.items():
        if name not in keys:
            raise unknown("key", name, keys)
        kind: Any = get_origin(keys[name].type) or keys[name].type
        members = value.values() if isinstance(value, dict) else value
        nested = get_args(keys[name].type)
        if type(value) is not kind or (nested and not all(type(item) is str for item in members)):
            raise CannotRun(f"{name} should be {_TYPE_NAMES[kind]}")
    for name, key in keys.items():
        if name not in table and key.default is MISSING and key.default_factory is MISSING:
            raise CannotRun(f"the key {name} is missing")
    return table


def _value(variable: re.Match[str]) -> str:
    """Of ${NAME} or ${NAME:-default}, so that a token need not be committed."""
    value = os.environ.get(variable[1]) or variable[2]
    if value is None:
        raise CannotRun(f"it uses the variable {variable[1]}, which is not set")
    return value


def _check_words(host: Host) -> None:
    if host.backend not in BACKENDS:
        raise unknown("backend", host.backend, BACKENDS)
    if host.gpu and host.gpu not in PROBES:
        raise unknown("gpu", host.gpu, PROBES)
    if host.platform and host.platform not in PLATFORMS:
        raise unknown("platform", host.platform, PLATFORMS)
    if host.threads < 1:
        raise CannotRun("threads should be at least 1")
    names = [("package", host.package), ("distribution", host.project)]
    names += [(key, name) for key in ("companions", "extras") for name in getattr(host, key)]
    for key, name in names:
        if not re.fullmatch(r"[\w.-]+", name):
            raise CannotRun(f"{key} should be a bare name such as torch, not {name!r}")
    for key, parse, texts, example in (
        ("oldest", Version, [host.oldest], "a version such as 2.3.0"),
        ("python", SpecifierSet, [host.python], "a range such as <3.13"),
        ("requires", Requirement, host.requires, "requirements such as numpy<2"),
        ("build_requires", Requirement, host.build_requires, "requirements such as cmake>=3"),
        ("device", re.compile, [host.device], "a regular expression such as H100|H200"),
    ):
        for text in texts:
            try:
                parse(text)
            except (ValueError, re.error):
                raise CannotRun(f"{key} should hold {example}, not {text!r}") from None


def _check_sources(host: Host) -> None:
    for key in ("index", "nightlies", "requires_index"):
        if (url := getattr(host, key)) and not re.match(r"(https?|file)://", url):
            raise CannotRun(f"{key} should be an address that starts with https:// or file://")
    for key in ("from_source", "branch", "nightly_branch"):
        if getattr(host, key) and not host.repository:
            raise CannotRun(f"{key} needs the key repository")
