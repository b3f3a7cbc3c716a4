"""What can truthfully be said of a case, an op or a finding on one build."""

from collections.abc import Sequence
from dataclasses import dataclass

from gemmwatch.history.finding_keys import FindingIndex, FindingKey
from gemmwatch.history.series import Snapshot
from gemmwatch.records.record import Record, Status
from gemmwatch.records.severity import Severity, severity
from gemmwatch.words import Word


class Verdict(Word):
    """Each `Severity`, the gravest first, with what can be said where records are lacking."""

    CRASHED = "crashed"
    WRONG = "wrong"
    IMPRECISE = "imprecise"
    INTERMITTENT = "intermittent"
    """It passed this time, but has been failing now and then."""
    MASKED = "masked"
    """A finding's cases all fail in another way."""
    PARTIAL = "partial"
    """Nothing failed, but too little was measured to call it right."""
    RIGHT = "right"
    UNSUPPORTED = "unsupported"
    UNMEASURED = "unmeasured"


_VERDICTS = {each: Verdict[each.name] for each in Severity}


def of_case(record: Record) -> Verdict:
    return _VERDICTS[severity(record)]


def of_op(snapshot: Snapshot, op: str) -> Verdict:
    """One failure makes it wrong, but only a finished sweep makes it right."""
    if op not in snapshot.by_op:
        return Verdict.UNMEASURED
    gravest = max(map(severity, snapshot.by_op[op]))
    settled = gravest > Severity.RIGHT or op in snapshot.whole
    return _VERDICTS[gravest] if settled else Verdict.PARTIAL


@dataclass(frozen=True)
class Mark:
    """A finding on one build."""

    verdict: Verdict
    failed: int
    unresolved: int
    """The cases that fail here, and those that failed before and have not been measured since."""
    rare: bool
    """Whether each of its cases might have passed."""


Strips = dict[FindingKey, dict[Snapshot, Mark]]


def strips_of(snapshots: Sequence[Snapshot], index: FindingIndex) -> Strips:
    failures = [index.failures(snapshot) for snapshot in snapshots]
    members: dict[FindingKey, set[str]] = {}
    for found in failures:
        for finding, records in found.items():
            members.setdefault(finding, set()).update(record.id for record in records)

    strips: Strips = {}
    for finding, ids in sorted(members.items()):
        strips[finding], unresolved = {}, set[str]()
        for snapshot, found in zip(snapshots, failures, strict=True):
            failed, whole = found.get(finding, []), finding.op in snapshot.whole
            # A whole run starts afresh, or cases that left the suite would stay open for ever.
            unchecked = () if failed and whole else unresolved
            unresolved = {id for id in unchecked if not snapshot.stock(id)}
            unresolved.update(record.id for record in failed)
            verdict = (
                of_case(max(failed, key=severity)) if failed else _unfailed(snapshot, ids, whole)
            )
            if unresolved and not failed and verdict is not Verdict.UNMEASURED:
                verdict = Verdict.PARTIAL
            rare = bool(failed) and all(record.intermittent for record in failed)
            strips[finding][snapshot] = Mark(verdict, len(failed), len(unresolved), rare)
    return strips


def _unfailed(snapshot: Snapshot, ids: set[str], whole: bool) -> Verdict:
    records = list(filter(None, map(snapshot.stock, ids)))
    statuses = {record.status for record in records}
    if not records:
        return Verdict.UNMEASURED
    if not whole and len(records) < len(ids):
        return Verdict.PARTIAL
    if Status.OK in statuses:
        return Verdict.RIGHT
    return Verdict.UNSUPPORTED if statuses == {Status.UNSUPPORTED} else Verdict.MASKED
