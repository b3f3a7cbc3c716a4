"""Every case across machines, as each last measured it: for the search, and for speeds."""

from collections.abc import Iterator, Sequence
from typing import Any

from gemmwatch.commands.publish.board.front import Main
from gemmwatch.commands.publish.board.records import speed_of
from gemmwatch.commands.publish.board.series_history import CODES, SeriesHistory
from gemmwatch.history.series import Snapshot
from gemmwatch.history.verdicts import of_case
from gemmwatch.records.record import Record, Role, Status


def cases(histories: Sequence[SeriesHistory]) -> list[tuple[str, list[list[Any]]]]:
    """By id, each series with its verdict, and with the build if that is not its latest."""
    found: dict[str, list[list[Any]]] = {}
    for number, history in enumerate(histories):
        for snapshot, record in _latest(history):
            older = [] if snapshot is history.summary.newest else [snapshot.build]
            found.setdefault(record.id, []).append([number, CODES[of_case(record)], *older])
    return sorted(found.items())


def speeds(main: Main) -> list[tuple[str, list[dict[str, Any]]]]:
    """By id, the benchmarks that ran on each series' last full build or since."""
    found: dict[str, list[dict[str, Any]]] = {}
    for number, history in main.items():
        for snapshot, record in _latest(history):
            cell, timing = history.summary.cells.get(record.op), record.timing
            current = cell and (not cell.last_whole or snapshot.place >= cell.last_whole.place)
            if current and record.role is Role.TIMED and record.status is not Status.UNSUPPORTED:
                found.setdefault(record.id, []).append(
                    {
                        "series": number,
                        "build": snapshot.build,
                        "verdict": CODES[of_case(record)],
                        "emulated": record.emulated,
                        "bottleneck": timing and timing.bottleneck,
                        "disturbed": timing and timing.disturbed,
                        "speed": speed_of(record),
                    }
                )
    return sorted(found.items())


def scanned(history: SeriesHistory) -> list[tuple[str, list[str]]]:
    """For each op, its last scanned build and the shapes that passed. Only a search loads them."""
    found = []
    for op in history.ops:
        if last := next(
            (each for each in reversed(history.summary.window) if each.scanned(op)), None
        ):
            found.append((last.build, sorted(last.scanned(op))))
    return found


def _latest(history: SeriesHistory) -> Iterator[tuple[Snapshot, Record]]:
    """A case that failed once may have passed the scan since, which leaves no record of its own."""
    snapshots = history.series.snapshots
    variants = set[tuple[str, str]]().union(*(snapshot.records for snapshot in snapshots))
    for id in {id for id, _ in variants}:
        found = ((each, record) for each in reversed(snapshots) if (record := each.stock(id)))
        if (latest := next(found, None)) and latest[1].op in history.ops:
            yield latest
