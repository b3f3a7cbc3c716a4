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
    hosts: Annotated[
        list[str] | None,
        typer.Option("--host", metavar="H", help="A file in hosts/. Give two for A's and B's."),
    ] = None,
    case_files: options.CaseFiles = None,
    op: options.Ops = None,
    workaround: options.Workaround = None,
    kernel: options.Kernels = None,
    backends: Annotated[
        list[str] | None,
        typer.Option("--backend", metavar="B", help="Without a host. Give two for A's and B's."),
    ] = None,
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

    With two hosts or two backends, A and B may be left out. Each host then gives its default
    build, and each backend runs in this environment.

    Otherwise, without A and B, set --kernel, or the kernels of --host, beside the framework's own.
    """
    from gemmwatch.builds.interpreters import Target
    from gemmwatch.commands.compare import beside
    from gemmwatch.commands.compare import output as report
    from gemmwatch.commands.compare.comparison import compare
    from gemmwatch.commands.compare.sides import Side, started
    from gemmwatch.files import save_json

    names = list(takewhile(lambda word: not _CASE.match(word), (words or [])[:2]))
    first, second = (
        target.TargetOptions(backend, host, build, python, kernel)
        for host, backend in zip(
            _of_each(hosts, "--host"), _of_each(backends, "--backend"), strict=True
        )
    )
    options.require_outputs([json], *case_files or (), workaround, *names)
    given = options.subjects((words or [])[len(names) :], case_files, op)
    suite = options.suite(op, workaround)
    if (len(names) == 2 or (not names and first != second)) and not (build or python):
        sides = [
            Side.of(
                name,
                options.catalogue(each.host, kernel) if each.host else None,
                Target(backend=each.backend, kernels=options.kernel_specs(kernel)),
            )
            for name, each in zip(names or ["", ""], (first, second), strict=True)
        ]
        with started(sides, timeout) as sessions:
            comparison = compare(sessions, (sides[0].name, sides[1].name), suite, given)
        text = report.as_markdown(comparison) if markdown else report.as_text(comparison)
        exit_code = partial(comparison.exit_code, fail_on is options.FailOn.NEW)
    elif (
        not names
        and first == second
        and (kernel or (first.host and options.catalogue(first.host).host.specs))
    ):
        with first.open(timeout) as opened:
            comparison = beside.beside_framework(opened.session, suite, given)
        text = beside.as_table(comparison, markdown)
        exit_code = partial(beside.exit_code, comparison)
    else:
        raise CannotRun(
            "give two builds and --host, two environments, or two hosts, without --build or "
            "--python; or give --kernel and no builds, to set it beside the framework's own"
        )
    if json:
        save_json(report.as_json(comparison), json)
    print(text)
    raise typer.Exit(exit_code())


def _of_each(values: list[str] | None, option: str) -> list[str | None]:
    """A's value and B's. One that is given once serves both."""
    if not values:
        return [None, None]
    if len(values) > 2:
        raise CannotRun(f"give {option} once for both sides, or twice for A and B")
    return [values[0], values[-1]]
