"""Read the suite's files into jobs."""

import hashlib
import runpy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import Sequence, Subject, steps_of
from gemmwatch.oracle.draws import Draws
from gemmwatch.results.records import Platform, Role, Scale
from gemmwatch.suite.jobs import Job
from gemmwatch.suite.reports import Report
from gemmwatch.suite.workarounds import Workaround, built_in


@dataclass(frozen=True)
class Suite:
    root: Path
    ops: tuple[str, ...] = ()
    """If given, the only ops to take."""
    workaround: Workaround | None = None
    """If given, every job runs under it."""

    @cached_property
    def reports(self) -> list[Report]:
        return [file["report"] for file in self._files("correctness/reports", "report")]

    @cached_property
    def _sweeps(self) -> list[dict[str, Any]]:
        return self._files("correctness", "cases")

    def checked(self, scale: Scale) -> list[Job]:
        """The reports' cases and the sweeps. Sequences come first, while the worker is fresh."""
        triggers = [case for report in self.reports for case in report.cases_for(scale)]
        jobs = self.jobs(sorted(triggers, key=lambda case: not isinstance(case, Sequence)))
        for file in self._sweeps:
            cases = self.jobs(file["cases"](scale))
            digest = hashlib.sha256(" ".join(job.id for job in cases).encode()).hexdigest()
            sweep = f"{len(cases)}-{digest[:6]}"
            jobs += [replace(job, role=Role.SWEEP, sweep=sweep) for job in cases]
        return jobs

    def benchmarks(self, scale: Scale, role: Role = Role.TIMED) -> list[Job]:
        files = self._files("benchmarks", "cases")
        return self.jobs((case for file in files for case in file["cases"](scale)), role)

    @property
    def options(self) -> list[str]:
        """With which another command runs cases as this suite does."""
        return ["--workaround", self.workaround.spec] if self.workaround else []

    def variants(self, platform: Platform) -> list[Job]:
        """Under each workaround for this library and device, the cases that it is aimed at."""
        here = [report for report in self.reports if report.concerns(platform)]
        return [
            job
            for name, workaround in built_in(self.root).items()
            if workaround.fits(platform.backend)
            for job in replace(self, workaround=workaround).aimed_at(
                [report for report in here if name in report.workarounds], platform.scale
            )
        ]

    def aimed_at(self, reports: list[Report], scale: Scale) -> list[Job]:
        """The benchmarks that meet the trigger of one of the reports, and their own cases."""
        if not reports:
            return []
        timed = [
            job
            for job in self.benchmarks(scale)
            if any(report.triggers(steps_of(job.subject)[-1]) for report in reports)
        ]
        return timed + self.jobs(case for report in reports for case in report.cases_for(scale))

    def huge(self) -> list[Job]:
        return self.jobs(case for file in self._sweeps for case in file.get("huge", ()))

    def fuzzed(self, seed: int, scale: Scale) -> Iterator[Job]:
        """An endless stream that depends on its arguments alone."""
        draws = Draws(f"fuzz {seed}")
        makers = [file["random_case"] for file in self._sweeps if "random_case" in file]
        makers = [make for make in makers if self.jobs([make(draws, scale)])]
        for index in count() if makers else ():
            yield Job(makers[index % len(makers)](draws, scale), workaround=self.workaround)

    def jobs(self, subjects: Iterable[Subject], role: Role = Role.CHECKED) -> list[Job]:
        wanted = (subject for subject in subjects if not self.ops or subject.op in self.ops)
        return [Job(subject, role, workaround=self.workaround) for subject in dict.fromkeys(wanted)]

    def _files(self, folder: str, name: str) -> list[dict[str, Any]]:
        """The globals of each file in `folder`, which must define `name`."""
        found = []
        for path in sorted((self.root / folder).glob("[!_.]*.py")):
            try:
                found.append(runpy.run_path(str(path)))
            except Exception as error:
                raise CannotRun(f"{path} cannot be loaded: {error}") from error
            if name not in found[-1]:
                raise CannotRun(f"{path} should define `{name}`")
        return found
