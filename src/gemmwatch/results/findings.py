"""Fold failed cases into findings, and set them against the known reports."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gemmwatch.ops.cases import Case, steps_of
from gemmwatch.ops.ids import format_id, parse_id
from gemmwatch.results.records import Fault, Platform, Record, Status
from gemmwatch.suite.reports import Report


@dataclass(frozen=True)
class Finding:
    """Failed cases of one op with one symptom, the smallest first."""

    records: tuple[Record, ...]
    known: tuple[Report, ...]
    """The reports that account for it on this build and device; if none, it is new."""
    alike: tuple[Report, ...]
    """Reports from other builds or devices that its cases match."""


def fold(records: Sequence[Record], reports: Sequence[Report], platform: Platform) -> list[Finding]:
    """New findings first, and then the widest."""
    expected = [report for report in reports if report.expected_on(platform)]
    groups: dict[tuple[object, ...], list[Record]] = defaultdict(list)
    for record in records:
        if record.failed:
            groups[_symptom(record, expected)].append(record)
    passed = _passed(records, reports, platform)
    suspects = [report for report in reports if report not in passed]
    findings = []
    for members in groups.values():
        known = _accounting(members[0], expected)
        alike = (report for report in suspects if not known and _resembles(members, report))
        findings.append(Finding(tuple(sorted(members, key=size)), known, tuple(alike)))
    return sorted(findings, key=lambda finding: (bool(finding.known), -len(finding.records)))


def vanished(
    records: Sequence[Record], reports: Sequence[Report], platform: Platform
) -> list[Report]:
    """The reports that are expected here, but whose own cases all ran and came out right."""
    return [
        report for report in _passed(records, reports, platform) if report.expected_on(platform)
    ]


def _passed(
    records: Sequence[Record], reports: Sequence[Report], platform: Platform
) -> list[Report]:
    statuses = {record.id: record.status for record in records}

    def seen(report: Report) -> set[Status | None]:
        return {statuses.get(format_id(case)) for case in report.cases_for(platform.scale)}

    return [report for report in reports if seen(report) - {Status.UNSUPPORTED} == {Status.OK}]


def _symptom(record: Record, expected: list[Report]) -> tuple[object, ...]:
    if known := _accounting(record, expected):
        return tuple(report.name for report in known)
    if record.status is Status.CRASHED:
        return record.op, record.symptom
    return record.op, record.faults[0].output, record.faults[0].kind


def failures(record: Record) -> list[tuple[Case, Fault | str]]:
    steps = steps_of(parse_id(record.id))
    return [(steps[fault.step], fault) for fault in record.faults] or [(steps[-1], record.reason)]


def _accounting(record: Record, reports: list[Report]) -> tuple[Report, ...]:
    """Reports that between them describe every failure of the record, or none."""
    found: dict[str, Report] = {}
    for case, failure in failures(record):
        report = next((report for report in reports if report.describes(case, failure)), None)
        if report is None:
            return ()
        found[report.name] = report
    return tuple(found[name] for name in sorted(found))


def _resembles(records: list[Record], report: Report) -> bool:
    """All must match, or a fault that breaks everything would resemble every report."""
    return all(report.describes(*failures(record)[0]) for record in records)


def size(record: Record) -> tuple[object, ...]:
    """The best example fails by itself, is not empty, and is plain and small."""
    elements = sum(case.elements for case in steps_of(parse_id(record.id)))
    return record.alone is False, not elements, record.id.count(","), elements
