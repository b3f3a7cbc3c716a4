"""A series' whole history: its builds, a strip for each op and finding, and every change."""

import shlex
import zlib
from dataclasses import dataclass, replace
from typing import Any

from gemmwatch.history.changes import Change, newest_first
from gemmwatch.history.finding_keys import FindingIndex, FindingKey
from gemmwatch.history.flips import verdict_changes
from gemmwatch.history.overview import Summary, ops_of, summarise
from gemmwatch.history.series import Series, Snapshot, differences
from gemmwatch.history.steps import Fit, speed_changes
from gemmwatch.history.verdicts import Strips, Verdict, of_op, strips_of
from gemmwatch.output.history import build_options, change_text
from gemmwatch.records.severity import Direction

CODES = {verdict: code for code, verdict in enumerate(Verdict)}


@dataclass(frozen=True)
class SeriesHistory:
    series: Series
    summary: Summary
    strips: Strips
    changes: list[Change]
    ops: dict[str, list[int]]
    """Each op that has ever run here, with the code of its verdict on each build."""
    examples: dict[FindingKey, tuple[str, Snapshot]]
    """Of each finding, its best case on the last build that showed it."""


def history_of(series: Series, index: FindingIndex, fit: Fit) -> SeriesHistory:
    """Recent steps are the summary's, so that the board agrees with `gemmwatch status`."""
    summary, strips = summarise(series, index), strips_of(series.snapshots, index)
    older = [c for c in speed_changes(series.snapshots, fit) if c.after.place < summary.recent]
    changes = [*verdict_changes(series.snapshots, index, strips), *older, *summary.steps]
    examples = {}
    for finding, strip in strips.items():
        last = next(snapshot for snapshot in reversed(strip) if strip[snapshot].failed)
        examples[finding] = index.examples(finding, last)[0], last
    ops = {op: [CODES[of_op(s, op)] for s in series.snapshots] for op in ops_of(series.snapshots)}
    return SeriesHistory(series, summary, strips, newest_first(changes), ops, examples)


def as_json(history: SeriesHistory) -> dict[str, Any]:
    snapshots = history.series.snapshots
    chance = {c.finding for c in history.changes if c.direction is Direction.INTERMITTENT}
    earlier = (snapshots[0], *snapshots)
    return {
        "builds": [
            {
                "name": snapshot.build,
                "date": snapshot.date,
                "gap": snapshot.gap,
                "changed": differences(before.run, snapshot.run),
                "options": shlex.join(build_options(snapshot.run)),
                "partial": [op for op in history.ops if op not in snapshot.whole],
                "timed": any(record.timing for record in snapshot.records.values()),
            }
            for before, snapshot in zip(earlier, snapshots, strict=False)
        ],
        "ops": list(history.ops.items()),
        "findings": [
            vars(finding)
            | {
                "verdicts": [CODES[mark.verdict] for mark in strip.values()],
                "failed": [mark.failed for mark in strip.values()],
                "open": bool(strip[snapshots[-1]].unresolved),
                "urgency": strip[history.examples[finding][1]].urgency,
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
    return vars(change_text(change)) | {
        "key": key_of(change),
        "finding": [change.finding.op, change.finding.title],
        "build": shown.build,
        "after": change.after.build,
        "place": change.after.place,
        "size": len(change.moves),
        "sure": change.sure,
        "breaks": change.breaks,
    }


def key_of(change: Change) -> str:
    """Names it among the changes of its build, in an address that outlasts the next publishing."""
    about = change.direction, change.finding, change.before.build, change.confounders, change.sure
    return f"{zlib.crc32(repr(about).encode()):x}"


def changes_by_case(history: SeriesHistory) -> dict[str, list[Change]]:
    found: dict[str, list[Change]] = {}
    for change in history.changes:
        for move in change.moves:
            found.setdefault(move.id, []).append(replace(change, moves=(move,), unresolved=0))
    return found
