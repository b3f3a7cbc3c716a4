"""What can truthfully be said of a case, an op or a finding on one build."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gemmwatch.history.finding_keys import FindingIndex, FindingKey, is_empty
from gemmwatch.history.series import Snapshot
from gemmwatch.records.record import Record, Status
from gemmwatch.records.severity import Severity, severity
from gemmwatch.words import Word


class Verdict(Word):
    """Each `Severity`, with what can be said where records are lacking."""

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


def urgency(record: Record) -> int:
    """Which failure to name first. Garbage goes unnoticed, and an empty tensor is seldom met."""
    verdict = of_case(record)
    if verdict in (Verdict.WRONG, Verdict.CRASHED) and is_empty(record.id):
        return 4 if verdict is Verdict.WRONG else 1
    return {Verdict.WRONG: 5, Verdict.CRASHED: 3, Verdict.IMPRECISE: 2}.get(verdict, 0)


def of_failures(failed: Iterable[Record]) -> Verdict:
    return of_case(max(failed, key=urgency))


def runs(snapshot: Snapshot, op: str) -> bool:
    """Whether any case of the op could run."""
    records = snapshot.by_op.get(op, ())
    return any(record.status is not Status.UNSUPPORTED for record in records)


def of_op(snapshot: Snapshot, op: str) -> Verdict:
    """One failure makes it wrong, but only a finished sweep makes it right."""
    if op not in snapshot.by_op:
        return Verdict.UNMEASURED
    if failed := [record for record in snapshot.by_op[op] if record.failed]:
        return of_failures(failed)
    if op not in snapshot.whole:
        return Verdict.PARTIAL
    return Verdict.RIGHT if runs(snapshot, op) else Verdict.UNSUPPORTED


@dataclass(frozen=True)
class Mark:
    """A finding on one build."""

    verdict: Verdict
    urgency: int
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
            verdict = of_failures(failed) if failed else _unfailed(snapshot, ids, whole)
            if unresolved and not failed and verdict is not Verdict.UNMEASURED:
                verdict = Verdict.PARTIAL
            rare = bool(failed) and all(record.intermittent for record in failed)
            most = max(map(urgency, failed), default=0)
            strips[finding][snapshot] = Mark(verdict, most, len(failed), len(unresolved), rare)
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
