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
) -> None:
    """Show each machine's newest recorded build, and what has changed lately."""
    from gemmwatch.commands.status import output as report
    from gemmwatch.history.finding_keys import FindingIndex
    from gemmwatch.history.overview import main_summaries, summarise
    from gemmwatch.history.series import series_of
    from gemmwatch.output.history import NO_RESULTS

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
    if markdown:
        print(report.as_markdown(summaries, now, journal.problems), end="")
    else:
        report.show(summaries, now)
