"""Try workarounds on one build: what each cures, what it breaks, and what it costs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from gemmwatch import progress
from gemmwatch.builds.build import Build
from gemmwatch.commands.workarounds.retirement import Retirement, retirement
from gemmwatch.devices.machine import machine_name
from gemmwatch.errors import PatchFailed
from gemmwatch.journal.storage import Journal, Measured
from gemmwatch.ops.cases import Subject
from gemmwatch.records.record import Platform, Record, Role
from gemmwatch.records.versions import order_of, version_key
from gemmwatch.runner.lanes import measure_all
from gemmwatch.runner.paired import PairedTimes, time_paired
from gemmwatch.runner.session import Session
from gemmwatch.stats.ratios import ALPHA, Ratio
from gemmwatch.suite.findings import fold
from gemmwatch.suite.jobs import Job
from gemmwatch.suite.loading import Suite
from gemmwatch.suite.reports import Report
from gemmwatch.suite.workaround_results import (
    Trial,
    WorkaroundResult,
    WorkaroundVerdict,
    judge,
    reports_of,
)
from gemmwatch.suite.workarounds import Workaround


@dataclass(frozen=True)
class Cost:
    trial: Trial
    ratio: Ratio
    """The time with the workaround over that without."""


@dataclass(frozen=True)
class Evaluation:
    workaround: Workaround
    reports: Sequence[Report]
    result: WorkaroundResult
    costs: Sequence[Cost] = ()
    problem: str = ""
    """Why it could not be tried."""
    retired: Retirement | None = None
    """Since when it has not been needed, if it once was."""
    other_faults: Sequence[Report] = ()
    """Known faults that show with it and without it, and that it is not taken to be for."""


@dataclass(frozen=True)
class WorkaroundEvaluator:
    stock: Session
    suite: Suite
    """It has no workaround of its own."""
    given: Sequence[Subject]
    _baselines: dict[tuple[Job, ...], list[Record]] = field(default_factory=dict)

    def bears_on(self, workaround: Workaround) -> bool:
        """Whether it may touch one of the ops asked for."""
        asked = {subject.op for subject in self.given} or {*self.suite.ops}
        ops = _ops(reports_of(workaround.name, self.suite.reports))
        return not asked or not ops or bool(asked & ops)

    def evaluate(self, workaround: Workaround) -> Evaluation:
        reports = reports_of(workaround.name, self.suite.reports)
        timed, batches = self._jobs(reports)
        with self.stock.sibling() as patched:
            try:
                trials = {
                    job.id: trial
                    for batch in batches
                    for job, trial in zip(batch, self._try(patched, workaround, batch), strict=True)
                }
            except PatchFailed as error:
                return Evaluation(workaround, reports, judge([], reports), problem=str(error))
            found = self._time(patched, workaround, {job: trials[job.id] for job in timed})
        costs = [Cost(trials[job.id], ratio) for job, ratio in found.ratios.items()]
        for job, crash in found.crashes.items():
            trials[job.id] = Trial(*crash.amend(trials[job.id].stock, trials[job.id].patched))
        asked = {job.id for job in self.suite.jobs(self.given)}
        evaluation = Evaluation(workaround, reports, judge(trials.values(), reports, asked), costs)
        return evaluation if reports or self.given else self._without_other_faults(evaluation)

    def _without_other_faults(self, evaluation: Evaluation) -> Evaluation:
        """A user's file does not say what it is for, and every build has some known faults.

        Of those, it is taken to be for the ones that the suite has a workaround for too.
        """
        result = evaluation.result
        failures = [trial.patched for trial in result.unhelped]
        others = [
            finding
            for finding in fold(failures, self.suite.reports, self.stock.platform)
            if finding.known and not any(report.workarounds for report in finding.known)
        ]
        ids = {record.id for finding in others for record in finding.records}
        unhelped = tuple(trial for trial in result.unhelped if trial.patched.id not in ids)
        faults = {report.name: report for finding in others for report in finding.known}
        result = replace(result, unhelped=unhelped)
        return replace(evaluation, result=result, other_faults=[*faults.values()])

    def _jobs(self, reports: list[Report]) -> tuple[list[Job], list[tuple[Job, ...]]]:
        """The jobs to time and the batches to check. Where a case is in two, the later counts."""
        suite, scale = self.suite, self.stock.platform.scale
        if self.given:
            jobs = suite.jobs(self.given)
            return jobs, [tuple(job.repeated() for job in jobs)]
        aimed = suite.aimed_at(reports, scale) if reports else suite.benchmarks(scale)
        timed = [replace(job, role=Role.CHECKED) for job in aimed if job.role is Role.TIMED]
        triggers = [job.repeated() for job in aimed if job.role is not Role.TIMED]
        ops = _ops(reports)
        sweep = [job for job in suite.default(scale) if not ops or job.subject.op in ops]
        return timed, [tuple(sweep), (*triggers, *timed)]

    def _try(self, patched: Session, workaround: Workaround, jobs: tuple[Job, ...]) -> list[Trial]:
        """Both sides start afresh and take the same cases in the same order."""
        variants = [replace(job, workaround=workaround) for job in jobs]
        with_it = self._measure(patched, variants)
        if jobs not in self._baselines:
            self._baselines[jobs] = self._measure(self.stock, jobs)
        return [
            Trial(self.stock.recheck(job, a, b), patched.recheck(variant, b, a))
            for job, a, variant, b in zip(
                jobs, self._baselines[jobs], variants, with_it, strict=True
            )
        ]

    def _measure(self, session: Session, jobs: Sequence[Job]) -> list[Record]:
        session.restart()
        found = measure_all(session, jobs)
        return [found[job.key] for job in jobs]

    def _time(
        self, patched: Session, workaround: Workaround, tried: dict[Job, Trial]
    ) -> PairedTimes:
        """A wrong kernel is timed too: its time is what the user gives up."""
        jobs = [
            job for job, trial in tried.items() if trial.stock.returned and trial.patched.returned
        ]
        if not jobs:
            return PairedTimes({}, {})
        if any(tried[job].stock.failed or tried[job].patched.failed for job in tried):
            self.stock.restart()  # a faulty kernel may have damaged either worker
            patched.restart()
        with progress.track(f"timing {workaround.name}", len(jobs)) as advance:
            return time_paired(
                self.stock,
                patched,
                jobs,
                ALPHA / len(jobs),
                advance,
                lambda job: replace(job, workaround=workaround),
            )


def with_history(
    evaluations: Sequence[Evaluation],
    platform: Platform,
    build: Build | None,
    journal: Journal,
    machine: str | None,
) -> list[Evaluation]:
    """Adds the build since which each has not been needed, from the journal or else its report."""
    wanted = machine or machine_name(platform.device), platform.package

    @cache
    def history() -> list[Measured]:
        found = journal.read(lambda point: (point.machine, point.package) == wanted).values()
        return [each for each in found if each.run.platform.backend == platform.backend]

    def retired(each: Evaluation) -> Retirement | None:
        if each.result.verdict is not WorkaroundVerdict.NOT_NEEDED:
            return None
        name = build.name if build else platform.version.partition("+")[0]
        present = build.order if build else order_of(name)
        fixes = [r.first_good for r in each.reports if r.first_good and r.fixed_on(platform)]
        reported = Retirement("", max(fixes, key=version_key)) if fixes else None
        return (
            retirement(each.workaround.name, each.reports, each.result, name, present, history())
            or reported
        )

    return [replace(each, retired=retired(each)) for each in evaluations]


def _ops(reports: Sequence[Report]) -> set[str]:
    return {op for report in reports for op in report.ops}
