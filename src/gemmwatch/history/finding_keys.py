"""Findings that keep their name from one build to the next."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from gemmwatch.errors import CannotRun
from gemmwatch.history.series import Snapshot
from gemmwatch.ops.cases import steps_of
from gemmwatch.ops.ids import parse_id
from gemmwatch.records.record import Record, Status
from gemmwatch.records.symptom import Symptom
from gemmwatch.suite.findings import Finding, fold, size
from gemmwatch.suite.reports import Report

_REASON_LETTERS = 160


@dataclass(frozen=True, order=True)
class FindingKey:
    op: str
    report: str
    """The name of the report that accounts for it; empty if it is new."""
    title: str


class FindingIndex:
    """Folds each distinct failure once, however many builds repeat it."""

    def __init__(self, reports: Sequence[Report]) -> None:
        self.reports = reports
        self._folded: dict[tuple[str, ...], dict[object, tuple[FindingKey, ...]]] = {}
        self._by_snapshot: dict[Snapshot, dict[str, tuple[FindingKey, ...]]] = {}

    def of(self, snapshot: Snapshot) -> dict[str, tuple[FindingKey, ...]]:
        """The findings of each case that failed on the stock kernels, by its id."""
        if snapshot not in self._by_snapshot:
            self._by_snapshot[snapshot] = self._fold(snapshot)
        return self._by_snapshot[snapshot]

    def failures(self, snapshot: Snapshot) -> dict[FindingKey, list[Record]]:
        found: dict[FindingKey, list[Record]] = {}
        for id, keys in self.of(snapshot).items():
            for key in keys:
                found.setdefault(key, []).append(snapshot.records[id, ""])
        return found

    def _fold(self, snapshot: Snapshot) -> dict[str, tuple[FindingKey, ...]]:
        failed = {
            _signature(record): record
            for record in snapshot.records.values()
            if record.failed and not record.workaround
        }
        if not failed:
            return {}
        platform = snapshot.run.platform
        expected = [report for report in self.reports if report.expected_on(platform)]
        folded = self._folded.setdefault(tuple(report.name for report in expected), {})
        fresh = [record for signature, record in failed.items() if signature not in folded]
        for record in fresh:
            folded[_signature(record)] = (
                FindingKey(record.op, "", "a case that this version lacks"),
            )
        readable = list(filter(is_readable, fresh))
        for finding in fold(readable, expected, platform) if readable else ():
            folded.update(
                (_signature(record), _name(finding, record)) for record in finding.records
            )
        return {record.id: folded[signature] for signature, record in failed.items()}


def smallest_first(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=lambda record: size(record) if is_readable(record) else (2,))


def is_readable(record: Record) -> bool:
    """A newer or an older suite may have written ids that this one cannot parse."""
    return _steps(record.id) > max((fault.step for fault in record.faults), default=0)


@cache
def _steps(id: str) -> int:
    try:
        return len(steps_of(parse_id(id)))
    except CannotRun:
        return 0


def _signature(record: Record) -> object:
    """All that decides which report accounts for a record."""
    faults = tuple((f.step, f.output, f.kind, f.way, f.deviations) for f in record.faults)
    return record.id, record.status, record.reason, record.alone, faults, *record.errors.items()


def _name(finding: Finding, record: Record) -> tuple[FindingKey, ...]:
    """A case that takes two reports to account for belongs to both."""
    if finding.known:
        return tuple(FindingKey(record.op, report.name, report.title) for report in finding.known)
    symptom = Symptom.of(record)
    if record.status is Status.CRASHED:
        return (FindingKey(record.op, "", f"crashes: {symptom.cause[:_REASON_LETTERS]}"),)
    return (FindingKey(record.op, "", f"{symptom.output} has wrong {symptom.kind}"),)
