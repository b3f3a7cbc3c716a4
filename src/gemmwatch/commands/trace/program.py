"""Run a program under the tracer, as its user would run it without."""

import json
import os
import resource
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NoReturn

from gemmwatch.commands.trace import log
from gemmwatch.commands.trace.trace import Event
from gemmwatch.errors import CannotRun

_STARTUP = Path(__file__).resolve().parent / "startup"
_POLL_SECONDS = 0.2
_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_GRACE_SECONDS = 2


def run_traced(command: Sequence[str], update: Callable[[list[Event]], None]) -> int:
    """The program's return code. `update` gets all events so far, whenever there are new ones."""
    with tempfile.TemporaryDirectory(prefix="gemmwatch-trace-") as folder:
        path = Path(folder, "log").absolute()
        path.touch()
        search = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
        variables = os.environ | {"PYTHONPATH": search, log.VARIABLE: str(path)}
        try:
            program = subprocess.Popen(command, env=variables, close_fds=False)
        except OSError as error:
            hint = f"; try: python {command[0]}" if command[0].endswith(".py") else ""
            raise CannotRun(f"cannot run {command[0]}: {error.strerror}{hint}") from error
        events: dict[bytes, Event] = {}
        with _passing_signals(program), path.open("rb") as file:
            while program.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    program.wait(_POLL_SECONDS)
                known = len(events)
                events.update(_new_events(file))
                if len(events) > known:
                    update(list(events.values()))
    return program.returncode


def _new_events(file: IO[bytes]) -> Iterator[tuple[bytes, Event]]:
    for line in iter(file.readline, b""):
        if not line.endswith(b"\n"):  # it is being written
            file.seek(-len(line), os.SEEK_CUR)
            return
        try:
            yield line, json.loads(line)
        except ValueError:
            yield b"", {"note": "calls whose record was cut short, as on a full disk"}


@contextmanager
def _passing_signals(program: "subprocess.Popen[bytes]") -> Iterator[None]:
    """Outlive the program, whatever is meant to end it."""

    def forward(number: int, frame: object) -> None:
        if number in _FORWARDED:
            program.send_signal(number)
        elif not _in_foreground():
            # A terminal signals the program itself. Another sender may have done so too, and a
            # second interrupt at once would cut the program's clean-up short.
            timer = threading.Timer(_GRACE_SECONDS, program.send_signal, [number])
            timer.daemon = True
            timer.start()

    before = {number: signal.signal(number, forward) for number in (*_FORWARDED, *_FROM_KEYBOARD)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def end_as(code: int) -> NoReturn:
    """End as the program did, by its signal if one killed it: shells and schedulers can tell."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the program's
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    raise SystemExit(code)
