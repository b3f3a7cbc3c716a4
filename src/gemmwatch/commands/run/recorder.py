"""`gemmwatch run`: measure what the journal does not know of a build, and record it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from gemmwatch import progress
from gemmwatch.builds.build import Build
from gemmwatch.builds.choosing import Catalogue
from gemmwatch.builds.environments import Environment, prepare
from gemmwatch.commands.run.costs import with_costs
from gemmwatch.commands.run.retests import Retester, builds_up_to
from gemmwatch.commands.run.timing import TimingRunner
from gemmwatch.errors import CannotRun, PatchFailed
from gemmwatch.history.series import Snapshot
from gemmwatch.journal.storage import Entry, Journal, Run, SeriesPoint
from gemmwatch.ops.cases import Subject
from gemmwatch.ops.options import ModeName
from gemmwatch.records.record import Crash, Key, Platform, Record, Role, Status
from gemmwatch.records.severity import is_lost
from gemmwatch.records.versions import BuildKind, kind_of
from gemmwatch.runner.exclusion import exclusive
from gemmwatch.runner.outcome import Outcome, Reuse, with_first_product
from gemmwatch.runner.reuse import recalled, spot_checked
from gemmwatch.runner.runs import point_of, run_of
from gemmwatch.runner.session import Session
from gemmwatch.suite.jobs import Job
from gemmwatch.suite.loading import Suite

_LOOKED_BACK = 30  # runs; a case that none of them has is new to the suite


def _another_variant(build: Build, platform: Platform) -> bool:
    """Records of 2.13.0+cpu do not answer a request for 2.13.0+cu130."""
    wanted, recorded = build.version and build.version.local, platform.version.partition("+")[2]
    return bool(wanted and recorded and wanted != recorded and build.kind is not BuildKind.LOCAL)


def _missing(jobs: Sequence[Job], known: dict[Key, Record]) -> list[Job]:
    """A record made under another version of a patch, or with too little memory, is no answer."""
    answers = {(key, record.patch) for key, record in known.items() if not record.infra}
    return [job for job in jobs if (job.key, job.patch) not in answers]


def _answered(jobs: Sequence[Job], known: dict[Key, Record]) -> list[Job]:
    return [job for job in jobs if job.key in known and known[job.key].patch == job.patch]


def _planned(jobs: Sequence[Job]) -> dict[str, list[str]]:
    found: dict[str, set[str]] = {}
    for job in jobs:
        if job.sweep and not job.workaround:
            found.setdefault(job.subject.op, set()).add(job.sweep)
    return {op: sorted(sweeps) for op, sweeps in found.items()}


def _earlier(run: Run, entries: Sequence[Entry]) -> list[Entry]:
    """The latest runs of earlier builds in this run's series, the newest first."""

    def series(each: Run) -> tuple[object, ...]:
        return each.machine, each.host, each.setup.pins, kind_of(each.build, each.depth)

    earlier = [
        entry
        for entry in entries
        if series(entry.run) == series(run)
        and entry.run.order < run.order
        and entry.run.build != run.build
    ]
    return sorted(earlier, key=lambda entry: entry.run.order)[: -_LOOKED_BACK - 1 : -1]


def _failed_before(run: Run, entries: Sequence[Entry]) -> set[str]:
    """The ids that the last build that ran sweeps failed, or any build since."""
    failed: set[str] = set()
    for _, of_build in groupby(_earlier(run, entries), lambda entry: entry.run.build):
        runs = list(of_build)
        failed |= {record.id for entry in runs for record in entry.records if record.failed}
        if any(entry.run.planned for entry in runs):
            break
    return failed


def _lost(records: Sequence[Record], run: Run, entries: Sequence[Entry]) -> dict[str, str]:
    """By id, the cases that are unsupported now, and the last earlier build that ran each."""
    unsupported = {(r.id, r.workaround): r for r in records if r.status is Status.UNSUPPORTED}
    lost = {}
    for entry in _earlier(run, entries):
        for before in reversed(entry.records if unsupported else ()):
            now = None if before.infra else unsupported.pop((before.id, before.workaround), None)
            if now and is_lost(before, now):
                lost[now.id] = entry.run.build
    return lost


@dataclass(frozen=True)
class Recorder:
    catalogue: Catalogue
    machine: str | None
    """None to name it after the device."""
    suite: Suite
    journal: Journal
    given: Sequence[Subject] = ()
    """In place of the whole suite."""
    again: bool = False
    timeout: float | None = None

    def record(self, build: Build) -> Outcome:
        start = time.monotonic()
        point = point_of(self.catalogue, build, machine=self.machine)
        history = self.journal.entries()
        if not self._entries_at(point, history):
            self.journal.require_writable()
        try:
            environment = prepare(self.catalogue, build)
        except CannotRun as error:
            if not (outcome := self._from_journal(build, point, history)):
                raise
            progress.say(f"Nothing can be run, as {error}")
        else:
            with environment, exclusive(), Session(environment.target, self.timeout) as session:
                suite = session.suite_for_kernels(self.suite)
                outcome = replace(self, suite=suite)._measure(environment, session)
        return replace(outcome, seconds=time.monotonic() - start)

    def builds_timed(self, build: Build, platform: Platform) -> list[Snapshot]:
        """The end of the series of a build that has just been recorded."""
        point, history = (
            point_of(self.catalogue, build, platform, self.machine),
            self.journal.entries(),
        )
        return builds_up_to(next(e.run for e in reversed(history) if e.run.point == point), history)

    def _from_journal(
        self, build: Build, point: SeriesPoint, history: list[Entry]
    ) -> Outcome | None:
        """What is recorded of a build whose environment is gone, if that answers every job."""
        if self.catalogue.host.specs:  # only a worker can tell which jobs a user's kernel has
            return None
        entries = self._entries_at(point, history)
        if not entries or _another_variant(build, (run := entries[-1].run).platform):
            return None
        reuse, (jobs, variants) = recalled(entries, run), self._jobs(run.platform)
        if _missing(jobs + variants, reuse.records):
            return None
        return self._outcome(run, jobs, variants, reuse.records, reuse, history)

    def _measure(self, environment: Environment, session: Session) -> Outcome:
        environment.confirm(session.platform)
        jobs, variants = self._jobs(session.platform)
        session.reports = self.suite.reports
        patches = {job.workaround for job in jobs + variants}
        run = run_of(self.catalogue, environment.build, session, patches, self.machine)
        history = self.journal.entries()  # again, since a run that we waited for counts
        reuse = spot_checked(recalled(self._entries_at(run.point, history), run), session, jobs)
        known, missing = dict(reuse.records), _missing(jobs, reuse.records)
        changed = reuse.changed
        if edited := [job for job in missing if job.key in known and job.workaround]:
            changed = f"the workaround {edited[0].key[-1]}, or a file that it imports, has changed"
        if changed:
            progress.say(f"Measuring {run.build} anew: {changed}")
        if missing:
            self.journal.require_writable()
            session.scanner.failed_before = _failed_before(run, history)
            session.restart()  # so that what precedes a case is the same on every run
        keep = self.journal.writer(replace(run, supersedes=reuse.changed, planned=_planned(jobs)))
        timer = TimingRunner(session, run, [] if self.again else history, keep)
        answered = _answered(jobs + variants, known)
        known |= timer.measure(missing)
        known |= with_costs(session, missing, known, keep)
        for _, under_one in groupby(_missing(variants, known), lambda job: job.workaround):
            known |= self._measure_variants(session, timer, list(under_one), known, keep)
        known |= timer.retake(answered, known)
        retester = Retester(self.catalogue, session, timer, keep)
        known |= retester.settle(jobs, known, builds_up_to(run, history))
        outcome = self._outcome(run, jobs, variants, known, reuse, history)
        records = with_first_product(outcome.records, session)
        for record in records[len(jobs) :]:
            keep(record)
        self.journal.pack()
        return replace(outcome, records=records, reuse=replace(reuse, changed=changed))

    def _jobs(self, platform: Platform) -> tuple[list[Job], list[Job]]:
        """Those that were asked for, and their variants under the workarounds that apply."""
        suite = self.suite
        if self.given:
            return suite.jobs(self.given, Role.TIMED), []
        swept = replace(suite, modes=(*suite.modes, *map(ModeName, self.catalogue.host.modes)))
        jobs = suite.benchmarks(platform.scale) + swept.default(platform.scale)
        return jobs, [] if suite.workaround else suite.variants(platform)

    def _measure_variants(
        self,
        session: Session,
        timer: TimingRunner,
        jobs: list[Job],
        known: dict[Key, Record],
        keep: Callable[[Record], None],
    ) -> dict[Key, Record]:
        """A patch that does not load on this build must not cost the run its stock results."""
        try:
            found = timer.measure(jobs)
            return found | with_costs(session, jobs, known | found, keep)
        except PatchFailed as error:
            records = [
                job.stamp(Record(job.id, Status.CRASHED, reason=str(error), crash=Crash.RAISED))
                for job in jobs
            ]
            for record in records:
                keep(record)
            return {record.key: record for record in records}

    def _outcome(
        self,
        run: Run,
        jobs: list[Job],
        variants: list[Job],
        known: dict[Key, Record],
        reuse: Reuse,
        history: list[Entry],
    ) -> Outcome:
        records, patched = ([known[job.key] for job in each] for each in (jobs, variants))
        return Outcome(
            run.platform,
            records,
            self.suite.reports,
            variants=patched,
            reused=len(jobs) - len(_missing(jobs, reuse.records)),
            reuse=reuse,
            lost=_lost(records, run, history),
        )

    def _entries_at(self, point: SeriesPoint, entries: list[Entry]) -> list[Entry]:
        return [] if self.again else [entry for entry in entries if entry.run.point == point]
