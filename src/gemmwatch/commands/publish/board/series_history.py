"""A series' whole history: its builds, a strip for each op and finding, and every change."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from gemmwatch.history.changes import Change, newest_first
from gemmwatch.history.finding_keys import FindingIndex, FindingKey
from gemmwatch.history.flips import verdict_changes
from gemmwatch.history.overview import Summary, ordered, summarise
from gemmwatch.history.series import Series, Snapshot, differences
from gemmwatch.history.steps import Fit, speed_changes
from gemmwatch.history.verdicts import Strips, Verdict, of_op, strips_of
from gemmwatch.output.history import change_text
from gemmwatch.records.severity import Direction

CODES = {verdict: code for code, verdict in enumerate(Verdict)}


@dataclass(frozen=True)
class SeriesHistory:
    series: Series
    summary: Summary
    strips: Strips
    changes: list[Change]
    examples: dict[FindingKey, tuple[str, Snapshot]]
    """Of each finding, its smallest case on the last build that showed it."""


def history_of(series: Series, index: FindingIndex, fit: Fit) -> SeriesHistory:
    """Recent steps are the summary's, so that the board agrees with `gemmwatch status`."""
    summary, strips = summarise(series, index), strips_of(series.snapshots, index)
    older = [c for c in speed_changes(series.snapshots, fit) if c.after.place < summary.recent]
    changes = [*verdict_changes(series.snapshots, index, strips), *older, *summary.steps]
    examples = {}
    for finding, strip in strips.items():
        last = next(snapshot for snapshot in reversed(strip) if strip[snapshot].failed)
        ids = (record.id for record in index.failures(last)[finding])
        examples[finding] = min(ids, key=lambda id: index.example_rank(finding, id, last)), last
    return SeriesHistory(series, summary, strips, newest_first(changes), examples)


def as_json(history: SeriesHistory) -> dict[str, Any]:
    snapshots = history.series.snapshots
    ops = ordered({op for snapshot in snapshots for op in snapshot.by_op})
    chance = Counter(c.finding for c in history.changes if c.direction is Direction.INTERMITTENT)
    earlier = (snapshots[0], *snapshots)
    return {
        "builds": [
            {
                "name": snapshot.build,
                "date": snapshot.date,
                "gap": snapshot.gap,
                "changed": differences(before.run, snapshot.run),
            }
            for before, snapshot in zip(earlier, snapshots, strict=False)
        ],
        "ops": [[op, [CODES[of_op(snapshot, op)] for snapshot in snapshots]] for op in ops],
        "findings": [
            vars(finding)
            | {
                "verdicts": [CODES[mark.verdict] for mark in strip.values()],
                "failed": [mark.failed for mark in strip.values()],
                "open": bool(strip[snapshots[-1]].unresolved),
                "intermittent": finding in chance,
                "example": history.examples[finding][0],
                "last": history.examples[finding][1].place,
            }
            for finding, strip in history.strips.items()
        ],
        "changes": [change_as_json(change) for change in history.changes],
    }


def change_as_json(change: Change) -> dict[str, Any]:
    """`build` is the side that shows the fault."""
    shown = change.before if change.direction is Direction.FIXED else change.after
    about = {"build": shown.build, "place": change.after.place, "sure": change.sure}
    return vars(change_text(change)) | about


def changes_by_case(history: SeriesHistory) -> dict[str, list[Change]]:
    found: dict[str, list[Change]] = {}
    for change in history.changes:
        for move in change.moves:
            found.setdefault(move.id, []).append(replace(change, moves=(move,), unresolved=0))
    return found
