"""What a workaround does on one build: each case's record with it, against the one without."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gemmwatch.ops.cases import steps_of
from gemmwatch.ops.ids import format_id, parse_id
from gemmwatch.records.record import Record, Status
from gemmwatch.records.severity import Severity, is_worse, severity
from gemmwatch.suite.findings import failures, size
from gemmwatch.suite.reports import Report
from gemmwatch.words import Word


class WorkaroundVerdict(Word):
    NEEDED = "needed"
    NOT_NEEDED = "not needed"
    """Whether it ever was is for the history to say."""
    NO_HELP = "does not help"
    BREAKS = "breaks something else"
    UNTESTED = "not tested"


@dataclass(frozen=True)
class Trial:
    stock: Record
    patched: Record

    @property
    def errors(self) -> tuple[float, float] | None:
        return errors_of(self.stock, self.patched)


@dataclass(frozen=True)
class WorkaroundResult:
    """Each list has its smallest case first."""

    tried: tuple[Trial, ...]
    fixed: tuple[Trial, ...]
    """Those that are right with it, or at least no longer garbage."""
    unhelped: tuple[Trial, ...]
    """They fail in a way that it is meant to cure, and still do."""
    broken: tuple[Trial, ...]
    traded: tuple[Trial, ...]
    """Those that it is aimed at, which it leaves less precise than their dtype promises."""
    asked: frozenset[str]
    """The ids of the cases in which any failure is its business."""

    @property
    def bypassed(self) -> bool:
        """Whether no case ran the patch's code. One that crashed cannot say."""
        finished = [trial.patched for trial in self.tried if not trial.patched.reason]
        return bool(finished) and all(record.bypassed for record in finished)

    @property
    def verdict(self) -> WorkaroundVerdict:
        if self.broken:
            return WorkaroundVerdict.BREAKS
        if self.fixed:
            return WorkaroundVerdict.NEEDED
        if self.bypassed:
            return WorkaroundVerdict.UNTESTED
        if self.unhelped:
            return WorkaroundVerdict.NO_HELP
        return WorkaroundVerdict.NOT_NEEDED if self.tried else WorkaroundVerdict.UNTESTED


def errors_of(first: Record, second: Record) -> tuple[float, float] | None:
    """The error of each side's worst output, in units of the rounding error, and at least 1."""
    if not (first.errors and second.errors):
        return None
    return max(1, *first.errors.values()), max(1, *second.errors.values())


def reports_of(name: str, reports: Iterable[Report]) -> list[Report]:
    return [report for report in reports if name in report.workarounds]


def trials_of(name: str, records: Iterable[Record]) -> list[Trial]:
    """Pairs each record of one build under the workaround with that of the stock kernel."""
    by_key = {(r.workaround, r.id): r for r in sorted(records, key=severity)}
    return [
        Trial(by_key["", id], record)
        for (workaround, id), record in by_key.items()
        if workaround == name and ("", id) in by_key
    ]


def judge(
    trials: Iterable[Trial], reports: Sequence[Report], given: Iterable[str] = ()
) -> WorkaroundResult:
    """The workaround is aimed at the `given` cases and at what `reports` describe.

    Without reports, that is every failure.
    """
    triggers = (case for report in reports for case in (*report.cases, *report.large_cases))
    asked = frozenset([*given, *map(format_id, triggers)])
    tried = [trial for trial in trials if trial.stock.status is not Status.UNSUPPORTED]
    moved = sorted(
        (trial for trial in tried if {trial.stock.status, trial.patched.status} != {Status.OK}),
        key=lambda trial: size(trial.stock),
    )
    ran = [trial for trial in moved if trial.patched.status is not Status.UNSUPPORTED]
    fixed = [trial for trial in ran if is_worse(trial.stock, trial.patched)]
    # A patch that cures garbage only by giving up precision has chosen that trade.
    chosen = any(trial.patched.failed for trial in fixed)
    traded, broken, unhelped = [], [], []
    for trial in moved:
        stock, patched = severity(trial.stock), severity(trial.patched)
        refused = patched is Severity.UNSUPPORTED and not stock.is_garbage
        accepted = stock.is_garbage or (chosen and not reports) or _aims(trial, reports)
        if patched is Severity.IMPRECISE and stock is not patched and accepted:
            traded.append(trial)
        elif refused or is_worse(trial.patched, trial.stock):
            broken.append(trial)
        elif patched is not Severity.RIGHT and (
            not reports or trial.stock.id in asked or is_meant(trial.stock, reports)
        ):
            unhelped.append(trial)
    return WorkaroundResult(
        tuple(tried), tuple(fixed), tuple(unhelped), tuple(broken), tuple(traded), asked
    )


def is_meant(record: Record, reports: Sequence[Report]) -> bool:
    """Whether the record fails in a way that one of the reports describes."""
    return record.failed and any(
        failure.fits(report) for failure in failures(record) for report in reports
    )


def _aims(trial: Trial, reports: Sequence[Report]) -> bool:
    steps = steps_of(parse_id(trial.stock.id))
    return any(report.triggers(steps[f.step]) for f in trial.patched.faults for report in reports)
