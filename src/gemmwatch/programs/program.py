"""Run a program with the hooks in it, as its user would run it without."""

import json
import os
import resource
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NoReturn

from gemmwatch.errors import CannotRun
from gemmwatch.hooks import imports
from gemmwatch.programs.calls import Event

NOTHING_IMPORTED = (
    "No watched process imported torch or MLX. Python's -I, -E and -S turn the hooks off, "
    "and so does a launcher that replaces PYTHONPATH."
)
_STARTUP = Path(imports.__file__).resolve().parent / "startup"
_POLL_SECONDS = 0.2
_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_GRACE_SECONDS = 2


def run_watched(
    command: Sequence[str],
    variables: Mapping[str, str],
    update: Callable[[list[Event]], None] = lambda events: None,
) -> tuple[int, list[Event]]:
    """Its return code and its log. `update` gets all events so far, whenever there are new ones."""
    with tempfile.TemporaryDirectory(prefix="gemmwatch-") as folder:
        path = Path(folder, "log").absolute()
        path.touch()
        search = os.pathsep.join(filter(None, [str(_STARTUP), variables.get("PYTHONPATH")]))
        variables = {**variables, "PYTHONPATH": search, imports.LOG_VARIABLE: str(path)}
        try:
            program = subprocess.Popen(command, env=variables, close_fds=False)
        except OSError as error:
            hint = f"; try: python {command[0]}" if command[0].endswith(".py") else ""
            raise CannotRun(f"cannot run {command[0]}: {error.strerror}{hint}") from error
        events: dict[object, Event] = {}
        with _passing_signals(program), path.open("rb") as file:
            while program.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    program.wait(_POLL_SECONDS)
                if new := read_events(file):
                    events |= new
                    update(list(events.values()))
    return program.returncode, list(events.values())


def read_events(file: IO[bytes]) -> dict[object, Event]:
    """The new ones, each once. A process's totals replace its earlier ones."""
    events: dict[object, Event] = {}
    for line in iter(file.readline, b""):
        if not line.endswith(b"\n"):  # it is being written
            file.seek(-len(line), os.SEEK_CUR)
            break
        try:
            event = json.loads(line)
        except ValueError:
            line, event = b"", {"unseen": "calls whose record was cut short, as on a full disk"}
        events[event.get("process", line)] = event
    return events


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
