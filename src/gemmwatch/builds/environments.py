"""One cached virtual environment per build."""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from packaging.utils import canonicalize_name
from packaging.version import Version

from gemmwatch.backends.names import switches
from gemmwatch.builds import cache
from gemmwatch.builds.build import Build, BuildUnavailable
from gemmwatch.builds.choosing import Catalogue
from gemmwatch.builds.hosts import Host
from gemmwatch.builds.installing import Installer
from gemmwatch.builds.interpreters import Target, inherited
from gemmwatch.builds.local import python_version
from gemmwatch.builds.preflight import agrees
from gemmwatch.builds.pythons import python_of
from gemmwatch.builds.sources import user_sources
from gemmwatch.devices import machine
from gemmwatch.devices.gpus import Hardware
from gemmwatch.errors import CannotRun
from gemmwatch.files import replace_text
from gemmwatch.privacy import scrub, without_login
from gemmwatch.records.record import Platform

_THREAD_VARIABLES = (
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_FINISHED = "gemmwatch.json"  # written last; holds the version and the date of release


@dataclass(frozen=True)
class Environment(AbstractContextManager["Environment"]):
    """Safe from eviction until it leaves its `with` block or is dropped."""

    host: Host
    build: Build
    """The build with its whole version and, if known, its date of release."""
    device: Hardware
    python: Path
    hold: BinaryIO | None = None

    def __exit__(self, *_: object) -> None:
        if self.hold:
            self.hold.close()

    @property
    def target(self) -> Target:
        host = self.host
        package = (host.package, host.project) if host.specs and not host.tracks_framework else None
        return Target(self.python, host.backend, variables(host), host.specs, package)

    def confirm(self, platform: Platform) -> None:
        """Refuse to file one build's results under another's name, or one device's."""
        host, wanted = self.host, self.build.version
        same = canonicalize_name(platform.package) == canonicalize_name(host.package)
        # A vendor may give the module one version and its metadata another.
        if same and wanted and not self.build.python:
            same = Version(platform.version.partition("+")[0]) == Version(wanted.public)
        if not same:
            raise BuildUnavailable(
                f"the environment for {host.package} {self.build.name} runs {platform.package} "
                f"{platform.version}; check the wheel and {host.file}"
            )
        if host.gpu and not agrees(self.device, platform.device):
            raise CannotRun(
                f"{host.name} found {self.device}, but {host.package} runs on {platform.device}; "
                "leave only one kind of GPU visible"
            )


def variables(host: Host) -> dict[str, str]:
    """The environment variables of a worker on this host."""
    threads = dict.fromkeys(_THREAD_VARIABLES, str(min(host.threads, machine.cores())))
    return inherited() | threads | {"OMP_WAIT_POLICY": "PASSIVE"} | host.variables


def pins(host: Host, build: Build | None = None) -> dict[str, str]:
    """What records must share, beyond their build and machine, to be comparable."""
    given = build and build.python
    found = {
        "backend": host.backend,
        "python": python_version(host, given) if given else python_of(host).minor,
        "requires": " ".join(map(_public, sorted([*host.requires, *host.extras]))),
        "variables": cache.digest(sorted(host.variables.items())),
    } | switches(variables(host), host.backend)
    if host.specs:
        found["kernels"] = " ".join(f"{spec.label}@{spec.digest}" for spec in host.specs)
    if given:
        return found | {"requires": "as found"}
    if host.channels:
        found["channels"] = cache.digest(host.channels)
    if build and build.commit and (host.build_requires or host.build_variables):
        found["compiled"] = cache.digest((host.build_requires, host.build_variables))
    return found


def _public(requirement: str) -> str:
    """A requirement's address must read alike for every user, as it labels a configuration."""
    return scrub(requirement) if "file:" in requirement else without_login(requirement)


def prepare(catalogue: Catalogue, build: Build) -> Environment:
    """The build's environment, installed if the cache lacks it."""
    host, device = catalogue.host, catalogue.device
    if build.python:
        return Environment(host, build, device, build.python)
    cache.limit()  # a bad one should show before the download
    folder = _folder(catalogue, build)
    with cache.changing(folder):
        if not (installed := _installed(folder, build)):
            installed = Installer(catalogue, build, folder).install()
            stamp = [str(installed.version), installed.released]
            replace_text(folder / _FINISHED, json.dumps(stamp))
            cache.trim()
        typed_variant = build.version and build.version.local and not build.url
        if typed_variant and build.version != installed.version:
            raise BuildUnavailable(
                f"{host.package} {build.version} cannot be installed here; "
                f"the nearest build is {installed.version}"
            )
        return Environment(host, installed, device, folder / "bin" / "python", cache.hold(folder))


def is_installed(catalogue: Catalogue, build: Build) -> bool:
    return _installed(_folder(catalogue, build), build) is not None


def _folder(catalogue: Catalogue, build: Build) -> Path:
    host = catalogue.host
    packages = (host.project, host.companions, host.extras, host.requires)
    recipe = (packages, host.build_requires, host.build_variables)
    sources = catalogue.index_of(build.kind), host.requires_index, user_sources()
    origin = without_login(repr(sources))
    python = python_of(host)
    key = cache.digest((recipe, origin, python.build, python.prefix))
    return cache.cache_folder() / "environments" / f"{host.package}-{build.name}-{key}"


def _installed(folder: Path, build: Build) -> Build | None:
    try:
        version, released = json.loads((folder / _FINISHED).read_text())
    except (FileNotFoundError, ValueError):
        return None
    runs = (folder / "bin" / "python").exists()
    return replace(build, version=Version(version), released=released) if runs else None
