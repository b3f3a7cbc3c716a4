"""`gemmwatch bisect`."""

from typing import Annotated

import typer

from gemmwatch.cli import options
from gemmwatch.errors import CannotRun


def bisect(
    before: options.Before,
    after: options.After,
    host: options.Host,
    cases: options.Cases = None,
    case_files: options.CaseFiles = None,
    op: options.Ops = None,
    workaround: options.Workaround = None,
    kernel: options.Kernels = None,
    speed: Annotated[bool, typer.Option("--speed", help="Follow time, not verdicts.")] = False,
    results: options.Results = None,
    machine: options.Machine = None,
    timeout: options.Timeout = None,
    json: options.Json = None,
) -> None:
    """Name the builds between A and B that broke, fixed or slowed a case."""
    from gemmwatch.commands.bisect import output as report
    from gemmwatch.commands.bisect.bisection import Bisection
    from gemmwatch.commands.bisect.pool import BuildPool
    from gemmwatch.commands.bisect.speed import bisect_speed
    from gemmwatch.commands.bisect.verdicts import bisect_verdicts
    from gemmwatch.files import save_json
    from gemmwatch.runner.exclusion import exclusive

    options.require_outputs([json], *case_files or (), workaround, before, after)
    options.require_machine_name(machine)
    catalogue = options.catalogue(host, kernel)
    given, suite = options.subjects(cases, case_files, op), options.suite(op, workaround)
    builds = catalogue.span(f"{before}..{after}")
    if len(builds) < 2:
        raise CannotRun(f"both ends are {builds[0].name}; `compare` sets a build against itself")
    journal = options.journal(results)
    pool = BuildPool(catalogue, journal, machine, timeout, suite.workaround)
    with exclusive(), pool:
        bisection = Bisection(pool, builds)
        (bisect_speed if speed else bisect_verdicts)(bisection, suite, given)
    if json:
        save_json(report.as_json(bisection), json)
    print(report.as_text(bisection, speed, ["--host", host, *options.kernel_options(kernel)]))
