"""Findings that keep their name from one build to the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from gemmwatch.errors import CannotRun
from gemmwatch.history.series import Snapshot
from gemmwatch.ops.cases import Case, steps_of
from gemmwatch.ops.ids import parse_id
from gemmwatch.records.record import Fault, Record, Status
from gemmwatch.records.symptom import Symptom
from gemmwatch.suite.findings import Finding, failures, fold, size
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
        self._expected: dict[Snapshot, list[Report]] = {}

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

    def expected(self, snapshot: Snapshot) -> list[Report]:
        if snapshot not in self._expected:
            platform = snapshot.run.platform
            self._expected[snapshot] = [each for each in self.reports if each.expected_on(platform)]
        return self._expected[snapshot]

    def symptoms(self, finding: FindingKey, record: Record) -> list[Symptom]:
        """How one of a failed record's findings shows in it."""
        if not finding.report or record.status is Status.CRASHED:
            return [Symptom.of(record)]
        report = next(each for each in self.reports if each.name == finding.report)
        shown = (failure.shown for failure in failures(record) if failure.fits(report))
        return [Symptom(each.output, each.kind) for each in shown if isinstance(each, Fault)]

    def examples(self, finding: FindingKey, snapshot: Snapshot) -> tuple[str, ...]:
        """The ids of its cases on one build, the best first."""
        ids = (id for id, findings in self.of(snapshot).items() if finding in findings)
        return tuple(sorted(ids, key=lambda id: self.example_rank(finding, id, snapshot)))

    def example_rank(self, finding: FindingKey, id: str, *builds: Snapshot) -> tuple[object, ...]:
        """The least is the case that best shows this finding, and no other, on these builds.

        A case within another report's trigger may show that fault instead when it is run again.
        """
        records = [record for snapshot in builds if (record := snapshot.stock(id))]
        if not all(map(is_readable, records)):
            return (True,)
        others = {
            report.name
            for snapshot in builds
            for report in self.expected(snapshot)
            if report.name != finding.report and any(map(report.triggers, _steps(id)))
        }
        shown = {key for snapshot in builds for key in self.of(snapshot).get(id, ())}
        unreliable, empty, *rest = max(map(size, records))
        return False, unreliable, empty, len(shown), len(others), *rest

    def _fold(self, snapshot: Snapshot) -> dict[str, tuple[FindingKey, ...]]:
        failed = {
            _signature(record): record
            for record in snapshot.records.values()
            if record.failed and not record.workaround
        }
        if not failed:
            return {}
        platform, expected = snapshot.run.platform, self.expected(snapshot)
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


def is_readable(record: Record) -> bool:
    """A newer or an older suite may have written ids that this one cannot parse."""
    return len(_steps(record.id)) > max((fault.step for fault in record.faults), default=0)


def is_empty(id: str) -> bool:
    """Whether an operand has no elements."""
    return any(0 in case.shape(name) for case in _steps(id)[-1:] for name in case.layouts)


@cache
def _steps(id: str) -> tuple[Case, ...]:
    try:
        return tuple(steps_of(parse_id(id)))
    except CannotRun:
        return ()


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
