"""Where cases run: the options --backend, --host, --build and --python, which commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

import typer

from gemmwatch.backends.names import BACKENDS
from gemmwatch.cli import options
from gemmwatch.errors import CannotRun, unknown

if TYPE_CHECKING:
    from gemmwatch.builds.environments import Environment
    from gemmwatch.runner.session import Session
    from gemmwatch.suite.workarounds import Workaround

Backend = Annotated[
    str | None, typer.Option("--backend", metavar="B", help=f"One of {', '.join(BACKENDS)}.")
]
Host = Annotated[
    str | None, typer.Option("--host", metavar="H", help="Use a build of this host instead.")
]


@dataclass(frozen=True)
class Opened:
    session: "Session"
    rerun: list[str]
    """The options with which another command finds the same environment."""
    environment: "Environment | None"
    """The installed build, if --host was given."""


@dataclass(frozen=True)
class TargetOptions:
    """Making one checks the options, and starts nothing."""

    backend: str | None = None
    host: str | None = None
    build: str | None = None
    python: str | None = None
    kernels: list[str] | None = None

    def __post_init__(self) -> None:
        if self.backend is not None and self.backend not in BACKENDS:
            raise unknown("backend", self.backend, BACKENDS)
        if self.backend and self.host:
            raise CannotRun("a host has its own backend; give --host or --backend, not both")
        options.build_text(self.build, self.python)
        options.join_team(self.host)
        if self.build and not self.host:
            raise CannotRun("--build needs a host to install it; add --host, such as --host cpu")

        options.kernel_specs(self.kernels)

    @contextmanager
    def open(
        self, timeout: float | None = None, workaround: "Workaround | None" = None
    ) -> Iterator[Opened]:
        """Install the build if need be, and start a session in it."""
        from gemmwatch.builds.interpreters import Target, find_python, inherited
        from gemmwatch.runner.session import Session

        environment, target = None, Target(backend=self.backend)
        rerun = ["--backend", self.backend] if self.backend else []
        if self.host:
            from gemmwatch.builds.environments import prepare

            catalogue = options.catalogue(self.host, self.kernels)
            build = catalogue.resolve(options.build_text(self.build, self.python))
            environment = prepare(catalogue, build)
            target = environment.target
            rerun = ["--host", self.host, "--build", environment.build.spec]
        elif self.python is not None:
            target = Target(find_python(self.python), self.backend, inherited())
            rerun += ["--python", self.python]
        if not environment:
            target = replace(target, kernels=options.kernel_specs(self.kernels))
        rerun += options.kernel_options(self.kernels)
        with Session(target, timeout, workaround) as session:
            if environment:
                environment.confirm(session.platform)
            yield Opened(session, rerun, environment)
