"""`gemmwatch compare`."""

import re
from functools import partial
from itertools import takewhile
from typing import Annotated

import typer

from gemmwatch.cli import options, target
from gemmwatch.errors import CannotRun

_CASE = re.compile(r"\s*\w+\s*:\s*\w+\s*=")  # no build is written so


def compare(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[A B] [CASE]...",
            help="The older and the newer build, as --build takes them, and then any case ids.",
            show_default=False,
        ),
    ] = None,
    host: target.Host = None,
    case_files: options.CaseFiles = None,
    op: options.Ops = None,
    workaround: options.Workaround = None,
    kernel: options.Kernels = None,
    backend: target.Backend = None,
    build: options.Build = None,
    python: options.Python = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="For a pull request.")] = False,
    fail_on: Annotated[
        options.FailOn, typer.Option("--fail-on", help="With new, faults that A has too exit 0.")
    ] = options.FailOn.ANY,
    timeout: options.Timeout = None,
    json: options.Json = None,
) -> None:
    """Set two builds side by side: status, accuracy and speed.

    Without A and B, set --kernel, or the kernels of --host, beside the framework's own.
    """
    from gemmwatch.commands.compare import beside
    from gemmwatch.commands.compare import output as report
    from gemmwatch.commands.compare.comparison import compare
    from gemmwatch.files import save_json

    names = list(takewhile(lambda word: not _CASE.match(word), (words or [])[:2]))
    choice = target.TargetOptions(backend, host, build, python, kernel)
    options.require_outputs([json], *case_files or (), workaround, *names)
    given = options.subjects((words or [])[len(names) :], case_files, op)
    suite = options.suite(op, workaround)
    if len(names) == 2 and host and not (build or python):
        catalogue = options.catalogue(host, kernel)
        builds = catalogue.resolve(names[0]), catalogue.resolve(names[1])
        comparison = compare(catalogue, builds, suite, given, timeout)
        text = report.as_markdown(comparison) if markdown else report.as_text(comparison)
        exit_code = partial(comparison.exit_code, fail_on is options.FailOn.NEW)
    elif not names and (kernel or (host and options.catalogue(host).host.specs)):
        with choice.open(timeout) as opened:
            comparison = beside.beside_framework(opened.session, suite, given)
        text = beside.as_table(comparison, markdown)
        exit_code = partial(beside.exit_code, comparison)
    else:
        raise CannotRun(
            "give two builds and --host, without --build or --python; "
            "or give --kernel and no builds, to set it beside the framework's own"
        )
    if json:
        save_json(report.as_json(comparison), json)
    print(text)
    raise typer.Exit(exit_code())
