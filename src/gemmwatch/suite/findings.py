"""Fold failed cases into findings, and set them against the known reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemmwatch.ops.cases import Case, steps_of
from gemmwatch.ops.ids import format_id, parse_id
from gemmwatch.ops.probe import ProbeKind
from gemmwatch.records.record import CallPattern, Deviation, Fault, Platform, Record, Status
from gemmwatch.records.severity import severity
from gemmwatch.records.symptom import Symptom
from gemmwatch.suite.reports import Report


@dataclass(frozen=True)
class Finding:
    """Failed cases of one op with one symptom, the smallest first."""

    records: tuple[Record, ...]
    known: tuple[Report, ...]
    """The reports that account for it on this build and device; if none, it is new."""
    alike: tuple[Report, ...]
    """Reports from other builds or devices that its cases match."""


@dataclass(frozen=True)
class Failure:
    """One wrong output of a record, or the reason of its crash."""

    case: Case
    shown: Fault | str
    forward_only: bool = False
    """Whether it is known to have shown in a process that had run no backward pass."""

    def fits(self, report: Report) -> bool:
        too_early = report.after_backward and self.forward_only
        return not too_early and report.describes(self.case, self.shown)


def fold(records: Sequence[Record], reports: Sequence[Report], platform: Platform) -> list[Finding]:
    """New findings come first, and within those and the known ones, those with most cases."""
    expected = [report for report in reports if report.expected_on(platform)]
    groups: dict[object, tuple[tuple[Report, ...], list[Record]]] = {}
    for record in records:
        if record.failed:
            known = _accounting(record, expected)
            key = tuple(report.name for report in known) or (record.op, Symptom.of(record))
            groups.setdefault(key, (known, []))[1].append(record)
    by_id = {record.id: record for record in sorted(records, key=severity)}
    suspects = [report for report in reports if not _is_ruled_out(report, by_id, platform)]
    findings = []
    for known, members in groups.values():
        alike = (report for report in suspects if not known and _resembles(members, report))
        findings.append(Finding(tuple(sorted(members, key=size)), known, tuple(alike)))
    return sorted(findings, key=lambda finding: (bool(finding.known), -len(finding.records)))


def vanished(
    records: Sequence[Record], reports: Sequence[Report], platform: Platform
) -> list[Report]:
    """The reports that are expected here, but whose own cases all ran and came out right."""
    statuses = {record.id: record.status for record in records}

    def seen(report: Report) -> set[Status | None]:
        return {statuses.get(format_id(case)) for case in report.cases_for(platform.scale)}

    expected = (report for report in reports if report.expected_on(platform))
    return [report for report in expected if seen(report) - {Status.UNSUPPORTED} == {Status.OK}]


def _is_ruled_out(report: Report, by_id: dict[str, Record], platform: Platform) -> bool:
    """Whether some of its own cases ran, and none of them failed as it describes."""
    own = (by_id.get(format_id(case)) for case in report.cases_for(platform.scale))
    ran = [record for record in own if record and record.status is not Status.UNSUPPORTED]
    return bool(ran) and not any(record.failed and _resembles([record], report) for record in ran)


def failures(record: Record) -> list[Failure]:
    steps = steps_of(parse_id(record.id))
    if not record.faults:
        return [Failure(steps[-1], record.reason)]
    return [
        Failure(
            steps[fault.step], _sized(record, fault, steps), _forward_only(record, fault, steps)
        )
        for fault in record.faults
    ]


def _sized(record: Record, fault: Fault, steps: Sequence[Case]) -> Fault:
    """Adds the last step's Gaussian error, which is the only size that older records hold."""
    if fault.step < len(steps) - 1 or fault.output not in record.errors:
        return fault
    gaussian = Deviation(ProbeKind.GAUSSIAN, rms=record.errors[fault.output])
    return replace(fault, deviations=(*fault.deviations, gaussian))


def _forward_only(record: Record, fault: Fault, steps: Sequence[Case]) -> bool:
    fresh = record.alone or len(steps) > 1
    early = fault.way is CallPattern.BEFORE_BACKWARD
    ran = steps[: fault.step if early else fault.step + 1]
    return bool(fresh) and not any(case.gradients for case in ran)


def _accounting(record: Record, reports: list[Report]) -> tuple[Report, ...]:
    """Reports that between them describe every failure of the record, or none."""
    found: dict[str, Report] = {}
    for failure in failures(record):
        report = next(filter(failure.fits, reports), None)
        if report is None:
            return ()
        found[report.name] = report
    return tuple(found[name] for name in sorted(found))


def _resembles(records: list[Record], report: Report) -> bool:
    """All must match, or a fault that breaks everything would resemble every report."""
    return all(failure.fits(report) for record in records for failure in failures(record))


def size(record: Record) -> tuple[object, ...]:
    """The best example fails by itself, is not empty, and is plain and small."""
    elements = sum(case.elements for case in steps_of(parse_id(record.id)))
    return record.alone is False, not elements, record.id.count(","), elements
