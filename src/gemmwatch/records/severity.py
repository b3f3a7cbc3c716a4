"""A verdict in the words in which builds are compared."""

from gemmwatch.records.record import Record, Status


def symptom(record: Record) -> str:
    """The status and, if wrong, each output with its kind. How a crash ends is often chance."""
    if record.status is not Status.WRONG:
        return str(record.status)
    return f"wrong ({', '.join(record.symptom[1:])})"


def is_lost(before: Record, after: Record) -> bool:
    """Whether a case that ran is unsupported now, other than for the machine's lack of memory."""
    ran = before.status is not Status.UNSUPPORTED
    return ran and after.status is Status.UNSUPPORTED and not after.infra


def is_broken(before: Record, after: Record) -> bool:
    """Whether a case fails now that did not, or fails more gravely or in more outputs."""
    graver = before.imprecise and not after.imprecise
    outputs = [{fault.output for fault in each.faults} for each in (before, after)]
    wider = before.status is after.status and outputs[1] > outputs[0]
    return after.failed and (not before.failed or graver or wider)


def direction(before: Record, after: Record) -> str:
    if Status.UNSUPPORTED in (before.status, after.status):
        return "added" if before.status is Status.UNSUPPORTED else "removed"
    if before.failed == after.failed:
        return "changed"
    return "broken" if after.failed else "fixed"
