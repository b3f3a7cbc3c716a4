"""`gemmwatch compare`."""

from typing import Annotated

import typer

from gemmwatch.cli import options


def compare(
    before: options.Before,
    after: options.After,
    host: options.Host,
    cases: options.Cases = None,
    case_files: options.CaseFiles = None,
    op: options.Ops = None,
    workaround: options.Workaround = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="For a pull request.")] = False,
    fail_on: Annotated[
        options.FailOn, typer.Option("--fail-on", help="With new, faults that A has too exit 0.")
    ] = options.FailOn.ANY,
    timeout: options.Timeout = None,
    json: options.Json = None,
) -> None:
    """Set two builds side by side: status, accuracy and speed."""
    from gemmwatch.commands.compare import output as report
    from gemmwatch.commands.compare.comparison import compare
    from gemmwatch.files import save_json

    options.require_outputs([json], *case_files or (), workaround, before, after)
    given, suite = options.subjects(cases, case_files, op), options.suite(op, workaround)
    catalogue = options.catalogue(host)
    builds = catalogue.resolve(before), catalogue.resolve(after)
    comparison = compare(catalogue, builds, suite, given, timeout)
    if json:
        save_json(report.as_json(comparison), json)
    print(report.as_markdown(comparison) if markdown else report.as_text(comparison))
    raise typer.Exit(comparison.exit_code(fail_on is options.FailOn.NEW))
