"""`gemmwatch publish`."""

from pathlib import Path
from typing import Annotated

import typer

from gemmwatch.cli import options
from gemmwatch.errors import CannotRun


def publish(
    results: options.Results = None,
    out: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="A new folder, or an earlier site.")
    ] = Path("site"),
) -> None:
    """Build the board and asv's pages from the journal."""
    import os
    import shlex

    from gemmwatch.commands.publish import publishing
    from gemmwatch.output.history import NO_RESULTS
    from gemmwatch.suite.location import TEAM_VARIABLE, suite_root, team_root

    journal = options.journal(results)
    if not journal.files():
        raise CannotRun(f"{journal.folder}: {NO_RESULTS}")
    if team := team_root():  # asv looks for the reports from another folder
        os.environ[TEAM_VARIABLE] = str(team)
    publishing.publish(suite_root(), journal.folder, out)
    serve = shlex.join(["python3", "-m", "http.server", "-b", "127.0.0.1", "-d", str(out)])
    print(f"The board is {out / 'index.html'}. asv's graphs need a server: {serve}")
