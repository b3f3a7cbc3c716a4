"""`gemmwatch trace`."""

from pathlib import Path
from typing import Annotated

import typer

from gemmwatch.cli import options


def trace(
    command: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND...", help="The program, such as: python script.py"),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The case file.")] = Path("cases.txt"),
) -> None:
    """Record a PyTorch program's linear and grouped_mm calls, for --cases.

    The program runs as it would alone, and its exit code is this command's.
    """
    from gemmwatch.commands.trace.output import CaseFile
    from gemmwatch.commands.trace.program import end_as, run_traced
    from gemmwatch.commands.trace.trace import trace_of

    options.require_outputs([out])
    file = CaseFile(out)
    code = run_traced(command, lambda events: file.update(trace_of(events)))
    file.close()
    end_as(code)
