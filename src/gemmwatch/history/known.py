"""Where each known report and each workaround stands on a track."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemmwatch.history.changes import Change, confounders
from gemmwatch.history.overview import is_unsettled
from gemmwatch.history.topics import Topics, is_readable
from gemmwatch.history.tracks import Snapshot, Track
from gemmwatch.ops.ids import format_id, parse_id
from gemmwatch.records.record import Record, Status
from gemmwatch.suite import workaround_results as remedies
from gemmwatch.suite.reports import Report
from gemmwatch.words import Word


class Exposure(Word):
    AFFECTED = "affected"
    FIXED = "fixed since"
    NEVER_SEEN = "never seen"
    UNTESTED = "not tested"


@dataclass(frozen=True)
class ReportStanding:
    exposure: Exposure
    snapshot: Snapshot | None = None
    """The last build that showed it, the first of its fix, or the last that was tested."""
    tested: int = 0
    example: str = ""
    confounders: tuple[str, ...] = ()
    """What else changed with the build that has the fix."""


def report_standings(
    track: Track, topics: Topics, changes: Sequence[Change]
) -> dict[str, ReportStanding]:
    """By the report's name."""
    shown: dict[str, dict[Snapshot, str]] = {}
    for snapshot in track.snapshots:
        for id, named in topics.of(snapshot).items():
            for topic in named:
                shown.setdefault(topic.report, {}).setdefault(snapshot, id)
    return {
        report.name: _standing(report, track, shown.get(report.name, {}), topics, changes)
        for report in topics.reports
    }


def _standing(
    report: Report,
    track: Track,
    shown: dict[Snapshot, str],
    topics: Topics,
    changes: Sequence[Change],
) -> ReportStanding:
    ids = [format_id(case) for case in report.cases_for(track.snapshots[-1].run.platform.scale)]
    found, tested = ReportStanding(Exposure.UNTESTED), 0
    for snapshot in track.snapshots:
        own = list(filter(None, map(snapshot.stock, ids)))
        unexplained = (r for r in own if r.failed and not topics.of(snapshot)[r.id][0].report)
        alike = [r.id for r in unexplained if is_readable(r) and remedies.is_meant(r, [report])]
        if alike or snapshot in shown:
            example = next((r.id for r in own if r.failed), None) or shown[snapshot]
            found = ReportStanding(Exposure.AFFECTED, snapshot, example=example)
        elif len(own) < len(ids) or not _passed(own):
            continue
        elif found.exposure in (Exposure.UNTESTED, Exposure.NEVER_SEEN):
            found = ReportStanding(Exposure.NEVER_SEEN, snapshot, example=ids[0])
        elif found.exposure is Exposure.AFFECTED and _clears(snapshot, found.example, changes):
            also = confounders(found.example, found.snapshot or snapshot, snapshot)
            found = replace(found, exposure=Exposure.FIXED, snapshot=snapshot, confounders=also)
        tested += 1
    return replace(found, tested=tested)


def _passed(records: list[Record]) -> bool:
    return {record.status for record in records} - {Status.UNSUPPORTED} == {Status.OK}


def _clears(snapshot: Snapshot, id: str, changes: Sequence[Change]) -> bool:
    """Not if the case that showed the fault gave no result, or may have passed by luck."""
    unsettled = (change for change in changes if is_unsettled(change, snapshot))
    lucky = any(move.id == id for change in unsettled for move in change.moves)
    record = snapshot.stock(id)
    checked = record.status in (Status.OK, Status.WRONG) if record else _has_left(id, snapshot)
    return checked and not lucky


def _has_left(id: str, snapshot: Snapshot) -> bool:
    """Whether a case without a record is no longer in the suite, as its op's sweep was whole."""
    return parse_id(id).op in snapshot.whole


@dataclass(frozen=True)
class RemedyStanding:
    remedy: remedies.Remedy
    snapshot: Snapshot
    """The newest build on which it was tried in full."""
    since: Snapshot
    """The first build of those in a row with this verdict."""
    ever_needed: bool


def remedy_standings(track: Track, reports: Sequence[Report]) -> dict[str, RemedyStanding]:
    """By the workaround's name, for those that were tried."""
    trials: dict[str, dict[Snapshot, list[remedies.Trial]]] = {}
    for snapshot in track.snapshots:
        for (id, name), patched in snapshot.records.items():
            stock = name and snapshot.stock(id)
            if stock and is_readable(stock) and is_readable(patched):
                trial = remedies.Trial(stock, patched)
                trials.setdefault(name, {}).setdefault(snapshot, []).append(trial)
    found = {
        name: _remedy_standing(tried, remedies.reports_of(name, reports))
        for name, tried in trials.items()
    }
    return {name: standing for name, standing in found.items() if standing}


def _remedy_standing(
    trials: dict[Snapshot, list[remedies.Trial]], reports: Sequence[Report]
) -> RemedyStanding | None:
    found: RemedyStanding | None = None
    for snapshot, tried in trials.items():
        remedy = remedies.judge(tried, reports)
        # A few cases that pass do not show that those it was needed for would.
        needed_for = found.remedy.fixed if found else ()
        unchecked = {t.stock.id for t in needed_for} - {t.stock.id for t in remedy.tried}
        cleared = remedy.verdict is remedies.Verdict.NOT_NEEDED
        if not remedy.tried or (cleared and not all(_has_left(id, snapshot) for id in unchecked)):
            continue
        since = found.since if found and found.remedy.verdict is remedy.verdict else snapshot
        ever_needed = bool(remedy.fixed or (found and found.ever_needed))
        found = RemedyStanding(remedy, snapshot, since, ever_needed)
    return found
