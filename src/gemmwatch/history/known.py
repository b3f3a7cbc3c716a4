"""Where each known report and each workaround stands on a series."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemmwatch.history.changes import Change, confounders
from gemmwatch.history.finding_keys import FindingIndex, is_readable
from gemmwatch.history.overview import is_unsettled
from gemmwatch.history.series import Series, Snapshot
from gemmwatch.ops.ids import format_id, parse_id
from gemmwatch.records.record import Record, Status
from gemmwatch.suite import workaround_results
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
    series: Series, index: FindingIndex, changes: Sequence[Change]
) -> dict[str, ReportStanding]:
    """By the report's name."""
    shown: dict[str, dict[Snapshot, str]] = {}
    for snapshot in series.snapshots:
        for id, named in index.of(snapshot).items():
            for finding in named:
                shown.setdefault(finding.report, {}).setdefault(snapshot, id)
    return {
        report.name: _standing(report, series, shown.get(report.name, {}), index, changes)
        for report in index.reports
    }


def _standing(
    report: Report,
    series: Series,
    shown: dict[Snapshot, str],
    index: FindingIndex,
    changes: Sequence[Change],
) -> ReportStanding:
    ids = [format_id(case) for case in report.cases_for(series.snapshots[-1].run.platform.scale)]
    found, tested = ReportStanding(Exposure.UNTESTED), 0
    for snapshot in series.snapshots:
        own = list(filter(None, map(snapshot.stock, ids)))
        unexplained = (r for r in own if r.failed and not index.of(snapshot)[r.id][0].report)
        alike = [
            r.id for r in unexplained if is_readable(r) and workaround_results.is_meant(r, [report])
        ]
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
class WorkaroundStanding:
    result: workaround_results.WorkaroundResult
    snapshot: Snapshot
    """The newest build on which it was tried in full."""
    since: Snapshot
    """The first build of those in a row with this verdict."""
    ever_needed: bool


def workaround_standings(
    series: Series, reports: Sequence[Report]
) -> dict[str, WorkaroundStanding]:
    """By the workaround's name, for those that were tried."""
    trials: dict[str, dict[Snapshot, list[workaround_results.Trial]]] = {}
    for snapshot in series.snapshots:
        for (id, name), patched in snapshot.records.items():
            stock = name and snapshot.stock(id)
            if stock and is_readable(stock) and is_readable(patched):
                trial = workaround_results.Trial(stock, patched)
                trials.setdefault(name, {}).setdefault(snapshot, []).append(trial)
    found = {
        name: _workaround_standing(tried, workaround_results.reports_of(name, reports))
        for name, tried in trials.items()
    }
    return {name: standing for name, standing in found.items() if standing}


def _workaround_standing(
    trials: dict[Snapshot, list[workaround_results.Trial]], reports: Sequence[Report]
) -> WorkaroundStanding | None:
    found: WorkaroundStanding | None = None
    for snapshot, tried in trials.items():
        result = workaround_results.judge(tried, reports)
        # A few cases that pass do not show that those it was needed for would.
        needed_for = found.result.fixed if found else ()
        unchecked = {t.stock.id for t in needed_for} - {t.stock.id for t in result.tried}
        cleared = result.verdict is workaround_results.WorkaroundVerdict.NOT_NEEDED
        if not result.tried or (cleared and not all(_has_left(id, snapshot) for id in unchecked)):
            continue
        since = found.since if found and found.result.verdict is result.verdict else snapshot
        ever_needed = bool(result.fixed or (found and found.ever_needed))
        found = WorkaroundStanding(result, snapshot, since, ever_needed)
    return found
