"""`gemmwatch status`."""

from datetime import datetime
from typing import Annotated

import typer

from gemmwatch.cli import options
from gemmwatch.errors import CannotRun, unknown


def status(
    host: Annotated[
        str | None, typer.Option("--host", metavar="HOST", help="Only this host's machines.")
    ] = None,
    results: options.Results = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown, as for a CI job's summary.")
    ] = False,
    fail_on: Annotated[
        options.FailOn | None,
        typer.Option(
            "--fail-on",
            help="Exit 1 on a finding, a lost case or a slowdown. With new, known faults exit 0.",
        ),
    ] = None,
    json: options.Json = None,
) -> None:
    """Show each machine's newest recorded build, and what has changed lately."""
    from gemmwatch.commands.status import output as report
    from gemmwatch.commands.status.answer import as_json, is_red
    from gemmwatch.files import save_json
    from gemmwatch.history.finding_keys import FindingIndex
    from gemmwatch.history.overview import main_summaries, summarise
    from gemmwatch.history.series import series_of
    from gemmwatch.output.history import NO_RESULTS

    options.require_outputs([json])
    journal = options.journal(results)
    all_series = series_of(journal.entries())
    if not all_series:
        raise CannotRun(f"{journal.folder}: {NO_RESULTS}")
    chosen = [series for series in all_series if host in (None, series.host)]
    if not chosen:
        raise unknown("recorded host", str(host), sorted({series.host for series in all_series}))
    index = FindingIndex(options.suite(None).reports)
    summaries = main_summaries([summarise(series, index) for series in chosen])
    now = datetime.now().astimezone()
    if json:
        save_json(as_json(summaries, now, journal.problems), json)
    if markdown:
        print(report.as_markdown(summaries, now, journal.problems), end="")
    else:
        report.show(summaries, now)
    if fail_on and any(is_red(each, fail_on is options.FailOn.NEW) for each in summaries):
        raise typer.Exit(1)
