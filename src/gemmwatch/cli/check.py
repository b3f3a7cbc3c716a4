"""`gemmwatch check`."""

import secrets
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from gemmwatch.cli import options, target
from gemmwatch.errors import CannotRun, chosen
from gemmwatch.words import printable


def check(
    cases: options.Cases = None,
    case_files: options.CaseFiles = None,
    op: options.Ops = None,
    mode: Annotated[
        list[str] | None,
        typer.Option(
            "--mode", metavar="MODE", help="compile, autotune, graph or autocast; may be repeated."
        ),
    ] = None,
    workaround: options.Workaround = None,
    kernel: options.Kernels = None,
    backend: target.Backend = None,
    host: target.Host = None,
    build: options.Build = None,
    python: options.Python = None,
    production: Annotated[
        bool, typer.Option("--production", help="Add the benchmarks' model shapes.")
    ] = False,
    huge: Annotated[
        bool, typer.Option("--huge", help="Add cases past 2^31 and 2^32 elements.")
    ] = False,
    fuzz: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="Go on with random cases.")
    ] = 0,
    budget: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", min=0.1, help="Only the most telling cases that fit in it."
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Of --fuzz.")] = None,
    listing: Annotated[
        bool, typer.Option("--list", help="Print the ids that would run, and run nothing.")
    ] = False,
    scale: Annotated[
        str | None,
        typer.Option("--scale", metavar="S", help="cpu, laptop or server. Default: the device's."),
    ] = None,
    fail_on: options.Failures = options.FailOn.ANY,
    timeout: options.Timeout = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every record.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
) -> None:
    """Judge the current environment on its best device. Nothing is recorded."""
    from gemmwatch.commands.check import files
    from gemmwatch.commands.check.selection import Selection, check
    from gemmwatch.ops.options import ModeName
    from gemmwatch.output import terminal
    from gemmwatch.records.record import Scale
    from gemmwatch.suite.case_files import read_coverage

    choice = target.TargetOptions(backend, host, build, python, kernel)
    options.require_outputs([json, junit], *case_files or (), workaround, build)
    seed = secrets.randbelow(1 << 32) if seed is None else seed
    size = None if scale is None else chosen("scale", scale, Scale)
    given = options.subjects(cases, case_files, op)
    selection = Selection(given, production, huge, fuzz, seed, size, budget)
    suite = options.suite(op, workaround)
    if mode:
        modes = (chosen("mode", name, ModeName) for name in dict.fromkeys(mode))
        suite = replace(suite, modes=tuple(modes))

    if listing:
        if fuzz or json or junit:
            raise CannotRun("--list runs nothing, so it takes no --fuzz, --json or --junit")
        if kernel or (host and options.catalogue(host).host.specs):  # its limits are in its file
            with choice.open(timeout) as opened:
                session = opened.session
                jobs = selection.jobs(session.suite_for_kernels(suite), session.platform.scale)
        else:
            jobs = selection.jobs(suite, Scale.CPU)
        ids = (job.id for job in jobs)
        typer.echo("\n".join(dict.fromkeys(ids)))
        return
    with choice.open(timeout) as opened:
        outcome = check(opened.session, opened.session.suite_for_kernels(suite), selection)

    only_new = fail_on is options.FailOn.NEW
    if json:
        files.write_json(outcome, json)
    if junit:
        files.write_junit(outcome, junit, only_new)
    terminal.show(outcome, opened.rerun + suite.options)
    for path in case_files or ():
        if coverage := read_coverage(path):
            typer.echo(f"In the program that {path} was traced from, {printable(coverage)}.")
    raise typer.Exit(outcome.exit_code(only_new))
