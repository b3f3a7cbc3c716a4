"""Fill an environment with uv: from an index, a wheel, or a commit that it builds first."""

import os
import shutil
import sysconfig
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from uv import find_uv_bin

from gemmwatch import progress
from gemmwatch.builds.build import Build, BuildUnavailable
from gemmwatch.builds.cache import cache_folder, changing, digest, hold
from gemmwatch.builds.choosing import Catalogue
from gemmwatch.builds.compiler_cache import cached_compilers
from gemmwatch.builds.hosts import Host
from gemmwatch.builds.interpreters import inherited
from gemmwatch.builds.preflight import require_programs
from gemmwatch.builds.programs import ProgramFailed, run_program
from gemmwatch.builds.pythons import python_of
from gemmwatch.builds.remembered import recall
from gemmwatch.builds.sources import user_sources
from gemmwatch.builds.toolkits import require_toolkit
from gemmwatch.errors import CannotRun
from gemmwatch.files import replace_text
from gemmwatch.privacy import without_login
from gemmwatch.records.versions import BuildKind

_IN_SOURCES = ("UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")


@dataclass(frozen=True)
class Installer:
    catalogue: Catalogue
    build: Build
    folder: Path

    def install(self) -> Build:
        """Returns the build with all that has become known of it."""
        require_programs(self.catalogue.host)
        if self.build.commit:
            require_toolkit(self.catalogue.host)
        # Never marked as used, so it goes once in each turnover of the cache, with what it hoards.
        try:
            with hold(self._downloads, used=False):
                shutil.rmtree(self.folder, ignore_errors=True)
                return self._install()
        except ProgramFailed as failure:
            shutil.rmtree(self.folder, ignore_errors=True)
            if failure.circumstance:  # any build would have failed, so none is stepped round
                raise CannotRun(
                    f"cannot install {self._title} in {cache_folder()} now, "
                    f"as {failure.circumstance}: {failure.summary}"
                ) from None
            log = cache_folder() / "logs" / f"{self.folder.name}.log"
            log.parent.mkdir(exist_ok=True)
            replace_text(log, str(failure))
            raise BuildUnavailable(
                f"cannot install {self._title}: {failure.summary}; the whole output is in {log}"
            ) from None

    def _install(self) -> Build:
        host, build = self.catalogue.host, self.build
        extras = f"[{','.join(host.extras)}]" if host.extras else ""
        if build.wheel:
            self._create()
            self._add(_requirement(build.wheel, extras))
        elif build.commit:
            with changing(self._kept):
                wheel = self._compiled()
                self._add(_requirement(wheel))
            build = replace(build, version=_version_of(wheel))
        elif build.kind is BuildKind.NIGHTLY and host.nightlies:
            with changing(self._kept):
                wheel = self._downloaded()
                seen = next((each for each in recall(host) if each == build), build)
                build = replace(seen, version=_version_of(wheel))
                self._create()
                self._add(_requirement(wheel, extras), *self._companions(build))
        else:
            build = self.catalogue.find(build)
            self._create()
            self._add(f"{host.project}{extras}=={build.version}", *self._companions(build))
        return build

    def _companions(self, build: Build) -> list[str]:
        return [f"{name}=={build.version}" for name in self.catalogue.host.companions]

    def _downloaded(self) -> Path:
        from gemmwatch.builds.transfer import download  # its HTTP stack takes 0.3 s to import

        if not (wheel := kept_wheel(self.catalogue.host, self.build)):
            build = self.catalogue.find(self.build)
            progress.say(f"Downloading {self._title}")
            self._kept.mkdir(exist_ok=True)
            wheel = download(build, self._kept, user_sources().only(self.catalogue.host.nightlies))
            if not wheel and build in self.catalogue.listed(BuildKind.NIGHTLY):
                raise BuildUnavailable(
                    f"the index lists {self._title} but does not serve {without_login(build.url)}; "
                    "choose another build"
                )
            if not wheel:
                raise self.catalogue.expired(self._title)
        return wheel

    def _compiled(self) -> Path:
        self._create()
        if wheel := kept_wheel(self.catalogue.host, self.build):
            return wheel
        progress.say(f"Building {self._title} from source")
        draft = self._kept / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        with self.catalogue.repository.checkout(self.build) as source:
            # The pins' headers must have the same path at every commit, or no object is reused.
            builder = replace(self, folder=self.folder.with_name(f"{source.name}-builder"))
            with changing(builder.folder):
                builder._compile(source, draft)
        made = next(draft.glob("*.whl"))
        return made.rename(self._kept / made.name)

    def _compile(self, source: Path, out: Path) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self._create_environment()
        beside_pins = ["--no-build-isolation"] if self.catalogue.host.build_requires else []
        options = ["--wheel", "--no-sources", "--out-dir", str(out), *beside_pins]
        with cached_compilers(self._variables) as variables:
            self._uv("build", *self._options, *options, str(source), variables=variables)

    def _create(self) -> None:
        progress.say(f"Installing {self._title}")
        self._create_environment()

    def _create_environment(self) -> None:
        """A package that compiles against the pins needs them in place first."""
        host = self.catalogue.host
        self._uv("venv", "--quiet", "--python", python_of(host).executable, str(self.folder))
        if host.build_requires:
            self._uv("pip", "install", *self._options, "--", *host.requires, *host.build_requires)

    def _add(self, *requirements: str) -> None:
        host = self.catalogue.host
        # uv would reuse an extension that it had compiled against other pins.
        compiling = ["--no-build-isolation", "--no-cache"] if host.build_requires else []
        self._uv("pip", "install", *self._options, *compiling, "--", *requirements, *host.requires)

    def _uv(self, *arguments: str, variables: dict[str, str] | None = None) -> None:
        command = [find_uv_bin(), "--color", "never", "--no-progress", *arguments]
        # In the cache, away from any project's uv settings.
        run_program(command, self.folder.parent, variables or self._variables)

    @property
    def _variables(self) -> dict[str, str]:
        host = self.catalogue.host
        own = [self.catalogue.index_of(self.build.kind), host.requires_index]
        variables = {name: value for name, value in inherited().items() if name not in _IN_SOURCES}
        variables = {"UV_CACHE_DIR": str(self._downloads), "UV_NO_WRAP": "1"} | variables
        variables |= user_sources().for_uv(first=[index for index in own if index])
        variables["PATH"] = os.pathsep.join([str(self.folder / "bin"), *os.get_exec_path()])
        place = {"base": str(self.folder), "py_version_short": python_of(host).minor}
        site = sysconfig.get_path("purelib", "venv", place)
        for name, value in host.build_variables.items():
            variables[name] = value.replace("{site-packages}", site)
        return variables

    @property
    def _options(self) -> list[str]:
        host = self.catalogue.host
        own = self.catalogue.index_of(self.build.kind) or host.requires_index
        offline = ["--no-index"] if user_sources().no_index and not own else []
        return ["--python", str(self.folder / "bin" / "python"), *offline]

    @property
    def _title(self) -> str:
        return f"{self.catalogue.host.package} {self.build.name}"

    @property
    def _downloads(self) -> Path:
        return cache_folder() / "uv" / "downloads"

    @property
    def _kept(self) -> Path:
        return _wheel_folder(self.catalogue.host, self.build)


def kept_wheel(host: Host, build: Build) -> Path | None:
    """The cached wheel of a nightly or a commit, which would be slow or impossible to get again."""
    files = _wheel_folder(host, build).glob("*")
    return next((file for file in files if file.name.endswith((".whl", ".tar.gz"))), None)


def _parsed(file: Path) -> tuple[str, Version]:
    return (parse_wheel_filename if file.suffix == ".whl" else parse_sdist_filename)(file.name)[:2]


def _version_of(file: Path) -> Version:
    return _parsed(file)[1]


def _requirement(file: Path, extras: str = "") -> str:
    """In a plain path, uv would take # for a comment and ; for a marker."""
    return f"{_parsed(file)[0]}{extras} @ {file.as_uri()}"


def _wheel_folder(host: Host, build: Build) -> Path:
    against = (host.requires, host.build_requires, host.channels) if host.build_requires else ()
    origin = (
        (build.commit, against, host.build_variables)
        if build.commit
        else without_login(host.nightlies)
    )
    key = digest((origin, python_of(host).cache_tag, sysconfig.get_platform()))
    return cache_folder() / "wheels" / f"{host.package}-{build.name}-{key}"
