"""The overview: each machine's latest build with what is wrong in it, and the news."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from gemmwatch.commands.publish.board.series_history import CODES, SeriesHistory, change_as_json
from gemmwatch.history.overview import RECENT, OpSummary, main_summaries
from gemmwatch.ops.ids import SPELLINGS, default_fields
from gemmwatch.ops.op_table import OPS
from gemmwatch.output import history as words

_STRIP = 16  # builds in a cell
_LISTED = 60  # changes in a section, findings and problems; a series' own pages have them all

Main = dict[int, SeriesHistory]
"""The series that the overview shows, by their numbers and the worst first."""


def main_of(histories: Sequence[SeriesHistory]) -> Main:
    numbers = {history.series: number for number, history in enumerate(histories)}
    shown = main_summaries([history.summary for history in histories])
    return {numbers[each.series]: histories[numbers[each.series]] for each in shown}


def overview(
    histories: Sequence[SeriesHistory], problems: Sequence[str], now: datetime
) -> dict[str, Any]:
    main = main_of(histories)
    numbers = {history.series: number for number, history in main.items()}
    news = [
        [name, [change_as_json(c) | {"series": numbers[t]} for t, c in found[:_LISTED]], len(found)]
        for name, found in words.sections(history.summary for history in main.values()).items()
    ]
    return {
        "published": f"{now:%Y-%m-%d %H:%M} UTC",
        "recent": RECENT,
        "verdicts": [[verdict, *words.VERDICTS[verdict]] for verdict in CODES],
        "spellings": list(SPELLINGS.items()),
        "ops": [
            [
                name,
                {"required": op.required, "grouped": op.grouped, "defaults": default_fields(name)},
            ]
            for name, op in OPS.items()
        ],
        "series": list(map(_series, histories)),
        "main": list(main),
        "news": news,
        "problems": [problems[:_LISTED], len(problems)],
    }


def _series(history: SeriesHistory) -> dict[str, Any]:
    series, summary, newest = history.series, history.summary, history.summary.newest
    return {
        "id": series.name,
        "name": words.series_name(series),
        "machine": series.machine,
        "host": series.host,
        "package": series.package,
        "kernels": newest.run.platform.kernels,
        "kind": series.kind,
        "device": newest.run.platform.device,
        "build": newest.build,
        "date": newest.date,
        "overdue": series.overdue and series.overdue.isoformat(),
        "silence": words.silence(series),
        "lag": words.lag(series),
        "shown": [
            vars(each.finding)
            | {"verdict": each.verdict, "example": each.ids[0], "size": len(each.ids)}
            | {"build": each.snapshot.build}
            for each in summary.shown[:_LISTED]
        ],
        "cells": [_cell(history, cell) for cell in summary.cells.values()],
    }


def _cell(history: SeriesHistory, cell: OpSummary) -> dict[str, Any]:
    strip = history.ops[cell.op][-_STRIP:]
    first = len(history.series.snapshots) - len(strip)
    own = (change for change in history.changes if change.finding.op == cell.op)
    breaks = {change.after.place - first for change in own if change.breaks}
    about = {"op": cell.op, "strip": strip, "breaks": [at for at in sorted(breaks) if at >= 0]}
    return vars(words.cell_text(cell)) | about
