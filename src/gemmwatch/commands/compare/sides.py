"""Start the two sides of a comparison, each a build of some host or an environment that exists."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gemmwatch.builds.build import Build
from gemmwatch.builds.choosing import Catalogue
from gemmwatch.builds.environments import prepare
from gemmwatch.builds.interpreters import Target, find_python, inherited
from gemmwatch.errors import CannotRun
from gemmwatch.runner.opening import confirm_started
from gemmwatch.runner.session import Session

_PYTHON = "python:"


@dataclass(frozen=True)
class Side:
    name: str
    source: tuple[Catalogue, Build] | Target

    @classmethod
    def of(cls, text: str, catalogue: Catalogue | None, plain: Target) -> "Side":
        """Without a host, `plain` gives the backend and the kernels. `text` may be empty."""
        if not (text or catalogue):
            return cls(str(plain.backend), plain)
        path = text.removeprefix(_PYTHON)
        is_environment = path != text or (
            "/" in text and not text.endswith(".whl") and Path(text).expanduser().exists()
        )
        if catalogue:
            build = catalogue.resolve(_PYTHON + path if is_environment else text)
            return cls(build.name, (catalogue, build))
        if not is_environment:
            raise CannotRun(
                f"{text} needs a host to install it; add --host, such as --host cpu, "
                "or give an environment as python:PATH"
            )
        return cls(path, replace(plain, python=find_python(path), variables=inherited()))


@contextmanager
def started(sides: Sequence[Side], timeout: float | None) -> Iterator[list[Session]]:
    """The workers start side by side."""
    with ExitStack() as stack:
        sessions: list[Session] = []
        environments = []
        for side in sides:
            if isinstance(side.source, Target):
                target = side.source
            else:
                environments.append((len(sessions), stack.enter_context(prepare(*side.source))))
                target = environments[-1][1].target
            sessions.append(stack.enter_context(Session(target, timeout)))
        for place, environment in environments:
            confirm_started(sessions[place], environment)
        yield sessions
