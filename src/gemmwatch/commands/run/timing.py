"""Take times that are fit to be history, and mark those that are not."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

from gemmwatch import progress
from gemmwatch.commands.run.roofline import Roofline
from gemmwatch.devices.load import has_free_cores
from gemmwatch.devices.power import on_battery
from gemmwatch.journal.storage import Entry, Run
from gemmwatch.records.infra import is_infra_failure
from gemmwatch.records.record import Disturbance, Key, Record, Role, Scale
from gemmwatch.runner.lanes import measure_all
from gemmwatch.runner.session import Session
from gemmwatch.suite.jobs import Job
from gemmwatch.words import count

_WAIT_SECONDS = 2  # outlasts a burst; a longer job is for the next run to avoid
_SLOWED = 1.3  # beyond the quarter by which a quiet CPU's speed shifts
_REMEMBERED_RUNS = 30
_USUAL_RUNS = 10  # so that a machine that has become slower for good is soon taken as it is


class TimingRunner:
    def __init__(
        self, session: Session, run: Run, history: Sequence[Entry], keep: Callable[..., None]
    ) -> None:
        self._session, self._keep = session, keep
        alike = [entry for entry in history if _hardware(entry.run) == _hardware(run)]
        alike = alike[-_REMEMBERED_RUNS:]
        self._roofline = Roofline(session, run, alike)
        self._usual = _usual_reference([e for e in alike if e.run.timing_label == run.timing_label])
        self._cores = (run.platform.threads or 1) if run.platform.scale is Scale.CPU else 1

    def measure(self, jobs: Sequence[Job]) -> dict[Key, Record]:
        """Measures and records the jobs. A disturbed time gets one more try, after a short wait."""
        timed = {job.key: job for job in jobs if job.role is Role.TIMED}
        records: dict[Key, Record] = {}

        def finish(record: Record) -> None:
            record = self._judged(timed[record.key], record)
            records[record.key] = record
            if not _is_disturbed(record):
                self._keep(record)

        found = measure_all(self._session, list(timed.values()), finish)
        records |= {key: record for key, record in found.items() if record.failed}  # with hints
        if held := [job for key, job in timed.items() if _is_disturbed(records[key])]:
            records |= self._undisturbed(held, records, _WAIT_SECONDS)
            for job in held:
                self._keep(records[job.key])
        rest = [job for job in jobs if job.key not in timed]
        return records | measure_all(self._session, rest, self._keep)

    def retake(self, jobs: Sequence[Job], known: dict[Key, Record]) -> dict[Key, Record]:
        """Better times for those that an earlier run has marked, if the machine is quiet now."""
        marked = [job for job in jobs if _is_disturbed(known[job.key])]
        if not marked:
            return {}
        records = self._undisturbed(marked, known, 0)
        for record in records.values():
            self._keep(record)
        return records

    def again(self, jobs: Sequence[Job]) -> dict[Key, Record]:
        """Records of timed jobs from a new worker. They are not stored."""
        self._session.restart()
        found = measure_all(self._session, jobs)
        return {job.key: self._judged(job, found[job.key]) for job in jobs}

    def _undisturbed(
        self, jobs: Sequence[Job], old: dict[Key, Record], wait_s: float
    ) -> dict[Key, Record]:
        """The records for which a second try gave a good time, or showed a failure."""
        deadline = time.monotonic() + wait_s
        if on_battery():
            return {}
        while not has_free_cores(self._cores):
            if time.monotonic() > deadline:
                return {}
        progress.say(f"Timing {count(len(jobs), 'disturbed case')} again")
        return {
            key: replace(old[key], timing=new.timing) if new.timing else new
            for key, new in self.again(jobs).items()
            if (new.timing and not _is_disturbed(new)) or (new.failed and not is_infra_failure(new))
        }

    def _judged(self, job: Job, record: Record) -> Record:
        if not (timing := record.timing):
            return record
        if os.environ.get("GEMMWATCH_KEEP_DISTURBED"):
            timing = replace(timing, disturbed=None)
        elif not timing.disturbed and timing.reference > _SLOWED * self._usual > 0:
            timing = replace(timing, disturbed=Disturbance.SLOWED)
        return self._roofline.place(job, replace(record, timing=timing))


def _is_disturbed(record: Record) -> bool:
    return bool(record.timing and record.timing.disturbed)


def _hardware(run: Run) -> tuple[object, ...]:
    return run.machine, run.platform.device, run.platform.scale, run.platform.threads


def _usual_reference(entries: Sequence[Entry]) -> float:
    """The lower quartile over recent runs, as most of them may have been disturbed; 0 if none."""
    runs = (
        [r.timing.reference for r in e.timed if r.timing and r.timing.reference] for e in entries
    )
    medians = sorted([median(each) for each in runs if each][-_USUAL_RUNS:])
    return medians[len(medians) // 4] if medians else 0
