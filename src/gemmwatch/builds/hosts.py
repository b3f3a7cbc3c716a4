"""Host files, each of which says what to install and on what kind of computer."""

import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gemmwatch.backends.names import BACKENDS
from gemmwatch.builds.kernel_specs import KernelSpec
from gemmwatch.devices.gpus import PROBES
from gemmwatch.errors import CannotRun, chosen, unknown
from gemmwatch.ops.options import ModeName
from gemmwatch.privacy import escape_logins, without_login, without_secrets
from gemmwatch.typed import convert

PLATFORMS = ("linux", "linux-aarch64", "linux-x86_64", "macos", "macos-arm64", "macos-x86_64")

# ml_dtypes 0.7.0 takes 0.4 s to import, which every new worker would pay.
_WORKER_NEEDS = {"numpy": "numpy>=1.26", "ml-dtypes": "ml_dtypes>=0.5,!=0.7.0"}
_DERIVED = ("name", "file", "specs")  # fields that are no keys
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
    kernels: list[str] = field(default_factory=list)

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

    requires: list[str] = field(default_factory=lambda: [*_WORKER_NEEDS.values()])
    build_requires: list[str] = field(default_factory=list)
    build_programs: list[str] = field(default_factory=list)
    build_variables: dict[str, str] = field(default_factory=dict)
    modes: list[str] = field(default_factory=list)
    threads: int = 2
    variables: dict[str, str] = field(default_factory=dict)

    file: str = ""
    """Its file, as messages name it."""
    specs: tuple[KernelSpec, ...] = ()
    """Where its `kernels` are."""

    @property
    def tracks_framework(self) -> bool:
        return self.package == BACKENDS[self.backend].framework

    def with_kernels(self, specs: Sequence[KernelSpec]) -> "Host":
        """Other kernels make it another host, so that their records form a series of their own."""
        if not specs or tuple(specs) == self.specs:
            return self
        name = "-".join([self.name, *(spec.name.replace(".", "-") for spec in specs)])
        return replace(self, name=name, specs=tuple(specs))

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


def _folder_of(path: Path) -> Path:
    """The folder from which the paths in a host file start."""
    parent = path.resolve().parent
    return parent.parent if parent.name == "hosts" else parent


def load_host(root: Path, name: str, team: Path | None = None) -> Host:
    """`name` is a file's path, or its stem in the team's hosts/ or else in that of `root`."""
    files = host_files(root) | (host_files(team) if team else {})
    if not (name in files or name.endswith(".toml") or os.sep in name):
        raise unknown("host", name, [*files, "a file such as hosts/team.toml"])
    path = files.get(name, Path(name).expanduser())
    if not path.is_file():
        raise CannotRun(f"there is no host file {name}")
    folder = _folder_of(path)
    try:
        host = _expanded(_converted(tomllib.loads(path.read_text("utf-8-sig")), path.stem))
        _check_words(host)
        _check_sources(host)
        specs = tuple(KernelSpec.parse(text, folder) for text in host.kernels)
    except UnicodeDecodeError:
        raise CannotRun(f"{path}: a TOML file must be saved as UTF-8") from None
    except (CannotRun, ValueError) as error:
        raise CannotRun(f"{path}: {without_secrets(str(error))}") from None
    if host.repository and ":" not in host.repository:
        host = replace(
            host, repository=str((folder / Path(host.repository).expanduser()).resolve())
        )
    pinned = {canonicalize_name(Requirement(text).name) for text in host.requires}
    if pinned and not host.tracks_framework:  # its author thinks of the framework, and not of us
        needed = [text for package, text in _WORKER_NEEDS.items() if package not in pinned]
        host = replace(host, requires=host.requires + needed)
    return replace(host, file=f"hosts/{path.name}" if name in files else name, specs=specs)


def _converted(table: dict[str, Any], name: str) -> Host:
    keys = [key.name for key in fields(Host) if key.name not in _DERIVED]
    if "name" in table:
        raise CannotRun("a host takes its name from its file; remove the key name")
    if strays := [key for key in table if key not in keys]:
        raise unknown("key", strays[0], keys)
    return convert({"name": name, **table}, Host)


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
    if "." in host.name:
        raise CannotRun("a host takes its name from its file, and the name cannot hold a dot")
    for mode in host.modes:
        chosen("mode", mode, ModeName)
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
