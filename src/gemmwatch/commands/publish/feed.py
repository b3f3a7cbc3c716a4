"""An Atom feed of the confirmed changes of verdict and speed, on every machine."""

import html
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from urllib.parse import quote, urlencode

from asv.feed import FeedEntry, write_atom

from gemmwatch.commands.publish.board.series_history import SeriesHistory
from gemmwatch.history.changes import Change
from gemmwatch.history.series import Series
from gemmwatch.output.history import change_text, series_name
from gemmwatch.records.severity import Direction
from gemmwatch.words import printable

_NEWEST = 200  # entries; a reader that polls daily misses none
_UNCONFIRMED = (Direction.CHANGED, Direction.INTERMITTENT)


def write_feed(histories: Sequence[SeriesHistory], path: Path) -> None:
    changes = [
        (history.series, change)
        for history in histories
        for change in history.changes
        if change.sure and not change.confounders and change.direction not in _UNCONFIRMED
    ]
    changes.sort(key=lambda each: _found(each[1]), reverse=True)
    entries = [_entry(series, change) for series, change in changes[:_NEWEST]]
    write_atom(str(path), entries, "gemmwatch", "gemmwatch: confirmed changes", "gemmwatch.asv")


def _found(change: Change) -> datetime:
    """When both of its builds had been measured."""
    started = (
        each.origin((change.moves[0].id, "")).started for each in (change.before, change.after)
    )
    return max(map(datetime.fromisoformat, started)).astimezone(timezone.utc)


def _entry(series: Series, change: Change) -> FeedEntry:
    """Its id stays the same when more cases join the change, so a reader shows it once."""
    text = change_text(change)
    where = f"{series.package} {text.span} on {series_name(series)}"
    label = "" if change.of_speed else f"{text.label}, "
    lines = [f"{text.cases}, such as {text.example}: {text.detail}", *text.caveats, text.link]
    lines += [f"next: {command}" for command in text.commands[:1]]
    place = {"track": series.name, "id": text.example, "build": change.after.build}
    query = urlencode(place, quote_via=quote)  # the board reads a plus as itself
    return FeedEntry(
        title=printable(f"{text.op}: {label}{text.title}; {where}"),
        updated=_found(change),
        link=f"index.html#/case?{query}",
        content="<br>".join(html.escape(printable(line)) for line in lines if line),
        id_context=[series.name, change.after.build, str(change.direction), repr(change.finding)],
        id_date=datetime.fromisoformat(change.after.entries[0].run.dated),
    )
