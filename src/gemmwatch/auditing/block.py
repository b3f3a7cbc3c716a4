"""`with gemmwatch.audit():`, for a notebook or a part of a training loop."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gemmwatch import progress
from gemmwatch.auditing import replay, wording
from gemmwatch.auditing.judge import Judge
from gemmwatch.auditing.report import Finding, Report
from gemmwatch.auditing.server import serving
from gemmwatch.errors import CannotRun
from gemmwatch.hooks import imports
from gemmwatch.programs.program import read_events


def announce(finding: Finding) -> None:
    progress.say(f"gemmwatch audit: {wording.headline(finding)}")


@contextmanager
def audit(out: str | os.PathLike[str] | None = None, every_call: bool = False) -> Iterator[Report]:
    """Verify the products of all threads while the block runs, and print the findings at its end.

    The report that it gives is filled in by then. With `out`, that folder keeps the operands of
    wrong calls, with scripts that replay them. With `every_call`, nothing is sampled.
    """
    if imports.watches or os.getenv(imports.LOG_VARIABLE):
        raise CannotRun("this process is being audited or traced already; leave out one of the two")
    folder = None if out is None else Path(out)
    if folder:
        replay.prepare(folder)
    judge = Judge(every_call, folder, announce)
    with tempfile.NamedTemporaryFile(prefix="gemmwatch-") as log, serving(judge) as address:
        watch = imports.Watch(log.name, address)
        imports.watches.append(watch)
        try:
            with watch.undo:
                watch.start()
                yield judge.report
        finally:
            imports.watches.remove(watch)
            report = judge.conclude([*read_events(log).values()])
            last = wording.next_step(report.findings[0]) if report.findings else []
            progress.say("\n".join(["gemmwatch audit:", *wording.lines(report), *last]))
