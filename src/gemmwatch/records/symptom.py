"""What makes two failures the same one: in a finding, in a retry and in `explain`."""

import re
from dataclasses import dataclass

from gemmwatch.records.record import Crash, Fault, Kind, Record, Status

_MEMORY = "killed by SIGSEGV, SIGBUS or SIGABRT"  # which of them ends a damaged heap is chance


@dataclass(frozen=True)
class Symptom:
    output: str = ""
    kind: Kind | None = None
    crash: Crash | None = None
    cause: str = ""
    """What two crashes must share to be the same one."""

    @classmethod
    def of(cls, record: Record) -> "Symptom":
        """The gravest failure of a failed record, whose faults list wrong structure first."""
        if record.status is Status.CRASHED:
            return cls(crash=record.crash, cause=cause_of(record.crash, record.reason))
        return cls(record.faults[0].output, record.faults[0].kind)

    def fault_in(self, record: Record) -> Fault | None:
        same = (f for f in record.faults if (f.output, f.kind) == (self.output, self.kind))
        return next(same, None)

    def shown_by(self, record: Record) -> bool:
        if record.status is Status.CRASHED:
            return Symptom.of(record) == self
        return self.fault_in(record) is not None

    def judge(self, record: Record) -> bool | None:
        """None if the case did not run, or failed in a way that could hide this one."""
        if self.shown_by(record):
            return True
        hidden = self.kind is Kind.PRECISION and self.replaced_in(record)
        return None if hidden or record.status in (Status.CRASHED, Status.UNSUPPORTED) else False

    def replaced_in(self, record: Record) -> bool:
        """Whether another failure stands where this one would."""
        same_output = any(fault.output == self.output for fault in record.faults)
        return (same_output or record.status is Status.CRASHED) and not self.shown_by(record)


def cause_of(crash: Crash | None, reason: str) -> str:
    """A crash's reason without what varies by case or by chance, such as the sizes it names."""
    if crash is Crash.HUNG:
        return crash
    if crash is Crash.DIED and re.search(r"SIG(SEGV|BUS|ABRT)", reason):
        return _MEMORY
    return re.sub(r"\d+(?:(?:, ?|x)\d+)*,?", "N", reason)
