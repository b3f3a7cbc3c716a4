"""The builds of one host: their live workers, and what the journal knows of them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from threading import Thread

from gemmwatch import progress
from gemmwatch.builds.build import Build, BuildUnavailable
from gemmwatch.builds.choosing import Catalogue
from gemmwatch.errors import CannotRun
from gemmwatch.journal.storage import Entry, Journal, Run, SeriesPoint
from gemmwatch.ops.ids import parse_id
from gemmwatch.records.record import Record
from gemmwatch.records.severity import severity
from gemmwatch.runner.lanes import measure_all
from gemmwatch.runner.opening import live
from gemmwatch.runner.reuse import recalled, spot_checked
from gemmwatch.runner.runs import point_of, run_of
from gemmwatch.runner.session import Session
from gemmwatch.suite.jobs import Job
from gemmwatch.suite.loading import Suite
from gemmwatch.suite.workarounds import Workaround

_LIVE = 3  # a reference, and both sides of a boundary


@dataclass(frozen=True)
class _Open:
    session: Session
    append: Callable[..., None]
    closing: ExitStack


class BuildPool(AbstractContextManager["BuildPool"]):
    def __init__(
        self,
        catalogue: Catalogue,
        journal: Journal,
        machine: str | None = None,
        timeout: float | None = None,
        workaround: Workaround | None = None,
    ) -> None:
        self.catalogue, self.workaround = catalogue, workaround
        self._journal, self._machine, self._timeout = journal, machine, timeout
        self._open: dict[Build, _Open] = {}
        self._runs: dict[Build, Run] = {}
        self._records: dict[Build, dict[str, Record]] = {}
        self._live: set[tuple[Build, str]] = set()
        self._unavailable: dict[Build, BuildUnavailable] = {}
        self.started: list[Build] = []
        """The builds that had to be installed and run."""

    def __exit__(self, *_: object) -> None:
        for opened in self._open.values():
            opened.closing.close()

    def session(self, build: Build) -> Session:
        """Only the few most recently asked for stay open. Raises `BuildUnavailable`."""
        if build in self._unavailable:
            raise self._unavailable[build]
        if build not in self._open:
            if len(self._open) == _LIVE:
                self._open.pop(next(iter(self._open))).closing.close()
            self._open[build] = self._start(build)
        self._open[build] = self._open.pop(build)
        return self._open[build].session

    def open(self, builds: Sequence[Build]) -> None:
        """Install and start a few builds side by side, before any other has been asked for."""

        def start(build: Build) -> None:
            with suppress(CannotRun):  # it is raised again when the session is asked for
                self._open[build] = self._start(build)

        # Daemons, so that Ctrl-C need not wait for a download.
        threads = [Thread(target=start, args=[build], daemon=True) for build in builds]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def suite_for_kernels(self, suite: Suite, build: Build) -> Suite:
        """The framework's own kernels need no build to be started for this."""
        return self.session(build).suite_for_kernels(suite) if self.catalogue.host.specs else suite

    def run(self, build: Build) -> Run:
        """A run of the build, which names its platform and its upstream commit."""
        self.recorded(build)
        if build not in self._runs:
            self.session(build)
        return self._runs[build]

    def recorded(self, build: Build) -> dict[str, Record]:
        """The records, by id, of earlier runs with this machine, configuration and patch.

        Until the build has been started, nothing shows that they still hold. They may guide a
        search, but no answer may rest on them.
        """
        if build not in self._records:
            entries = self._entries_at(point_of(self.catalogue, build, machine=self._machine))
            found = recalled(entries, entries[-1].run).records.values() if entries else ()
            self._records[build] = self._by_id(found)
            if entries:
                self._runs.setdefault(build, entries[-1].run)
        return self._records[build]

    def answers(self, build: Build, job: Job) -> bool:
        """Whether a record will do: a pass must rest on as many calls as the job asks for."""
        record = self.recorded(build).get(job.id)
        if record is None or (record.uneventful and not job.optional):
            return False
        return record.failed or not 0 < record.calls < job.calls

    def is_live(self, build: Build, job: Job) -> bool:
        """Whether this command has measured the case on the build."""
        return (build, job.id) in self._live

    def measure(self, build: Build, jobs: Sequence[Job], live: bool = False) -> dict[str, Record]:
        """Measures and records what the journal lacks, or with `live` every job; keyed by id."""

        def unanswered() -> list[Job]:
            return [
                job
                for job in jobs
                if not self.answers(build, job) or (live and not self.is_live(build, job))
            ]

        if unanswered():
            session, missing = self.session(build), unanswered()  # its start may discard records
            measure_all(session, missing, partial(self.keep, build))
        return {job.id: self.recorded(build)[job.id] for job in jobs}

    def keep(self, build: Build, *records: Record) -> None:
        """Records results. The build's session must be open."""
        self._open[build].append(*records)
        self.recorded(build).update((record.id, record) for record in records)
        self._live.update((build, record.id) for record in records)

    def _by_id(self, records: Iterable[Record]) -> dict[str, Record]:
        """The gravest record of each case under this pool's patch."""
        patch = self.workaround.digest if self.workaround else ""
        found = sorted(records, key=severity)
        return {r.id: r for r in found if r.patch == patch and not r.infra}

    def _entries_at(self, point: SeriesPoint) -> list[Entry]:
        return [entry for entry in self._history if entry.run.point == point]

    @cached_property
    def _history(self) -> list[Entry]:
        return self._journal.entries()

    def _start(self, build: Build) -> _Open:
        self._journal.require_writable()
        with ExitStack() as stack:
            try:
                opening = live(self.catalogue, [build], self._timeout)
                [(session, installed)] = stack.enter_context(opening)
            except BuildUnavailable as error:
                self._unavailable[build] = error
                raise
            run = run_of(self.catalogue, installed, session, [self.workaround], self._machine)
            if build not in self.started:
                self.started.append(build)
                run = self._verified(build, run, session)
            self._runs[build] = run
            return _Open(session, self._journal.writer(run), stack.pop_all())

    def _verified(self, build: Build, run: Run, session: Session) -> Run:
        """Keep those of the build's records that still hold, and say so in the new run if not."""
        reuse = recalled(self._entries_at(run.point), run)
        jobs = [
            Job(parse_id(record.id), record.role, record.sweep, workaround=self.workaround)
            for record in self._by_id(reuse.records.values()).values()
        ]
        reuse = spot_checked(reuse, session, jobs)
        session.restart()
        if reuse.changed:
            progress.say(f"Measuring {build.name} anew: {reuse.changed}")
        self._records[build] = self._by_id(reuse.records.values())
        return replace(run, supersedes=reuse.changed)
