"""Follow each case whose time differs between two builds to the build that changed it.

Every build is timed against the first, live, so that the machine's own drift cancels.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from gemmwatch.builds.build import Build
from gemmwatch.commands.bisect.bisection import Bisection
from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import Subject
from gemmwatch.records.record import Role, Status
from gemmwatch.records.severity import Direction, describe
from gemmwatch.runner.outcome import require_patch_reached
from gemmwatch.runner.paired import time_paired
from gemmwatch.stats.boundaries import Differ, Seen, boundaries, narrow
from gemmwatch.stats.ratios import ALPHA, Ratio, Speed
from gemmwatch.suite.jobs import Job
from gemmwatch.suite.loading import Suite
from gemmwatch.words import duration

_SMALLEST_STEP = 1 / 4  # of the whole change, in log time
_BEYOND_NOISE = 0.04  # two processes of one build can differ by nearly half of this


def bisect_speed(bisection: Bisection, suite: Suite, given: Sequence[Subject]) -> None:
    bisection.pool.open([bisection.builds[0], bisection.builds[-1]])
    suite = bisection.pool.suite_for_kernels(suite, bisection.builds[-1])
    scale = bisection.pool.run(bisection.builds[0]).platform.scale
    jobs = suite.jobs(given) if given else suite.benchmarks(scale, Role.CHECKED)
    _SpeedSearch(bisection, jobs).run()


class _SpeedSearch:
    def __init__(self, bisection: Bisection, jobs: Sequence[Job]) -> None:
        self._bisection, self._pool, self._builds = bisection, bisection.pool, bisection.builds
        self._alpha = ALPHA / max(len(jobs), 1)
        self._seen: dict[Job, Seen[float]] = {}
        self._totals: dict[Job, Ratio] = {}

        first, last = self._builds[0], self._builds[-1]
        timed = list(jobs)
        for place, build in ((0, first), (bisection.last, last)):
            found = bisection.visit(place, jobs, lambda build: self._right(build, jobs))
            for job in [job for job in timed if not found[job]]:
                timed.remove(job)
                verdict = describe(self._pool.recorded(build)[job.id])
                bisection.notes.append(f"{job.id} is {verdict} on {build.name}, so it has no speed")
        require_patch_reached(bisection.records_at_ends(jobs))
        if not timed:
            raise CannotRun(
                f"nothing was measured: {next(iter(bisection.notes), 'no case matches')}"
            )
        totals = self._ratios(first, last, timed)
        for job in timed:
            total = totals.get(job)
            if total and total.speed.moved:
                self._totals[job] = total
                self._seen[job] = {0: 0.0, bisection.last: math.log(total.value)}
            else:
                verdict = f"{total.speed}, {total}" if total else "not timed"
                bisection.notes.append(f"{job.id} at the two ends: {verdict}")
                bisection.undecided |= not total or total.speed is Speed.UNSURE

    def run(self) -> None:
        narrow(self._seen, self._look, self._differ)
        groups: dict[tuple[tuple[int, int], Speed, bool], dict[Job, Ratio]] = defaultdict(dict)
        for job, seen in self._seen.items():
            steps = {at: self._step(at, job) for at in boundaries(seen, self._differ(job))}
            confirmed = {at: step for at, step in steps.items() if step and step.speed.moved}
            whole = {(0, self._bisection.last): self._totals[job]}
            for boundary, ratio in (confirmed or whole).items():
                groups[boundary, ratio.speed, bool(confirmed)][job] = ratio
        for (boundary, speed, sure), ratios in sorted(groups.items(), key=lambda group: group[0]):
            jobs = sorted(ratios, key=lambda job: -abs(math.log(ratios[job].value)))
            ratio = ratios[jobs[0]]
            times = duration(ratio.seconds[0]), duration(ratio.seconds[1])
            evidence = f"{ratio}, timed side by side"
            evidence += "" if sure else "; no one step stands out, so it may be gradual"
            self._bisection.add(boundary, Direction(speed), jobs, times, evidence, sure)

    def _differ(self, job: Job) -> Differ[float]:
        """A step must stand out from noise, but one half of a small change always does."""
        total = abs(math.log(self._totals[job].value))
        least = max(total * _SMALLEST_STEP, min(total / 2, _BEYOND_NOISE))
        return lambda first, second: abs(first - second) >= least

    def _right(self, build: Build, jobs: Sequence[Job]) -> dict[Job, bool]:
        records = self._pool.measure(build, jobs, live=True)
        return {job: records[job.id].status is Status.OK for job in jobs}

    def _look(self, place: int, jobs: Sequence[Job]) -> Mapping[Job, float | None]:
        def judge(build: Build) -> dict[Job, float | None]:
            right = self._right(build, jobs)
            for job in jobs:
                if not right[job]:
                    self._bisection.skipped[build.name] = describe(
                        self._pool.recorded(build)[job.id]
                    )
            ratios = self._ratios(self._builds[0], build, [job for job in jobs if right[job]])
            return {job: math.log(ratios[job].value) if job in ratios else None for job in jobs}

        self._bisection.show_range(place, self._seen[jobs[0]], len(jobs))
        return self._bisection.visit(place, jobs, judge)

    def _step(self, boundary: tuple[int, int], job: Job) -> Ratio | None:
        if boundary == (0, self._bisection.last):
            return self._totals[job]
        return self._ratios(self._builds[boundary[0]], self._builds[boundary[1]], [job]).get(job)

    def _ratios(self, first: Build, second: Build, jobs: Sequence[Job]) -> dict[Job, Ratio]:
        if not jobs:
            return {}
        found = time_paired(
            self._pool.session(first), self._pool.session(second), jobs, self._alpha
        )
        for job, crash in found.crashes.items():
            name = (second if crash.of_second else first).name
            self._bisection.notes.append(f"{job.id} crashed on {name} when timed: {crash.died}")
        return found.ratios
