"""Write the board into a site that asv has built. docs/board.md describes it."""

import json
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from importlib.resources import files
from pathlib import Path

from gemmwatch.commands.publish.board import catalogue, front, known_faults, records, series_history
from gemmwatch.commands.publish.board.asv_graphs import AsvGraphs
from gemmwatch.history.finding_keys import FindingIndex
from gemmwatch.history.series import series_of
from gemmwatch.journal.storage import Entry
from gemmwatch.suite.reports import Report
from gemmwatch.suite.workarounds import Workaround

_TO_THE_BOARD = '<script src="board/from-asv.js"></script>\n</body>'


def write(
    site: Path,
    entries: Sequence[Entry],
    problems: Sequence[str],
    reports: Sequence[Report],
    workarounds: Mapping[str, Workaround],
    graphs: AsvGraphs,
) -> list[series_history.SeriesHistory]:
    """`problems` grows as `entries` are read. The board takes the place of asv's first page."""
    folder, edition = site / "board", secrets.token_hex(4)
    (folder / "data").mkdir(parents=True)

    def save(name: str, content: object) -> None:
        """As a script, because a page from file:// may not fetch."""
        text = json.dumps([edition, name, content], separators=(",", ":"), check_circular=False)
        (folder / "data" / f"{name}.js").write_text(f"received({text[1:-1]});\n", "ascii")

    index = FindingIndex(reports)
    histories = [
        series_history.history_of(series, index, graphs.fit) for series in series_of(entries)
    ]
    for number, each in enumerate(histories):
        tables = records.Tables(each, index, graphs)
        save(f"{number}", series_history.as_json(each) | tables.contents())
        for name, content in tables.files():
            save(f"{number}-{name}", content)
        save(f"{number}-scanned", catalogue.scanned(each))
    main = front.main_of(histories)
    save("cases", catalogue.cases(histories))
    save("speeds", catalogue.speeds(main))
    save("known", known_faults.known(main, index, workarounds))
    save("overview", front.overview(histories, problems, datetime.now(timezone.utc)))

    theirs = (site / "index.html").read_text("utf-8")
    (site / "asv.html").write_text(theirs.replace("</body>", _TO_THE_BOARD), "utf-8")
    for asset in (files(__package__) / "static").iterdir():
        target = site if asset.name == "index.html" else folder
        text = asset.read_text("utf-8").replace("{edition}", edition)
        (target / asset.name).write_text(text, "utf-8")
    return histories
