"""Install builds and start a session on each."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from gemmwatch.builds.build import Build, BuildUnavailable
from gemmwatch.builds.choosing import Catalogue
from gemmwatch.builds.environments import Environment, prepare
from gemmwatch.errors import CannotRun
from gemmwatch.runner.session import Session


@contextmanager
def live(
    catalogue: Catalogue, builds: Sequence[Build], timeout: float | None
) -> Iterator[list[tuple[Session, Build]]]:
    """A session on each build, and the build with all that installing it has told."""
    with ExitStack() as stack:
        started = []
        for build in builds:
            environment = stack.enter_context(prepare(catalogue, build))
            started.append((stack.enter_context(Session(environment.target, timeout)), environment))
        for session, environment in started:
            confirm_started(session, environment)
        yield [(session, environment.build) for session, environment in started]


def confirm_started(session: Session, environment: Environment) -> None:
    """Waits for the worker, which must run the environment's build."""
    try:
        platform = session.platform
    except CannotRun as error:
        raise BuildUnavailable(f"{environment.build.name} does not run: {error}") from error
    environment.confirm(platform)
