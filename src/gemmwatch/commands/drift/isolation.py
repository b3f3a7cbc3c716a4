"""Run a model in a process of its own, as a faulty kernel may take its process with it."""

import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from gemmwatch.commands.drift.spelling import one_line
from gemmwatch.errors import CannotRun
from gemmwatch.process import Child, signal_name

P = ParamSpec("P")
T = TypeVar("T")


def apart(work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    with tempfile.TemporaryDirectory() as folder:
        request, reply = Path(folder, "request"), Path(folder, "reply")
        request.write_bytes(pickle.dumps((work, arguments, options)))
        # -P keeps a torch/ or mlx/ in the working directory from standing in for the library.
        command = [sys.executable, "-P", "-m", __name__, str(request), str(reply)]
        child = Child(command, stdout=sys.stderr)
        try:
            code = child.process.wait()
        finally:
            child.kill()
        if code or not reply.exists():
            cause = signal_name(-code) if code < 0 else f"status {code}"
            raise CannotRun(
                f"the model's process ended with {cause}, and nothing was recorded; "
                "unless memory ran out, `gemmwatch check` may find the kernel"
            )
        result: T | CannotRun = pickle.loads(reply.read_bytes())
    if isinstance(result, CannotRun):
        raise result
    return result


def _serve(request: Path, reply: Path) -> None:
    work, arguments, options = pickle.loads(request.read_bytes())
    try:
        result = work(*arguments, **options)
    except CannotRun as error:
        result = error
    except Exception as error:
        result = CannotRun(f"the model did not run: {type(error).__name__}: {one_line(str(error))}")
    reply.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _serve(*map(Path, sys.argv[1:]))
