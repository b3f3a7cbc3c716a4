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
from gemmwatch.records.record import Key, Record, Retest
from gemmwatch.records.versions import BuildKind, kind_of
from gemmwatch.runner.opening import live
from gemmwatch.runner.paired import PairedTimes, time_paired
from gemmwatch.runner.session import Session
from gemmwatch.stats.ratios import ALPHA
from gemmwatch.suite.jobs import Job
from gemmwatch.words import count

_FRESH_WORKERS = (
    2  # with the run's own, three; one process in fifty is slow for as long as it lives
)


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


def narrowing(snapshots: Sequence[Snapshot]) -> dict[str, tuple[str, str]]:
    """For `Outcome`. Between two neighbours, only upstream's commits are left to search."""
    *earlier, last = snapshots
    now, found = last.run, {}
    kind = kind_of(now.build, now.depth)
    for snapshot in earlier:
        then = snapshot.run
        commits = f"git:{then.commit}", f"git:{now.commit}"
        known = then.commit and now.commit and then.commit != now.commit
        neighbours = snapshot is earlier[-1] and not last.gap
        if kind is not BuildKind.LOCAL and not neighbours:
            found[then.build] = commits if kind is BuildKind.COMMIT else (then.build, now.build)
        elif now.repository and kind is not BuildKind.COMMIT and known:
            found[then.build] = commits
    return found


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
            suspects: dict[Snapshot, dict[Job, tuple[Level, Timed]]] = defaultdict(dict)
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

    def _against(self, earlier: Run, cases: dict[Job, tuple[Level, Timed]]) -> list[Record]:
        found, records = self._paired(earlier, list(cases)), []
        crashes = {
            job: crash.died
            for job, crash in found.crashes.items()
            if crash.of_second and not crash.died.infra
        }
        fresh = self._fresh_times([j for j in cases if j not in found.ratios and j not in crashes])
        for job, (level, other) in cases.items():
            record = level.new.record
            retest: Retest | None = None
            if job in crashes:
                records.append(crashes[job].amend(replace(record, timing=None)))
            elif job in found.ratios:
                retest = by_pairing(other, found.ratios[job])
            else:
                retest = level.by_history(other, fresh[job])
            if retest:
                records.append(replace(record, retests=(*record.retests, retest)))
        return records

    def _paired(self, earlier: Run, jobs: list[Job]) -> PairedTimes:
        progress.say(f"Timing {count(len(jobs), 'case')} against {earlier.build}")
        self.session.restart()  # or one side would be timed on a heap that the other has not had
        try:
            with live(self.catalogue, [self._build_of(earlier)], self.session.timeout) as [
                (other, _)
            ]:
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

    def _fresh_times(self, jobs: list[Job]) -> dict[Job, list[float]]:
        times: dict[Job, list[float]] = {job: [] for job in jobs}
        for _ in range(_FRESH_WORKERS if jobs else 0):
            records = self.timer.again(jobs)
            for job in jobs:
                if (timing := records[job.key].timing) and not timing.disturbed:
                    times[job].append(timing.median)
        return times
