"""`gemmwatch audit`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gemmwatch import progress
from gemmwatch.cli import options, target
from gemmwatch.cli.trace import Program
from gemmwatch.errors import CannotRun

if TYPE_CHECKING:
    from gemmwatch.auditing.report import Finding

_THREADS = "OPENBLAS_NUM_THREADS"


def audit(
    command: Program,
    json: options.Json = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep the operands of wrong calls, and replay scripts."),
    ] = None,
    every_call: Annotated[
        bool, typer.Option("--all", help="Judge every call, however long that takes.")
    ] = False,
) -> None:
    """Verify a PyTorch or MLX program's own matrix products while it runs."""
    variables = dict(os.environ)
    os.environ[_THREADS] = "1"  # idle threads of our NumPy would spin on the program's cores
    from gemmwatch.auditing import replay, wording
    from gemmwatch.commands.audit import auditing
    from gemmwatch.files import save_json

    os.environ.pop(_THREADS)
    os.environ.update(variables)
    options.require_outputs([json])
    if out:
        replay.prepare(out)
    report, code = auditing.audit(command, variables, every_call, out)
    try:
        if report.findings and report.findings[0].case:
            first = report.findings[0]
            progress.say("\n".join([_try_alone(first), *wording.next_step(first)]))
    finally:
        if json:
            save_json(wording.as_json(report, bool(out)) | {"program_exit_code": code}, json)
    raise typer.Exit(auditing.exit_code(report, code))


def _try_alone(finding: "Finding") -> str:
    from gemmwatch.auditing.wording import other_python
    from gemmwatch.commands.audit.auditing import try_alone

    try:
        with target.TargetOptions(finding.backend, python=other_python(finding)).open() as opened:
            return try_alone(finding, opened.session)
    except CannotRun as reason:
        return f"Its case could not be tried alone: {reason}"
