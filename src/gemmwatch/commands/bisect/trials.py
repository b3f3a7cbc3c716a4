"""Repeat a case until luck cannot explain why it fails on one build and passes on the next."""

from dataclasses import dataclass, replace

from gemmwatch import progress
from gemmwatch.builds.build import Build
from gemmwatch.commands.bisect.pool import BuildPool
from gemmwatch.errors import CannotRun
from gemmwatch.records.infra import is_infra_failure
from gemmwatch.records.record import Kind, Record, Status
from gemmwatch.records.severity import Severity, describe, severity
from gemmwatch.stats.certainty import clean_trials
from gemmwatch.suite.jobs import Job

_ENOUGH_FAILURES = 10  # fewer give so low a bound on the rate that the clean side costs more
_SILENT_TRIALS = 30  # a fault that strikes 1 trial in 10 shows within these 96% of the time
_MOST_TRIALS = 20 * _ENOUGH_FAILURES  # enough, on average, for a fault that strikes 1 in 20
_MOST_CLEAN_TRIALS = 5 * _MOST_TRIALS  # a limit on time; a search that meets it is marked not sure
_VERDICT_TRIALS = 4  # of two equally likely ways to fail, these show the other 94% of the time


@dataclass(frozen=True)
class Confirmation:
    text: str
    sure: bool = True


@dataclass(frozen=True)
class Trials:
    pool: BuildPool
    job: Job

    def verdicts(self, build: Build, record: Record) -> set[str]:
        """The ways in which the case fails in a few fresh workers."""
        if severity(record) is Severity.IMPRECISE:
            return set()  # that shows on the same inputs every time
        job = replace(self.job, calls=0)
        records = [self._trial(build, job, fresh=True) for _ in range(_VERDICT_TRIALS)]
        return {describe(found) for found in records if found.failed}

    def confirm(
        self, bad: tuple[Build, Record], good: tuple[Build, Record], alpha: float
    ) -> Confirmation | Record:
        """The evidence, or a record against it: a failure on `good`, or only passes on `bad`."""
        if plain := _plain_evidence(bad[1], good[1], alpha):
            return plain
        progress.say(f"Making sure of {bad[0].name} and {good[0].name}")
        job, fresh, records = self._provoke(bad[0])
        failures = sum(record.failed for record in records)
        if not failures:
            return records[-1]
        needed = clean_trials(failures, len(records), alpha)
        made = min(needed, _MOST_CLEAN_TRIALS)
        for index in range(made):
            if (record := self._trial(good[0], job, fresh or index == 0)).failed:
                self.pool.keep(good[0], record)
                return record
        counts = (
            f"failed {failures} of {len(records)} trials on one build and 0 of {made} on the other"
        )
        return Confirmation(counts, sure=made == needed)

    def _provoke(self, build: Build) -> tuple[Job, bool, list[Record]]:
        """The cheapest kind of trial that always fails, or else the most thorough; and its runs.

        A fault may strike one call in many, or only some processes.
        """
        thorough = self.job.repeated()
        for job in (replace(self.job, calls=0), thorough):
            records = [self._trial(build, job, fresh=True)]
            while records[-1].failed and len(records) < _ENOUGH_FAILURES:
                records.append(self._trial(build, job, fresh=False))
            if records[-1].failed:
                return job, False, records
        records, failures = [], 0
        while failures < _ENOUGH_FAILURES and len(records) < (
            _MOST_TRIALS if failures else _SILENT_TRIALS
        ):
            records.append(self._trial(build, thorough, fresh=True))
            failures += records[-1].failed
        return thorough, True, records

    def _trial(self, build: Build, job: Job, fresh: bool) -> Record:
        if is_infra_failure(record := self.pool.session(build).trial(job, fresh)):
            raise CannotRun(f"cannot make sure of {job.id} on {build.name}: {record.reason}")
        return record


def _plain_evidence(bad: Record, good: Record, alpha: float) -> Confirmation | None:
    """The two records suffice if the failure showed in a worker of its own and is steady."""
    if not bad.alone or bad.status is not Status.WRONG:
        return None
    for fault in bad.faults:
        if fault.kind is Kind.PRECISION:
            return Confirmation("the same inputs lose precision every time on one build only")
        # Gradients are missing from the three calls without a backward pass.
        if fault.failed_calls == fault.calls and good.calls - 3 >= clean_trials(
            fault.calls, fault.calls, alpha
        ):
            return Confirmation(
                f"all {fault.calls} calls failed on one build, and 0 of {good.calls} on the other"
            )
    return None
