"""`gemmwatch run`: measure what the journal lacks for a build, and record it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from itertools import groupby

from gemmwatch.builds.build import Build, Line
from gemmwatch.builds.choosing import Catalogue
from gemmwatch.builds.environments import pins, prepare
from gemmwatch.builds.hosts import Host
from gemmwatch.builds.sources import redact
from gemmwatch.builds.upstream import upstream_ref
from gemmwatch.errors import PatchFailed
from gemmwatch.machine import machine_name
from gemmwatch.measure.exclusion import exclusive
from gemmwatch.measure.lanes import measure_all
from gemmwatch.measure.outcome import Outcome, Progress
from gemmwatch.measure.session import Session
from gemmwatch.ops.cases import Subject
from gemmwatch.results.journal import JUDGE, TIMER, Journal, Measured, Point, Run, Setup
from gemmwatch.results.records import Key, Platform, Record, Role, Status
from gemmwatch.suite.jobs import Job
from gemmwatch.suite.loading import Suite


def setup_of(host: Host, build: Build | None = None) -> Setup:
    return Setup(JUDGE, TIMER, pins(host, build))


def point_of(
    catalogue: Catalogue, build: Build, platform: Platform | None = None, machine: str | None = None
) -> Point:
    """Where the journal keeps a build's records. It needs no worker, and so no install.

    Only a host that runs on a GPU without declaring `gpu` needs `platform` to name its machine.
    """
    host = catalogue.host
    device = platform.device if platform and not host.gpu else catalogue.device.name
    setup = setup_of(host, build).label
    return Point(machine or machine_name(device), host.name, host.package, build.name, setup)


def run_of(
    catalogue: Catalogue, build: Build, platform: Platform, machine: str | None = None
) -> Run:
    """The head of a new file in the journal. An environment's `build` knows its date of release."""
    host = catalogue.host
    return Run(
        started=datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
        machine=point_of(catalogue, build, platform, machine).machine,
        host=host.name,
        build=build.name,
        released=build.released,
        commit=upstream_ref(host, build, platform.commit),
        repository=redact(host.repository),
        setup=setup_of(host, build),
        platform=replace(platform, package=host.package),
        depth=build.depth,
    )


def _another_variant(build: Build, platform: Platform) -> bool:
    """Records of 2.13.0+cpu do not answer a request for 2.13.0+cu130."""
    wanted, recorded = build.version and build.version.local, platform.version.partition("+")[2]
    return bool(wanted and recorded and wanted != recorded and build.line is not Line.LOCAL)


def _missing(jobs: Sequence[Job], known: dict[Key, Record]) -> list[Job]:
    """A record made under another version of a patch is no answer."""
    return [job for job in jobs if job.key not in known or known[job.key].patch != job.patch]


@dataclass(frozen=True)
class Recorder:
    catalogue: Catalogue
    machine: str | None
    """None to name it after the device."""
    suite: Suite
    journal: Journal
    progress: Progress
    given: Sequence[Subject] = ()
    """In place of the whole suite."""
    again: bool = False
    timeout: float | None = None

    def record(self, build: Build) -> Outcome:
        start = time.monotonic()
        if earlier := self._earlier(point_of(self.catalogue, build, machine=self.machine)):
            platform = earlier.run.platform
            jobs, variants = self._jobs(platform)
            missing = _missing([*jobs, *variants], earlier.records)
            if not missing and not _another_variant(build, platform):
                return self._outcome(platform, jobs, variants, earlier.records, start, len(jobs))

        self.journal.require_writable()
        with (
            prepare(self.catalogue, build, self.progress.say) as environment,
            exclusive(self.progress.say),
            Session(environment.target, self.timeout) as session,
        ):
            platform = session.platform
            environment.confirm(platform)
            run = run_of(self.catalogue, environment.build, platform, self.machine)
            earlier = self._earlier(run.point)  # a run that we waited for counts
            known, keep = dict(earlier.records) if earlier else {}, self.journal.writer(run)
            jobs, variants = self._jobs(platform)
            missing = _missing(jobs, known)
            known |= measure_all(session, missing, self.progress, keep)
            for _, under_one in groupby(_missing(variants, known), lambda job: job.workaround):
                known |= self._measure_variants(session, list(under_one), keep)
        return self._outcome(platform, jobs, variants, known, start, len(jobs) - len(missing))

    def _jobs(self, platform: Platform) -> tuple[list[Job], list[Job]]:
        """Those that were asked for, and their variants under the workarounds that apply."""
        suite = self.suite
        if self.given:
            return suite.jobs(self.given, Role.TIMED), []
        jobs = suite.benchmarks(platform.scale) + suite.checked(platform.scale)
        return jobs, [] if suite.workaround else suite.variants(platform)

    def _measure_variants(
        self, session: Session, jobs: list[Job], keep: Callable[[Record], None]
    ) -> dict[Key, Record]:
        """A patch that does not load on this build must not cost the run its stock results."""
        try:
            return measure_all(session, jobs, self.progress, keep)
        except PatchFailed as error:
            records = [job.stamp(Record(job.id, Status.CRASHED, reason=str(error))) for job in jobs]
            for record in records:
                keep(record)
            return {record.key: record for record in records}

    def _outcome(
        self,
        platform: Platform,
        jobs: list[Job],
        variants: list[Job],
        known: dict[Key, Record],
        start: float,
        reused: int,
    ) -> Outcome:
        records, patched = ([known[job.key] for job in each] for each in (jobs, variants))
        seconds = time.monotonic() - start
        return Outcome(platform, records, self.suite.reports, seconds, reused, patched)

    def _earlier(self, point: Point) -> Measured | None:
        return None if self.again else self.journal.read(lambda other: other == point).get(point)
