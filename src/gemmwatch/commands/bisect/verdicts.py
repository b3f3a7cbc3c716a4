"""Follow each case whose verdict differs between two builds to the build that changed it.

A failure is proof, but a pass may be luck. So the search takes passes at their word, and then
puts each boundary to the test; one that falls reopens the search.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gemmwatch.builds.build import Build, BuildUnavailable
from gemmwatch.commands.bisect.bisection import Bisection
from gemmwatch.commands.bisect.trials import Confirmation, Trials
from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import Subject
from gemmwatch.records.infra import is_infra_failure
from gemmwatch.records.record import Record, Role, Status
from gemmwatch.records.severity import Direction, Severity, describe, direction, severity
from gemmwatch.runner.outcome import require_patch_reached
from gemmwatch.stats.boundaries import Seen, boundaries, narrow
from gemmwatch.stats.certainty import alphas
from gemmwatch.suite.jobs import Job, distinct
from gemmwatch.suite.loading import Suite

Bracket = tuple[int, int]


@dataclass(frozen=True)
class _State:
    record: Record
    verdicts: frozenset[str]
    """A kernel that corrupts memory fails in several ways on one build."""


def _differ(first: _State, second: _State) -> bool:
    return not first.verdicts & second.verdicts


def _state(record: Record) -> _State:
    return _State(record, frozenset([describe(record)]))


def bisect_verdicts(bisection: Bisection, suite: Suite, given: Sequence[Subject]) -> None:
    bisection.pool.open([bisection.builds[0], bisection.builds[-1]])
    suite = bisection.pool.suite_for_kernels(suite, bisection.builds[-1])
    if given:
        jobs = [job.repeated() for job in suite.jobs(given)]
    else:
        scale = bisection.pool.run(bisection.builds[0]).platform.scale
        jobs = distinct([*suite.benchmarks(scale, Role.CHECKED), *suite.default(scale)])
    _VerdictSearch(bisection, jobs, explain=bool(given)).run()


class _VerdictSearch:
    def __init__(self, bisection: Bisection, jobs: Sequence[Job], explain: bool) -> None:
        self._bisection, self._pool, self._builds = bisection, bisection.pool, bisection.builds
        self._alphas = alphas()
        self._evidence: dict[tuple[Job, Bracket], Confirmation] = {}
        self._seen: dict[Job, Seen[_State]] = {}

        self._recalled: dict[int, str] = {}
        """By place, a caveat for each build that is known only from the journal."""
        first, last = (self._measure(place, jobs, live=explain) for place in (0, bisection.last))
        for place in (0, bisection.last):
            self._can_run(place)
        require_patch_reached(bisection.records_at_ends(jobs))
        ends = [(job, a, b) for job in jobs if (a := first[job]) and (b := last[job])]
        if all({a.record.status, b.record.status} == {Status.UNSUPPORTED} for _, a, b in ends):
            reason = ends[0][1].record.reason if ends else "no case matches"
            raise CannotRun(f"nothing was measured: {next(iter(bisection.notes), reason)}")
        bisection.undecided = len(ends) < len(jobs) or bool(self._recalled)
        for job, a, b in sorted(ends, key=lambda end: (not end[0].elements, end[0].elements)):
            if a.record.left_out or b.record.left_out:
                continue
            if _differ(a, b):
                job = replace(job, optional=False)
                rare = a.record.intermittent or b.record.intermittent
                self._seen[job.repeated() if rare else job] = {0: a, bisection.last: b}
            elif explain:
                calls = (
                    f", in {a.record.calls} and {b.record.calls} calls" if a.record.calls else ""
                )
                bisection.notes.append(f"{job.id} is {describe(a.record)} at both ends{calls}")

    def run(self) -> None:
        while True:
            narrow(self._seen, self._look, lambda job: _differ, self._recorded_places)
            if self._remeasure_boundaries():
                continue
            groups = self._groups()
            untested = [(jobs[0], at) for (at, *_), jobs in groups.items()]
            untested = [claim for claim in untested if claim not in self._evidence]
            if not untested:
                break
            for job, boundary in untested:
                if boundary in boundaries(self._seen[job], _differ):
                    self._test(job, boundary)

        for (boundary, *_), jobs in sorted(groups.items(), key=lambda g: (g[0][0], -len(g[1]))):
            before, after = self._sides(jobs[0], boundary)
            evidence = self._evidence[jobs[0], boundary]
            states = (" or ".join(sorted(before.verdicts)), " or ".join(sorted(after.verdicts)))
            how = direction(before.record, after.record) or Direction.CHANGED
            self._bisection.add(boundary, how, jobs, states, evidence.text, evidence.sure)

    def _remeasure_boundaries(self) -> bool:
        """Measure now each side of a boundary that came from the journal. True if there was one."""
        stale = defaultdict(list)
        for job, seen in self._seen.items():
            for place in {place for boundary in boundaries(seen, _differ) for place in boundary}:
                if place not in self._recalled and not self._pool.is_live(self._builds[place], job):
                    stale[place].append(job)
        for place, jobs in sorted(stale.items()):
            if self._can_run(place):
                for job, state in self._measure(place, jobs, live=True).items():
                    if state is None and place in (0, self._bisection.last):
                        raise CannotRun(f"cannot make sure of {self._bisection.notes[-1]}")
                    self._seen[job][place] = state
        return bool(stale)

    def _can_run(self, place: int) -> bool:
        """A build whose environment is gone may still be known from the journal."""
        build = self._builds[place]
        try:
            self._pool.session(build)
        except BuildUnavailable:
            if not self._pool.recorded(build):
                raise
            if place not in self._recalled:
                day = self._pool.run(build).started[:10]
                self._recalled[place] = f"{build.name} was recorded on {day}, not measured now"
                self._bisection.notes.append(self._recalled[place])
        return place not in self._recalled

    def _measure(
        self, place: int, jobs: Sequence[Job], live: bool = False
    ) -> Mapping[Job, _State | None]:
        def judge(build: Build) -> dict[Job, _State | None]:
            records = self._pool.measure(build, jobs, live and self._can_run(place))
            for lost in filter(is_infra_failure, records.values()):
                self._bisection.skipped[build.name] = lost.reason
                self._bisection.notes.append(f"{lost.id} on {build.name}: {lost.reason}")
            found = {job: records[job.id] for job in jobs}
            return {
                job: None if is_infra_failure(each) else _state(each) for job, each in found.items()
            }

        return self._bisection.visit(place, jobs, judge)

    def _look(self, place: int, jobs: Sequence[Job]) -> Mapping[Job, _State | None]:
        """A build that lacks the op is stepped round, unless that is the change being sought."""
        self._bisection.show_range(place, self._seen[jobs[0]], len(jobs))
        found = dict(self._measure(place, jobs))
        for job, state in found.items():
            ends = {side.record.status for side in self._sides(job, (0, self._bisection.last))}
            if (
                state
                and state.record.status is Status.UNSUPPORTED
                and Status.UNSUPPORTED not in ends
            ):
                self._bisection.skipped[self._builds[place].name] = state.record.reason
                found[job] = None
        return found

    def _recorded_places(self, job: Job) -> set[int]:
        return {at for at, build in enumerate(self._builds) if self._pool.answers(build, job)}

    def _sides(self, job: Job, boundary: Bracket) -> tuple[_State, _State]:
        before, after = (self._seen[job][place] for place in boundary)
        assert before and after
        return before, after

    def _groups(self) -> dict[tuple[Bracket, str, Severity, Severity], list[Job]]:
        """The cases of one op that change in one way at one boundary, the smallest first."""
        groups = defaultdict(list)
        for job, seen in self._seen.items():
            for boundary in boundaries(seen, _differ):
                before, after = (severity(side.record) for side in self._sides(job, boundary))
                groups[boundary, job.subject.op, before, after].append(job)
        return groups

    def _test(self, job: Job, boundary: Bracket) -> None:
        """Either give the boundary its evidence, or change a state so that it is one no longer."""
        seen, sides = self._seen[job], dict(zip(boundary, self._sides(job, boundary), strict=True))
        trials = Trials(self._pool, job)
        failed = [place for place, state in sides.items() if state.record.failed]
        if caveats := [self._recalled[place] for place in boundary if place in self._recalled]:
            self._evidence[job, boundary] = Confirmation("; ".join(caveats), sure=False)
        elif not failed or any(s.record.status is Status.UNSUPPORTED for s in sides.values()):
            self._evidence[job, boundary] = Confirmation("one of the two builds lacks the op")
        elif len(failed) == 2:
            for place, state in sides.items():
                verdicts = state.verdicts | trials.verdicts(self._builds[place], state.record)
                seen[place] = replace(state, verdicts=verdicts)
            self._evidence[job, boundary] = Confirmation("neither build fails in the other's way")
        else:
            [bad], [good] = failed, sides.keys() - failed
            found = trials.confirm(
                (self._builds[bad], sides[bad].record),
                (self._builds[good], sides[good].record),
                next(self._alphas),
            )
            if isinstance(found, Confirmation):
                self._evidence[job, boundary] = found
            elif found.failed:
                seen[good] = _state(found)
            else:
                seen[bad] = _state(found)
                self._bisection.notes.append(
                    f"{job.id} was {describe(sides[bad].record)} on {self._builds[bad].name} "
                    "once, but never again, so no build is blamed for that"
                )
