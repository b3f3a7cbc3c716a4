"""What `gemmwatch.check` returns."""

from collections import Counter
from collections.abc import Sequence

from gemmwatch.output import wording
from gemmwatch.records.record import Platform, Record, Status
from gemmwatch.suite.findings import Finding

_INDENT = " " * 9
_TRACEBACK_LINES = 8
_SHOWN_FINDINGS = 5


class Findings(list[Finding]):
    """The failed cases of a kernel, folded by symptom. It is empty if all were right.

    Printing it gives the verdict, with the smallest case of each finding.
    """

    def __init__(
        self,
        findings: Sequence[Finding],
        name: str,
        platform: Platform,
        records: Sequence[Record],
        complete: bool,
        seconds: float,
    ) -> None:
        super().__init__(findings)
        self.name, self.platform, self.seconds = name, platform, seconds
        self.records = list(records)
        """One for each case that was tried, in order."""
        self.complete = complete
        """Whether every case was tried. A budget, or a stop after a failure, leaves some out."""

    @property
    def ok(self) -> bool:
        return not self

    @property
    def ran(self) -> int:
        """How many cases the kernel computed, or crashed on."""
        return sum(record.status is not Status.UNSUPPORTED for record in self.records)

    @property
    def smallest(self) -> str | None:
        """The id of the smallest case of the first finding."""
        return self[0].records[0].id if self else None

    def __repr__(self) -> str:
        lines = [f"{self.name}: {self._verdict()}", f"with {wording.heading(self.platform)}"]
        for finding in self[:_SHOWN_FINDINGS]:
            first, details = finding.records[0], wording.finding_lines(finding, _TRACEBACK_LINES)
            lines += ["", first.status.upper().ljust(len(_INDENT)) + first.id]
            lines += [_INDENT + line for line in details]
        if hidden := self[_SHOWN_FINDINGS:]:
            lines += ["", f"and {wording.count(len(hidden), 'more finding')}"]
        doubtful = [r for r in self.records if r.status is Status.OK and r.reason]
        lines += [f"DOUBTFUL {record.id}: {record.reason}" for record in doubtful[:_SHOWN_FINDINGS]]
        declined = Counter(r.reason for r in self.records if r.status is Status.UNSUPPORTED)
        for reason, number in declined.most_common(_SHOWN_FINDINGS):
            lines.append(f"not run ({wording.count(number, 'case')}): {reason}")
        return "\n".join(lines)

    def _verdict(self) -> str:
        statuses = Counter(record.status for record in self.records)
        counts = {
            "right": statuses[Status.OK],
            "wrong": statuses[Status.WRONG],
            "crashed": statuses[Status.CRASHED],
            "not run": statuses[Status.UNSUPPORTED],
        }
        tally = ", ".join(f"{number:,} {word}" for word, number in counts.items() if number)
        tally += "" if self.complete else ", and more not tried"
        head = wording.count(len(self), "finding") if self else "all right"
        calls = wording.count(sum(record.calls for record in self.records), "call")
        return (
            f"{head} in {wording.count(self.ran, 'case')} ({tally}; {calls}, {self.seconds:.1f} s)"
        )
