"""The pages that span machines: the overview, and the known reports and workarounds."""

from collections.abc import Sequence
from datetime import datetime
from statistics import geometric_mean
from typing import Any

from gemmwatch.commands.publish.board.story import CODES, Story, change_as_json
from gemmwatch.history.known import (
    Exposure,
    RemedyStanding,
    ReportStanding,
    remedy_standings,
    report_standings,
)
from gemmwatch.history.overview import RECENT, ordered, tracked
from gemmwatch.history.topics import Topics
from gemmwatch.history.verdicts import of_op
from gemmwatch.output import history as words
from gemmwatch.output.wording import confounded, count, times, trade
from gemmwatch.suite import workaround_results as remedies

_STRIP = 16  # builds in a cell
_LISTED = 60  # changes in a section, and problems; a track's own page has every change


def overview(stories: Sequence[Story], problems: Sequence[str], now: datetime) -> dict[str, Any]:
    main = _main(stories)
    numbers = {story.track: number for number, story in main.items()}
    news = [
        [name, [change_as_json(c) | {"track": numbers[t]} for t, c in found[:_LISTED]], len(found)]
        for name, found in words.sections(story.summary for story in main.values()).items()
    ]
    return {
        "published": f"{now:%Y-%m-%d %H:%M} UTC",
        "recent": RECENT,
        "verdicts": [[verdict, *words.VERDICTS[verdict]] for verdict in CODES],
        "ops": ordered({op for story in main.values() for op in story.summary.cells}),
        "tracks": [_track(story) | {"main": at in main} for at, story in enumerate(stories)],
        "news": news,
        "problems": [problems[:_LISTED], len(problems)],
    }


def _main(stories: Sequence[Story]) -> dict[int, Story]:
    shown = {summary.track for summary in tracked([story.summary for story in stories])}
    return {number: story for number, story in enumerate(stories) if story.track in shown}


def _track(story: Story) -> dict[str, Any]:
    track, newest = story.track, story.summary.newest
    return {
        "id": track.name,
        "name": words.track_name(track),
        "machine": track.machine,
        "host": track.host,
        "package": track.package,
        "line": track.kind,
        "device": newest.run.platform.device,
        "build": newest.build,
        "date": newest.date,
        "overdue": track.overdue and track.overdue.isoformat(),
        "silence": words.silence(track),
        "lag": words.lag(track),
        "cells": [
            vars(words.cell_text(cell))
            | {"op": op, "strip": [CODES[of_op(each, op)] for each in track.snapshots[-_STRIP:]]}
            for op, cell in story.summary.cells.items()
        ],
    }


def known(stories: Sequence[Story], topics: Topics) -> dict[str, Any]:
    main, reports = _main(stories), topics.reports
    exposures = [report_standings(each.track, topics, each.changes) for each in main.values()]
    cures = [remedy_standings(each.track, reports) for each in main.values()]
    names = {name for report in reports for name in report.workarounds}.union(*cures)
    return {
        "tracks": list(main),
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
                "reports": [report.name for report in remedies.reports_of(name, reports)],
                "cells": [_remedy(standings.get(name)) for standings in cures],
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


def _remedy(standing: RemedyStanding | None) -> dict[str, str]:
    if not standing:
        return {"state": remedies.Verdict.UNTESTED, "text": remedies.Verdict.UNTESTED}
    remedy, verdict = standing.remedy, standing.remedy.verdict
    text, notes = str(verdict), [f"on {standing.snapshot.build}"]
    if verdict is remedies.Verdict.NOT_NEEDED and standing.ever_needed:
        text, notes = f"not needed since {standing.since.build}", []
    ratios = [
        trial.patched.timing.median / trial.stock.timing.median
        for trial in remedy.tried
        if trial.patched.timing and trial.stock.timing
    ]
    if ratios:
        notes.append(
            f"takes {times(geometric_mean(ratios))} the time in {count(len(ratios), 'case')}"
        )
    note = ("; ".join(notes) + trade(remedy)).removeprefix(", and ")
    timed = [trial for trial in remedy.tried if trial.patched.timing]
    example = (remedy.broken or remedy.fixed or remedy.unhelped or timed or remedy.tried)[0]
    return {"state": verdict, "text": text, "note": note, "example": example.stock.id}
