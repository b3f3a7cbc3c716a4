"""`gemmwatch check`."""

import secrets
from pathlib import Path
from typing import Annotated

import typer

from gemmwatch.backends.names import BACKENDS
from gemmwatch.cli import options
from gemmwatch.errors import CannotRun, unknown


def check(
    cases: options.Cases = None,
    case_files: options.CaseFiles = None,
    op: options.Ops = None,
    workaround: options.Workaround = None,
    backend: Annotated[
        str | None, typer.Option(metavar="B", help=f"One of {', '.join(BACKENDS)}.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="H", help="Check a build of this host instead.")
    ] = None,
    build: options.Build = None,
    python: options.Python = None,
    production: Annotated[
        bool, typer.Option("--production", help="Add the benchmarks' model shapes.")
    ] = False,
    huge: Annotated[bool, typer.Option("--huge", help="Add cases past 2^32 elements.")] = False,
    fuzz: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="Go on with random cases.")
    ] = 0,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Of --fuzz.")] = None,
    fail_on: options.Failures = options.FailOn.ANY,
    timeout: options.Timeout = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every record.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
) -> None:
    """Judge the current environment on its best device. Nothing is recorded."""
    from gemmwatch.builds.interpreters import find_python, inherited
    from gemmwatch.measure.check import Selection, check
    from gemmwatch.measure.session import Session
    from gemmwatch.measure.worker import Target
    from gemmwatch.report import files, terminal
    from gemmwatch.report.progress import StderrProgress

    if backend is not None and backend not in BACKENDS:
        raise unknown("backend", backend, BACKENDS)
    if backend and host:
        raise CannotRun("a host has its own backend; give --host or --backend, not both")
    text = options.build_text(build, python)
    if build and not host:
        raise CannotRun("--build needs a host to install it; add --host, such as --host cpu")
    options.require_writable(json, junit)
    seed = secrets.randbelow(1 << 32) if seed is None else seed
    selection = Selection(options.subjects(cases, case_files), production, huge, fuzz, seed)
    suite, progress = options.suite(op, workaround), StderrProgress()

    environment, target = None, Target(backend=backend)
    rerun = ["--backend", backend] if backend else []
    if host:
        from gemmwatch.builds.choosing import Catalogue
        from gemmwatch.builds.environments import prepare
        from gemmwatch.builds.hosts import load_host

        catalogue = Catalogue(load_host(suite.root, host))
        environment = prepare(catalogue, catalogue.resolve(text), progress.say)
        target, rerun = environment.target, ["--host", host, "--build", environment.build.spec]
    elif python is not None:
        target = Target(find_python(python), backend, inherited())
        rerun += ["--python", python]
    with Session(target, timeout) as session:
        if environment:
            environment.confirm(session.platform)
        outcome = check(session, suite, selection, progress)

    only_new = fail_on is options.FailOn.NEW
    if json:
        files.write_json(outcome, json)
    if junit:
        files.write_junit(outcome, junit, only_new)
    terminal.show(outcome, rerun)
    raise typer.Exit(outcome.exit_code(only_new))
