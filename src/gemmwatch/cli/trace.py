"""`gemmwatch trace`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from gemmwatch.cli import options

Program = Annotated[
    list[str],
    typer.Argument(metavar="-- COMMAND...", help="The program, such as: python script.py"),
]


def trace(
    command: Program,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The case file.")] = Path("cases.txt"),
) -> None:
    """Record a PyTorch or MLX program's matrix products, for --cases.

    The program runs as it would alone, and its exit code is this command's.
    """
    from gemmwatch.commands.trace.output import CaseFile
    from gemmwatch.commands.trace.trace import trace_of
    from gemmwatch.programs.program import end_as, run_watched

    options.require_outputs([out])
    file = CaseFile(out)
    code, _ = run_watched(command, os.environ, lambda events: file.update(trace_of(events)))
    file.close()
    end_as(code)
