"""A fault that strikes now and then may have spared one of two sides by luck."""

from dataclasses import dataclass

from gemmwatch.records.record import Record, Status
from gemmwatch.runner.session import Session
from gemmwatch.suite.jobs import Job


@dataclass(frozen=True)
class Side:
    session: Session
    job: Job
    record: Record


def recheck(first: Side, second: Side) -> tuple[Record, Record]:
    """Both records, with a pass that may have been lucky measured again with many more calls."""

    def tested(side: Side, other: Side) -> Record:
        lucky = side.record.status is Status.OK and other.record.intermittent
        return side.session.measure(side.job.repeated()) if lucky else side.record

    return tested(first, second), tested(second, first)
