"""A verdict in the words in which builds are compared."""

from gemmwatch.results.records import Record, Status


def symptom(record: Record) -> str:
    """The status and, if wrong, each output with its kind. How a crash ends is often chance."""
    if record.status is not Status.WRONG:
        return str(record.status)
    return f"wrong ({', '.join(record.symptom[1:])})"


def direction(before: Record, after: Record) -> str:
    if Status.UNSUPPORTED in (before.status, after.status):
        return "added" if before.status is Status.UNSUPPORTED else "removed"
    if before.failed == after.failed:
        return "changed"
    return "broken" if after.failed else "fixed"
