"""How grave a record is, and which way a case moved between two records.

Every command takes its answers to those two questions from here.
"""

from enum import IntEnum

from gemmwatch.records.record import Kind, Record, Role, Status
from gemmwatch.words import Word


class Severity(IntEnum):
    """Where a case has several records, the greatest counts. asv plots these numbers."""

    UNSUPPORTED = 0
    RIGHT = 1
    IMPRECISE = 2
    WRONG = 3
    CRASHED = 4

    @property
    def is_garbage(self) -> bool:
        """A kernel that corrupts memory is wrong or crashes by chance, and both are unusable."""
        return self >= Severity.WRONG


class Direction(Word):
    """Which way a case moved. `direction` gives those that two verdicts alone can show."""

    BROKEN = "broken"
    REMOVED = "removed"
    INTERMITTENT = "intermittent"
    SLOWER = "slower"
    CHANGED = "changed"
    """It fails in another way that is no worse."""
    FIXED = "fixed"
    ADDED = "added"
    FASTER = "faster"


_BY_STATUS = {
    Status.UNSUPPORTED: Severity.UNSUPPORTED,
    Status.OK: Severity.RIGHT,
    Status.CRASHED: Severity.CRASHED,
}


def severity(record: Record) -> Severity:
    if record.status is not Status.WRONG:
        return _BY_STATUS[record.status]
    imprecise = all(fault.kind is Kind.PRECISION for fault in record.faults)
    return Severity.IMPRECISE if imprecise else Severity.WRONG


def weight(record: Record) -> tuple[Severity, bool]:
    """Orders a case's records where its time is wanted too: a timed one wins a tie."""
    return severity(record), record.role is Role.TIMED


def is_worse(record: Record, than: Record) -> bool:
    """Whether a record is graver than another, in a way that chance does not explain."""
    return severity(record) > severity(than) and not severity(than).is_garbage


def direction(before: Record, after: Record) -> Direction | None:
    """None if both have the same verdict. How a crash ends is often chance, and does not count."""
    was, now = _wrong_outputs(before), _wrong_outputs(after)
    if (before.status, was) == (after.status, now) or before.left_out or after.left_out:
        return None
    if before.status is Status.UNSUPPORTED:
        return Direction.ADDED
    if after.status is Status.UNSUPPORTED:
        return Direction.REMOVED
    if after.status is Status.OK:
        return Direction.FIXED
    wider = bool(was) and {output for output, _ in now} > {output for output, _ in was}
    return Direction.BROKEN if wider or is_worse(after, before) else Direction.CHANGED


def is_lost(before: Record, after: Record) -> bool:
    """Whether a case that ran is unsupported now, other than for the machine's lack of memory."""
    return direction(before, after) is Direction.REMOVED and not after.infra


def is_broken(before: Record, after: Record) -> bool:
    """Whether a case fails now that did not, or fails more gravely or in more outputs."""
    return after.failed and direction(before, after) in (Direction.BROKEN, Direction.ADDED)


def describe(record: Record) -> str:
    """The verdict that `direction` compares, as in `wrong (dx structure, y precision)`."""
    if record.status is not Status.WRONG:
        return str(record.status)
    outputs = sorted(f"{output} {kind}" for output, kind in _wrong_outputs(record))
    return f"wrong ({', '.join(outputs)})"


def _wrong_outputs(record: Record) -> set[tuple[str, Kind]]:
    """A case that crashed while it was timed keeps its faults, but the crash is its verdict."""
    return {(f.output, f.kind) for f in record.faults if record.status is Status.WRONG}
