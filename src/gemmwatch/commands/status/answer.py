"""The overview for a program: as JSON, and as an exit code."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from gemmwatch.history.changes import Change
from gemmwatch.history.overview import OpSummary, Summary
from gemmwatch.history.series import Series
from gemmwatch.output.history import cell_text, change_text
from gemmwatch.records.severity import Direction


def is_red(summary: Summary, only_new: bool) -> bool:
    """Whether the newest build has a finding, or a recent loss or slowdown still stands."""
    findings = [finding for cell in summary.cells.values() for finding in cell.findings]
    return any(not (only_new and finding.report) for finding in findings) or any(
        change.direction in (Direction.REMOVED, Direction.SLOWER)
        and change.sure
        and not change.confounders
        for change in summary.news
    )


def as_json(summaries: Sequence[Summary], now: datetime, problems: Sequence[str]) -> dict[str, Any]:
    return {
        "series": [
            _named(summary.series)
            | {
                "build": summary.newest.build,
                "stopped": bool(summary.series.overdue and now > summary.series.overdue),
                "behind": summary.series.behind,
                "ops": {op: _op(cell) for op, cell in summary.cells.items()},
            }
            for summary in summaries
        ],
        "changes": [
            _named(summary.series) | _change(change)
            for summary in summaries
            for change in summary.news
        ],
        "problems": list(problems),
    }


def _named(series: Series) -> dict[str, Any]:
    return {name: getattr(series, name) for name in ("machine", "host", "package", "kind")}


def _op(cell: OpSummary) -> dict[str, Any]:
    return {
        "verdict": cell.verdict,
        "cases": cell.cases,
        "failed": sum(cell.failed.values()),
        "findings": [{"title": each.title, "known": each.report} for each in cell.findings],
        "trend": cell_text(cell).trend,
    }


def _change(change: Change) -> dict[str, Any]:
    text = change_text(change)
    return {
        "direction": change.direction,
        "op": change.finding.op,
        "title": text.title,
        "known": text.report,
        "before": change.before.build,
        "after": change.after.build,
        "sure": change.sure,
        "confounders": change.confounders,
        "cases": [
            {"id": m.id, "was": m.was, "now": m.now, "ratio": m.ratio if change.of_speed else None}
            for m in change.moves
        ],
        "next": next(iter(text.commands), None),
    }
