"""Where each known report and each workaround stands in a series."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemmwatch.history.changes import Change, confounders
from gemmwatch.history.finding_keys import FindingIndex, is_readable
from gemmwatch.history.overview import is_unsettled
from gemmwatch.history.series import Series, Snapshot
from gemmwatch.history.spells import spells
from gemmwatch.ops.ids import format_id, parse_id
from gemmwatch.records.record import Record, Status
from gemmwatch.records.severity import Direction
from gemmwatch.suite.reports import Report
from gemmwatch.suite.workaround_results import (
    Trial,
    WorkaroundResult,
    WorkaroundVerdict,
    is_meant,
    judge,
    reports_of,
)
from gemmwatch.words import Word


class Exposure(Word):
    AFFECTED = "affected"
    ALIKE = "same symptom"
    """Its cases fail as it describes, but it is about another library or device."""
    FIXED = "fixed since"
    NEVER_SEEN = "never seen"
    MASKED = "fails otherwise"
    UNSUPPORTED = "cannot run"
    UNMEASURED = "not measured"


@dataclass(frozen=True)
class ReportStanding:
    exposure: Exposure
    concerned: bool
    """Whether the report is about this library and device."""
    snapshot: Snapshot | None = None
    """The last build that showed it, the first of its fix, or the last that was tested."""
    tested: int = 0
    example: str = ""
    confounders: tuple[str, ...] = ()
    """What else changed with the build that has the fix."""


def report_standings(
    series: Series, index: FindingIndex, changes: Sequence[Change]
) -> dict[str, ReportStanding]:
    """Where each report stands, by its name."""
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
    platform = series.snapshots[-1].run.platform
    ids = [format_id(case) for case in report.cases_for(platform.scale)]
    # Its cases may never pass, if another fault has taken its place in them.
    fixes = {
        change.after
        for change in changes
        if change.direction is Direction.FIXED and change.finding.report == report.name
        if not change.unresolved
    }
    tested: list[tuple[Snapshot, bool | None]] = []
    example, untested = "", ReportStanding(Exposure.UNMEASURED, report.concerns(platform))
    for snapshot in series.snapshots:
        own = list(filter(None, map(snapshot.stock, ids)))
        new = (r for r in own if r.failed and not index.of(snapshot)[r.id][0].report)
        if snapshot in shown or any(is_readable(r) and is_meant(r, [report]) for r in new):
            example = next((r.id for r in own if r.failed), None) or shown[snapshot]
            tested.append((snapshot, True))
        elif snapshot in fixes or (len(own) == len(ids) and _passed(own)):
            cleared = example and (snapshot in fixes or _clears(snapshot, example, changes))
            tested.append((snapshot, False if cleared else None))
        elif own and len(own) == len(ids):
            failed = next((record.id for record in own if record.failed), "")
            exposure = Exposure.MASKED if failed else Exposure.UNSUPPORTED
            untested = replace(untested, exposure=exposure, snapshot=snapshot, example=failed)
    if not tested:
        return untested
    if not example:
        exposure = Exposure.NEVER_SEEN
        return ReportStanding(exposure, untested.concerned, tested[-1][0], len(tested), ids[0])
    last = spells(tested)[-1]
    concerned = report.concerns(last.last_bad.run.platform)
    if not last.first_good:
        exposure = Exposure.AFFECTED if concerned else Exposure.ALIKE
        return ReportStanding(exposure, concerned, last.last_bad, len(tested), example)
    also = confounders(example, last.last_bad, last.first_good)
    return ReportStanding(Exposure.FIXED, concerned, last.first_good, len(tested), example, also)


def _passed(records: list[Record]) -> bool:
    return {record.status for record in records} - {Status.UNSUPPORTED} == {Status.OK}


def _clears(snapshot: Snapshot, id: str, changes: Sequence[Change]) -> bool:
    """A build clears a fault unless its case gave no result, or may have passed by luck."""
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
    result: WorkaroundResult
    snapshot: Snapshot
    """The newest build on which it was tried in full."""
    since: Snapshot | None
    """The first good build after the last one that had the fault, if there are both."""


def workaround_standings(
    series: Series, reports: Sequence[Report]
) -> dict[str, WorkaroundStanding]:
    """Where each workaround that was tried stands, by its name."""
    trials: dict[str, dict[Snapshot, list[Trial]]] = {}
    for snapshot in series.snapshots:
        for (id, name), patched in snapshot.records.items():
            stock = name and snapshot.stock(id)
            if stock and is_readable(stock) and is_readable(patched):
                trial = Trial(stock, patched)
                trials.setdefault(name, {}).setdefault(snapshot, []).append(trial)
    found = {
        name: _workaround_standing(tried, reports_of(name, reports))
        for name, tried in trials.items()
    }
    return {name: standing for name, standing in found.items() if standing}


def _workaround_standing(
    trials: dict[Snapshot, list[Trial]], reports: Sequence[Report]
) -> WorkaroundStanding | None:
    judged: dict[Snapshot, WorkaroundResult] = {}
    needed_for: set[str] = set()
    for snapshot, tried in trials.items():
        result = judge(tried, reports)
        # A few cases that pass do not show that those it was needed for would.
        unchecked = needed_for - {trial.stock.id for trial in result.tried}
        cleared = result.verdict is WorkaroundVerdict.NOT_NEEDED
        if result.tried and (not cleared or all(_has_left(id, snapshot) for id in unchecked)):
            judged[snapshot], needed_for = result, {trial.stock.id for trial in result.fixed}
    if not judged:
        return None
    found = spells((each, bool(result.fixed or result.unhelped)) for each, result in judged.items())
    snapshot, result = judged.popitem()
    return WorkaroundStanding(result, snapshot, found[-1].first_good if found else None)
