"""Since which build a workaround has not been needed, as far as the journal knows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gemmwatch.history.spells import spells
from gemmwatch.journal.storage import Measured
from gemmwatch.records.record import Status
from gemmwatch.records.versions import Order
from gemmwatch.suite.reports import Report
from gemmwatch.suite.workaround_results import WorkaroundResult, is_meant, judge, trials_of


@dataclass(frozen=True)
class Retirement:
    last_bad: str
    """The last recorded build that had the fault; empty if only a report tells of it."""
    first_good: str
    """The first recorded build after it on which the same cases are right, or the present one."""


def retirement(
    name: str,
    reports: Sequence[Report],
    now: WorkaroundResult,
    build: str,
    present: Order,
    history: Iterable[Measured],
) -> Retirement | None:
    """`history` is that of one machine and library. `present` is the place of `build` in it."""
    right = {trial.stock.id for trial in now.tried if trial.stock.status is Status.OK}
    earlier = [m for m in history if m.run.order[0] == present[0] and m.run.order < present]
    seen: list[tuple[str, bool]] = []
    failing: set[str] = set()
    for measured in sorted(earlier, key=lambda measured: measured.run.order):
        records = measured.records.values()
        stock = [record for record in records if not record.workaround]
        cured = {trial.stock.id for trial in judge(trials_of(name, records), reports).fixed}
        failed = {r.id for r in stock if r.failed and (r.id in now.asked or is_meant(r, reports))}
        passed = {r.id for r in stock if r.status is Status.OK}
        if bad := (failed | cured) & right:
            failing = (failing - passed) | bad
            seen.append((measured.run.build, True))
        # A build has a set of records for each host and configuration, and a failure in one counts.
        elif failing and failing <= passed and measured.run.build != seen[-1][0]:
            failing = set()
            seen.append((measured.run.build, False))
    found = spells(seen)
    return Retirement(found[-1].last_bad, found[-1].first_good or build) if found else None
