"""The pages that span machines: the overview, and the known reports and workarounds."""

from collections.abc import Sequence
from datetime import datetime
from statistics import geometric_mean
from typing import Any

from gemmwatch.commands.publish.board.series_history import CODES, SeriesHistory, change_as_json
from gemmwatch.history.finding_keys import FindingIndex
from gemmwatch.history.known import (
    Exposure,
    ReportStanding,
    WorkaroundStanding,
    report_standings,
    workaround_standings,
)
from gemmwatch.history.overview import RECENT, main_summaries, ordered
from gemmwatch.history.verdicts import of_op
from gemmwatch.output import history as words
from gemmwatch.output.wording import confounded, count, times, trade
from gemmwatch.suite.workaround_results import WorkaroundVerdict, reports_of

_STRIP = 16  # builds in a cell
_LISTED = 60  # changes in a section, and problems; a series' own page has every change


def overview(
    histories: Sequence[SeriesHistory], problems: Sequence[str], now: datetime
) -> dict[str, Any]:
    main = _main(histories)
    numbers = {history.series: number for number, history in main.items()}
    news = [
        [name, [change_as_json(c) | {"series": numbers[t]} for t, c in found[:_LISTED]], len(found)]
        for name, found in words.sections(history.summary for history in main.values()).items()
    ]
    return {
        "published": f"{now:%Y-%m-%d %H:%M} UTC",
        "recent": RECENT,
        "verdicts": [[verdict, *words.VERDICTS[verdict]] for verdict in CODES],
        "ops": ordered({op for history in main.values() for op in history.summary.cells}),
        "series": [_series(history) | {"main": at in main} for at, history in enumerate(histories)],
        "news": news,
        "problems": [problems[:_LISTED], len(problems)],
    }


def _main(histories: Sequence[SeriesHistory]) -> dict[int, SeriesHistory]:
    shown = {
        summary.series for summary in main_summaries([history.summary for history in histories])
    }
    return {number: history for number, history in enumerate(histories) if history.series in shown}


def _series(history: SeriesHistory) -> dict[str, Any]:
    series, newest = history.series, history.summary.newest
    return {
        "id": series.name,
        "name": words.series_name(series),
        "machine": series.machine,
        "host": series.host,
        "package": series.package,
        "kind": series.kind,
        "device": newest.run.platform.device,
        "build": newest.build,
        "date": newest.date,
        "overdue": series.overdue and series.overdue.isoformat(),
        "silence": words.silence(series),
        "lag": words.lag(series),
        "cells": [
            vars(words.cell_text(cell))
            | {"op": op, "strip": [CODES[of_op(each, op)] for each in series.snapshots[-_STRIP:]]}
            for op, cell in history.summary.cells.items()
        ],
    }


def known(histories: Sequence[SeriesHistory], index: FindingIndex) -> dict[str, Any]:
    main, reports = _main(histories), index.reports
    exposures = [report_standings(each.series, index, each.changes) for each in main.values()]
    cures = [workaround_standings(each.series, reports) for each in main.values()]
    names = {name for report in reports for name in report.workarounds}.union(*cures)
    return {
        "series": list(main),
        "reports": [
            {
                "name": report.name,
                "title": report.title,
                "url": report.url,
                "workarounds": report.workarounds,
                "cells": [_exposure(standings[report.name]) for standings in exposures],
            }
            for report in reports
        ],
        "workarounds": [
            {
                "name": name,
                "reports": [report.name for report in reports_of(name, reports)],
                "cells": [_workaround(standings.get(name)) for standings in cures],
            }
            for name in sorted(names)
        ],
    }


def _exposure(standing: ReportStanding) -> dict[str, str]:
    if not standing.snapshot:
        return {"state": standing.exposure, "text": standing.exposure}
    build, others = standing.snapshot.build, standing.confounders
    text, note = {
        Exposure.AFFECTED: ("affected", f"on {build}"),
        Exposure.FIXED: (f"fixed since {build}", confounded(others) if others else ""),
        Exposure.NEVER_SEEN: ("never seen", f"in {count(standing.tested, 'build')}"),
    }[standing.exposure]
    return {"state": standing.exposure, "text": text, "note": note, "example": standing.example}


def _workaround(standing: WorkaroundStanding | None) -> dict[str, str]:
    if not standing:
        return {
            "state": WorkaroundVerdict.UNTESTED,
            "text": WorkaroundVerdict.UNTESTED,
        }
    result, verdict = standing.result, standing.result.verdict
    text, notes = str(verdict), [f"on {standing.snapshot.build}"]
    if verdict is WorkaroundVerdict.NOT_NEEDED and standing.since:
        text, notes = f"not needed since {standing.since.build}", []
    ratios = [
        trial.patched.timing.median / trial.stock.timing.median
        for trial in result.tried
        if trial.patched.timing and trial.stock.timing
    ]
    if ratios:
        notes.append(
            f"takes {times(geometric_mean(ratios))} the time in {count(len(ratios), 'case')}"
        )
    note = ("; ".join(notes) + trade(result)).removeprefix(", and ")
    timed = [trial for trial in result.tried if trial.patched.timing]
    example = (result.broken or result.fixed or result.unhelped or timed or result.tried)[0]
    return {"state": verdict, "text": text, "note": note, "example": example.stock.id}
