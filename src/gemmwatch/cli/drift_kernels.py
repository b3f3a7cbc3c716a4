"""`gemmwatch drift kernels`."""

from typing import Annotated

import typer

from gemmwatch.cli import options

_SIDE = "A file of `check --json`, a journal's .jsonl, or MACHINE/HOST/BUILD or a part of that."


def kernels(
    first: Annotated[str, typer.Argument(metavar="A", help=_SIDE)],
    second: Annotated[
        str | None,
        typer.Argument(metavar="[B]", help="Without it, only A's batch invariance is shown."),
    ] = None,
    op: options.Ops = None,
    results: options.Results = None,
    json: options.Json = None,
) -> None:
    """Show which kernels give other bits on two machines, backends or builds."""
    from gemmwatch.commands.drift.kernels import output as report
    from gemmwatch.commands.drift.kernels.comparison import Agreement, compare_sides
    from gemmwatch.commands.drift.kernels.sources import read_sides
    from gemmwatch.files import save_json
    from gemmwatch.suite.location import results_folder

    names = [first] if second is None else [first, second]
    options.require_outputs([json], *names)
    suite = options.suite(op)
    sides = read_sides(names, results or results_folder())
    sides = [side.only(suite.ops) for side in sides] if op else sides
    if second is None:
        drifts, failed = [], any(record.failed for record in sides[0].records.values())
    else:
        drifts = compare_sides(*sides)
        failed = any(drift.verdict in (Agreement.BEYOND, Agreement.CRASHED) for drift in drifts)
    text = report.as_text(sides, drifts, suite.reports)
    if json:
        save_json(report.as_json(sides, drifts), json)
    print(text)
    raise typer.Exit(failed)
