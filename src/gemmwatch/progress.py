"""Progress on stderr: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_BAR_SECONDS = 0.1
_LINE_SECONDS = 5


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def track(label: str, total: int | None) -> Iterator[Callable[[str], None]]:
    """Drawn between cases only: a thread that redraws would disturb the timings."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    console = Console(stderr=True)
    case = Column(no_wrap=True, overflow="ellipsis", ratio=1)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[id]}", markup=False, table_column=case),
        console=console,
        auto_refresh=False,
        transient=True,
        expand=True,
        disable=not console.is_terminal,
    )
    task, done = bar.add_task(label, total=total, id=""), 0
    pause = _LINE_SECONDS if bar.disable else _BAR_SECONDS
    due = time.monotonic() + pause

    def advance(id: str) -> None:
        nonlocal done, due
        done += 1
        if time.monotonic() >= due:
            bar.update(task, completed=done, id=id, refresh=True)
            if bar.disable:
                say(f"{label}: {done}" + (f" of {total}" if total else "") + " done")
            due = time.monotonic() + pause

    with bar:
        yield advance
