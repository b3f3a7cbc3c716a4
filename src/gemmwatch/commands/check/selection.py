"""`gemmwatch check`: judge one environment, and record nothing."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from gemmwatch import progress
from gemmwatch.ops.cases import Case, Subject
from gemmwatch.ops.options import ModeName
from gemmwatch.records.record import Role, Scale
from gemmwatch.runner.lanes import measure_all, measure_within
from gemmwatch.runner.outcome import Outcome, with_first_product
from gemmwatch.runner.session import Session
from gemmwatch.suite.jobs import Job
from gemmwatch.suite.loading import Suite


@dataclass(frozen=True)
class Selection:
    given: Sequence[Subject] = ()
    """In place of the sweep and the reports."""
    production: bool = False
    huge: bool = False
    fuzz_seconds: float = 0
    seed: int = 0
    scale: Scale | None = None
    """In place of the device's."""
    budget: float | None = None
    """Seconds for the most telling of the jobs, in place of all of them."""

    def jobs(self, suite: Suite, scale: Scale) -> list[Job]:
        scale, named = self.scale or scale, suite.jobs(self.given)
        named += suite.benchmarks(scale, Role.CHECKED) if self.production else []
        named += suite.huge() if self.huge else []
        return [*([] if self.given else suite.default(scale)), *_in_modes(named, suite)]

    def fuzzed(self, suite: Suite, scale: Scale) -> Iterator[Job]:
        end = time.monotonic() + self.fuzz_seconds
        jobs = _in_modes(suite.fuzzed(self.seed, self.scale or scale), suite)
        return takewhile(lambda job: time.monotonic() < end, jobs)


def _in_modes(jobs: Iterable[Job], suite: Suite) -> Iterator[Job]:
    """A case that could name a mode, and names none, runs in each mode that was asked for."""
    for job in jobs:
        case = job.subject
        if isinstance(case, Case) and "mode" in case.fields and case.mode is ModeName.EAGER:
            yield from (replace(job, subject=replace(case, mode=mode)) for mode in suite.modes)
        else:
            yield job


def check(session: Session, suite: Suite, selection: Selection) -> Outcome:
    start, reports, platform = time.monotonic(), suite.reports, session.platform
    jobs, session.reports = selection.jobs(suite, platform.scale), reports
    budget = selection.budget
    found = measure_within(session, jobs, budget) if budget else measure_all(session, jobs)
    records = [found[job.key] for job in jobs]
    if selection.fuzz_seconds:
        progress.say(f"Fuzzing for {selection.fuzz_seconds:g} s with --seed {selection.seed}")
        with progress.track("fuzzing", None) as advance:
            for job in selection.fuzzed(suite, platform.scale):
                records.append(session.measure(job))
                advance(job.id)
    records, seconds = with_first_product(records, session), time.monotonic() - start
    return Outcome(platform, records, reports, seconds, unchecked=session.greeting.unchecked)
