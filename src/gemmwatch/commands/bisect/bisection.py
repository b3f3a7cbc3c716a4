"""What a bisection finds, and the walk over builds that both kinds of it share."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gemmwatch import progress
from gemmwatch.builds.build import Build, BuildUnavailable
from gemmwatch.builds.upstream import compare_url
from gemmwatch.commands.bisect.pool import BuildPool
from gemmwatch.privacy import without_login
from gemmwatch.records.record import Record
from gemmwatch.records.severity import Direction
from gemmwatch.suite.jobs import Job
from gemmwatch.words import count

State = TypeVar("State")


@dataclass(frozen=True)
class Transition:
    before: str
    after: str
    direction: Direction
    cases: tuple[str, ...]
    """The smallest comes first, and `was` and `now` describe that one."""
    emulated: bool
    was: str
    now: str
    evidence: str
    sure: bool
    between: tuple[str, ...]
    """Builds that could not be judged. Any of them may be the first to differ."""
    commits: tuple[str, str]
    link: str
    from_source: bool


@dataclass
class Bisection:
    pool: BuildPool
    builds: Sequence[Build]
    """Oldest first, with both ends."""
    changes: list[Transition] = field(default_factory=list)
    tested: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each build was stepped round."""
    notes: list[str] = field(default_factory=list)
    undecided: bool = False
    """Whether some case could not be compared at the two ends."""
    _since: float = field(default_factory=time.monotonic)
    _started: int = 0
    """How many builds had been started at the time `_since`."""
    _pace: float = 0
    """The seconds that each of the latest builds took. The first compile is the slowest."""

    @property
    def last(self) -> int:
        return len(self.builds) - 1

    def visit(
        self, place: int, jobs: Sequence[Job], judge: Callable[[Build], Mapping[Job, State | None]]
    ) -> Mapping[Job, State | None]:
        """What `judge` finds on a build, or nothing for any job if the build will not run."""
        build = self.builds[place]
        try:
            found = judge(build)
        except BuildUnavailable as error:
            if place in (0, self.last):
                raise
            if build.name not in self.skipped:
                progress.say(f"Stepping round {build.name}: {error}")
            self.skipped[build.name] = str(error)
            return dict.fromkeys(jobs)
        if build.name not in self.tested:
            self.tested.append(build.name)
        return found

    def records_at_ends(self, jobs: Sequence[Job]) -> list[Record]:
        ends = self.builds[0], self.builds[-1]
        return [self.pool.recorded(build)[job.id] for build in ends for job in jobs]

    def show_range(self, place: int, seen: Mapping[int, object], jobs: int) -> None:
        known = [other for other, state in seen.items() if state is not None]
        low, high = max(p for p in known if p < place), min(p for p in known if p > place)
        names = [self.builds[each].name for each in (low, high, place)]
        cases = f" for {jobs:,} cases" if jobs > 1 else ""
        between = high - low - 1
        progress.say(
            f"{names[0]} .. {names[1]}, {between} between: trying {names[2]}{cases} "
            f"({self._remaining(between)})"
        )

    def _remaining(self, between: int) -> str:
        """What halving this range will take, the build that is about to be tried included."""
        now, started = time.monotonic(), len(self.pool.started)
        if started > self._started:
            self._pace = (now - self._since) / (started - self._started)
            self._since, self._started = now, started
        builds = between.bit_length()
        seconds = builds * self._pace
        wait = f"{seconds / 60:.0f} min" if seconds >= 90 else f"{max(seconds, 1):.0f} s"
        return f"up to {count(builds, 'build')} left, about {wait}"

    def add(
        self,
        boundary: tuple[int, int],
        direction: Direction,
        jobs: Sequence[Job],
        states: tuple[str, str],
        evidence: str,
        sure: bool = True,
    ) -> None:
        low, high = boundary
        before, after = self.builds[low], self.builds[high]
        commits = (self.pool.run(before).commit, self.pool.run(after).commit)
        repository = without_login(self.pool.catalogue.host.repository)
        self.changes.append(
            Transition(
                before=before.name,
                after=after.name,
                direction=direction,
                cases=tuple(job.id for job in jobs),
                emulated=self.pool.recorded(after)[jobs[0].id].emulated,
                was=states[0],
                now=states[1],
                evidence=evidence,
                sure=sure,
                between=tuple(build.name for build in self.builds[low + 1 : high]),
                commits=commits,
                link=compare_url(repository, *commits),
                from_source=bool(repository and all(commits) and not before.commit)
                and commits[0] != commits[1],
            )
        )
