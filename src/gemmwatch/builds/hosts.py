"""Host files, each of which says what to install and on what kind of computer."""

import os
import re
import tomllib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gemmwatch.backends.names import BACKENDS
from gemmwatch.devices.gpus import PROBES
from gemmwatch.errors import CannotRun, unknown
from gemmwatch.privacy import escape_logins, without_login, without_secrets
from gemmwatch.typed import UnknownWord, convert_whole

PLATFORMS = ("linux", "linux-aarch64", "linux-x86_64", "macos", "macos-arm64", "macos-x86_64")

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
        table = tomllib.loads(files[name].read_text("utf-8-sig"))
        host = _expanded(_converted(table, name))
        _check_words(host)
        _check_sources(host)
    except UnicodeDecodeError:
        raise CannotRun(f"{files[name]}: a TOML file must be saved as UTF-8") from None
    except (CannotRun, ValueError) as error:
        raise CannotRun(f"{files[name]}: {without_secrets(str(error))}") from None
    if host.repository and ":" not in host.repository:
        return replace(host, repository=str((root / Path(host.repository).expanduser()).resolve()))
    return host


def _converted(table: dict[str, Any], name: str) -> Host:
    if "name" in table:
        raise CannotRun("a host takes its name from its file; remove the key name")
    try:
        return convert_whole({"name": name, **table}, Host)
    except UnknownWord as error:
        raise unknown("key", error.word, [key.name for key in fields(Host)[1:]]) from None


def _expanded(host: Host) -> Host:
    """The host with the variables in its addresses replaced by their values."""
    addresses: dict[str, Any] = {
        key: escape_logins(_VARIABLE.sub(_value, getattr(host, key)))
        for key in ("index", "nightlies", "requires_index", "repository")
    }
    return replace(host, **addresses)


def _value(variable: re.Match[str]) -> str:
    """The value of ${NAME} or ${NAME:-default}, so that a token need not be committed."""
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
