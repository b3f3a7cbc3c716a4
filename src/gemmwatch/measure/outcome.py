"""What a command found on one build, and the exit code that follows."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from gemmwatch.errors import CannotRun
from gemmwatch.results.findings import Finding, fold, vanished
from gemmwatch.results.records import Platform, Record, Status
from gemmwatch.results.remedies import Remedy, judge, reports_of, trials_of
from gemmwatch.suite.reports import Report


class Progress(Protocol):
    def say(self, message: str) -> None: ...

    def track(self, label: str, total: int | None) -> AbstractContextManager[Callable[[str], None]]:
        """Gives a function to call with the id of each finished case."""


@dataclass(frozen=True)
class Outcome:
    platform: Platform
    records: Sequence[Record]
    reports: Sequence[Report]
    seconds: float
    reused: int = 0
    """How many of the records came from the journal."""
    variants: Sequence[Record] = ()
    """Of cases under a workaround, beside the stock ones. They are no verdict on the build."""

    @cached_property
    def findings(self) -> list[Finding]:
        return fold(self.records, self.reports, self.platform)

    @cached_property
    def vanished(self) -> list[Report]:
        return vanished(self.records, self.reports, self.platform)

    @cached_property
    def remedies(self) -> dict[str, Remedy]:
        records = [*self.records, *self.variants]
        return {
            name: judge(trials_of(name, records), reports_of(name, self.reports))
            for name in sorted({record.workaround for record in self.variants})
        }

    def exit_code(self, only_new: bool) -> int:
        if all(record.status is Status.UNSUPPORTED for record in self.records):
            reasons = Counter(record.reason for record in self.records).most_common(1)
            raise CannotRun(
                f"nothing was measured: {reasons[0][0] if reasons else 'no case matches'}"
            )
        return int(any(not (only_new and finding.known) for finding in self.findings))
