"""Settle each time that differs from its series, by timing the build against an earlier one."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gemmwatch import progress
from gemmwatch.builds.build import Build
from gemmwatch.builds.choosing import Catalogue
from gemmwatch.builds.environments import is_installed
from gemmwatch.commands.run.timing import TimingRunner
from gemmwatch.errors import CannotRun
from gemmwatch.history.series import Snapshot, series_of
from gemmwatch.history.steps import Timed, all_points
from gemmwatch.history.suspicions import LOOKED_BACK, Level, by_pairing
from gemmwatch.journal.storage import Entry, Run
from gemmwatch.records.infra import is_infra_failure
from gemmwatch.records.record import Key, Record, Retest
from gemmwatch.records.versions import BuildKind, kind_of
from gemmwatch.runner.opening import live
from gemmwatch.runner.paired import PairedTimes, time_paired
from gemmwatch.runner.session import Session
from gemmwatch.stats.ratios import ALPHA
from gemmwatch.suite.jobs import Job
from gemmwatch.words import count

_FRESH_WORKERS = 2  # one process in fifty is slow for as long as it lives, but not three in a row


Suspects = dict[Job, tuple[Level, Timed]]
"""Each with its level, and the earlier time that it is to be set against."""


def builds_up_to(run: Run, history: Sequence[Entry]) -> list[Snapshot]:
    """The last builds that were timed as this one is, with only their timed records.

    The run's own build comes last.
    """

    def line(each: Run) -> tuple[object, ...]:
        kind = kind_of(each.build, each.depth)
        return each.machine, each.host, each.platform.package, kind, each.timing_label

    own = (entry.only_timed() for entry in history if line(entry.run) == line(run))
    [series] = series_of([*own, Entry(run, 0, lambda part: [])])
    place = [snapshot.build for snapshot in series.snapshots].index(run.build)
    return list(series.snapshots[max(place - LOOKED_BACK, 0) : place + 1])


@dataclass(frozen=True)
class Retester:
    catalogue: Catalogue
    session: Session
    timer: TimingRunner
    keep: Callable[[Record], None]

    def settle(
        self, jobs: Sequence[Job], known: dict[Key, Record], snapshots: Sequence[Snapshot]
    ) -> dict[Key, Record]:
        """The records that have gained a retest, or have crashed in one. Each is stored anew."""
        *earlier, tonight = snapshots
        points, changed = all_points(earlier), dict[Key, Record]()
        for suspect_of in (Level.step_suspect, Level.drift_suspect):
            suspects: dict[Snapshot, Suspects] = defaultdict(dict)
            for job in jobs:
                record = changed.get(job.key, known[job.key])
                if record.timing and not record.workaround:
                    alike = (p for p in points[job.id] if p.record.emulated == record.emulated)
                    level = Level.of([*alike, Timed(tonight, record, record.timing)])
                    if other := suspect_of(level):
                        suspects[other.snapshot][job] = level, other
            for snapshot, cases in suspects.items():
                for record in self._against(snapshot.run, cases):
                    self.keep(record)
                    changed[record.key] = record
        return changed

    def _against(self, earlier: Run, cases: Suspects) -> list[Record]:
        found = self._paired(earlier, list(cases))
        records = []
        unpaired: Suspects = {}
        for job, (level, other) in cases.items():
            record, crash = level.new.record, found.crashes.get(job)
            if job in found.ratios:
                records.append(_with(record, by_pairing(other, found.ratios[job])))
            elif crash and crash.of_second and not crash.died.infra:
                records.append(crash.died.amend(replace(record, timing=None)))
            else:
                unpaired[job] = level, other
        return records + (self._by_history(unpaired) if unpaired else [])

    def _by_history(self, cases: Suspects) -> list[Record]:
        tries = [self.timer.again(list(cases)) for _ in range(_FRESH_WORKERS)]
        records = []
        for job, (level, other) in cases.items():
            fresh = [each[job.key] for each in tries]
            times = [r.timing.median for r in fresh if r.timing and not r.timing.disturbed]
            if failures := [r for r in fresh if r.failed and not is_infra_failure(r)]:
                records.append(failures[0])
            elif retest := level.by_history(other, times):
                records.append(_with(level.new.record, retest))
        return records

    def _paired(self, earlier: Run, jobs: list[Job]) -> PairedTimes:
        progress.say(f"Timing {count(len(jobs), 'case')} against {earlier.build}")
        self.session.restart()  # or one side would be timed on a heap that the other has not had
        try:
            build = self._build_of(earlier)
            with live(self.catalogue, [build], self.session.timeout) as [(other, _)]:
                return time_paired(other, self.session, jobs, ALPHA / len(jobs))
        except CannotRun as error:
            progress.say(f"Going by the recorded times of {earlier.build}, as {error}")
            return PairedTimes({}, {})

    def _build_of(self, run: Run) -> Build:
        if run.depth or (run.commit and run.commit.startswith(run.build)):
            return self.catalogue.resolve(f"git:{run.commit}")
        if kind_of(run.build) is not BuildKind.LOCAL:
            return self.catalogue.resolve(run.build)
        if not is_installed(self.catalogue, build := Build(run.build)):
            raise CannotRun("the journal does not say where a local build lies")
        return build


def _with(record: Record, retest: Retest) -> Record:
    return replace(record, retests=(*record.retests, retest))
