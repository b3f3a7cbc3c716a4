"""What a command found on one build, and the exit code that follows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gemmwatch.errors import CannotRun
from gemmwatch.records.infra import is_infra_failure
from gemmwatch.records.record import Key, Platform, Record, Status
from gemmwatch.runner.session import Session
from gemmwatch.suite.findings import Finding, fold, vanished
from gemmwatch.suite.reports import Report
from gemmwatch.suite.workaround_results import WorkaroundResult, judge, reports_of, trials_of

UNREACHED = (
    "no case ran its code: it must take effect on import, "
    "and patch a function such as F.linear rather than a module that calls it"
)


@dataclass(frozen=True)
class Reuse:
    records: dict[Key, Record] = field(default_factory=dict)
    since: str = ""
    """The day of the oldest run among them."""
    spot_checked: int = 0
    """How many of them were checked again just now; 0 if nothing could be run."""
    changed: str = ""
    """Why earlier records were set aside, if they were."""


@dataclass(frozen=True)
class Outcome:
    platform: Platform
    records: Sequence[Record]
    reports: Sequence[Report]
    seconds: float = 0
    reused: int = 0
    """How many of the records came from the journal."""
    reuse: Reuse = field(default_factory=Reuse)
    lost: dict[str, str] = field(default_factory=dict)
    """By id, the cases that are unsupported now, and the earlier build on which each ran."""
    unchecked: Sequence[str] = ()
    """A backend for each other framework that is installed."""
    variants: Sequence[Record] = ()
    """Of cases under a workaround, beside the stock ones. They are no verdict on the build."""

    @cached_property
    def findings(self) -> list[Finding]:
        return fold(
            [r for r in self.records if not is_infra_failure(r)], self.reports, self.platform
        )

    @property
    def slower(self) -> list[Record]:
        """The cases whose slowdown a retest has confirmed."""
        return [record for record in self.records if record.slowdown]

    @cached_property
    def vanished(self) -> list[Report]:
        return vanished(self.records, self.reports, self.platform)

    @cached_property
    def workaround_results(self) -> dict[str, WorkaroundResult]:
        records = [*self.records, *self.variants]
        return {
            name: judge(trials_of(name, records), reports_of(name, self.reports))
            for name in sorted({record.workaround for record in self.variants})
        }

    def exit_code(self, only_new: bool) -> int:
        """Raises `CannotRun` in place of a 0 that would rest on too little."""
        require_patch_reached(self.records)
        if (
            self.lost
            or self.slower
            or any(not (only_new and finding.known) for finding in self.findings)
        ):
            return 1
        require_judged(self.records)
        return 0


def is_patch_unreached(records: Sequence[Record]) -> bool:
    """Whether a workaround had no effect on any of these cases. A crash may be its doing."""
    ran = [record for record in records if record.status is not Status.UNSUPPORTED]
    return bool(ran) and all(record.bypassed for record in ran)


def require_patch_reached(records: Sequence[Record]) -> None:
    if is_patch_unreached(records):
        raise CannotRun(f"{records[0].workaround} was not tested: {UNREACHED}")


def require_judged(records: Sequence[Record]) -> None:
    """Some case must have run, and the machine must have kept none from its verdict."""
    if void := next(filter(is_infra_failure, records), None):
        raise CannotRun(f"{void.id} could not be judged: {void.reason}")
    if all(record.status is Status.UNSUPPORTED for record in records):
        reasons = Counter(record.reason for record in records).most_common(1)
        raise CannotRun(f"nothing was measured: {reasons[0][0] if reasons else 'no case matches'}")


def with_first_product(records: Sequence[Record], session: Session) -> list[Record]:
    """A worker's first product is a finding of its own if it is wrong and no case shows that."""
    first = session.greeting.first_product
    unseen = first.failed and not any(record.failed or record.workaround for record in records)
    return [*records, first] if unseen else list(records)
