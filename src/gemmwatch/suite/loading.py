"""Read the suite's files into jobs."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from pathlib import Path

from gemmwatch.errors import CannotRun, unknown
from gemmwatch.ops.cases import Case, Sequence, Subject, steps_of
from gemmwatch.ops.ids import as_subjects
from gemmwatch.ops.options import ModeName
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Platform, Role, Scale
from gemmwatch.suite.features import one_of
from gemmwatch.suite.files import SuiteFile
from gemmwatch.suite.jobs import Job, as_sweep
from gemmwatch.suite.lattice import Lattice
from gemmwatch.suite.location import suite_files
from gemmwatch.suite.reports import Report
from gemmwatch.suite.workarounds import Workaround, built_in


@dataclass(frozen=True)
class Suite:
    root: Path
    ops: tuple[str, ...] = ()
    """If given, the only ops to take."""
    workaround: Workaround | None = None
    """If given, every job runs under it."""
    modes: tuple[ModeName, ...] = (ModeName.EAGER,)
    """Those of the sweeps' and the reports' cases that `checked` takes. Compiling is slow."""

    @cached_property
    def reports(self) -> list[Report]:
        found: dict[str, Report] = {}
        workarounds = list(built_in(self.root))
        for file in self._files("correctness/reports", "report"):
            report = _report(file, workarounds, found)
            found[report.name] = report
        return list(found.values())

    @cached_property
    def _sweeps(self) -> list[SuiteFile]:
        return self._files("correctness", "cases")

    def checked(self, scale: Scale) -> list[Job]:
        """The reports' cases and the sweeps. Sequences come first, while the worker is fresh."""
        triggers = [case for report in self.reports for case in report.cases_for(scale)]
        triggers.sort(key=lambda case: not isinstance(case, Sequence))
        jobs = self.jobs(filter(self._has_mode, triggers))
        for file in self._sweeps:
            jobs += as_sweep(self.jobs(filter(self._has_mode, _cases(file, scale))), Role.SWEEP)
        return jobs

    def scanned(self, scale: Scale) -> list[Job]:
        """The cases of every lattice, the smallest of each first."""
        lattices = (self.jobs(lattice.cases(scale)) for lattice in self.lattices(scale))
        return [job for jobs in lattices for job in as_sweep(jobs, Role.SCAN)]

    def default(self, scale: Scale) -> list[Job]:
        """What `check` runs."""
        return self.checked(scale) + self.scanned(scale)

    def lattices(self, scale: Scale) -> list[Lattice]:
        found = []
        for file in (file for file in self._sweeps if "scanned" in file.names):
            with file.blamed("has a mistake in `scanned`"):
                for lattice in file.names["scanned"](scale):
                    if not isinstance(lattice, Lattice):
                        raise CannotRun(f"it should give lattices, not {type(lattice).__name__}")
                    if self.jobs(filter(self._has_mode, [lattice.template])):
                        as_subjects(lattice.samples())
                        found.append(lattice)
        return found

    def benchmarks(self, scale: Scale, role: Role = Role.TIMED) -> list[Job]:
        files = self._files("benchmarks", "cases")
        return self.jobs((case for file in files for case in _cases(file, scale)), role)

    @property
    def options(self) -> list[str]:
        """The options with which another command runs cases as this suite does."""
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
        files = (file for file in self._sweeps if "huge" in file.names)
        cases = (case for file in files for case in file.subjects("huge", lambda all: all))
        return self.jobs(cases, Role.SCAN)

    def fuzzed(self, seed: int, scale: Scale) -> Iterator[Job]:
        """An endless stream that depends on its arguments alone.

        Small cases get the full check. Every second case is from a lattice, and is scanned.
        """
        rng = Rng(f"fuzz {seed}")

        def draw(file: SuiteFile) -> Subject:
            return file.subjects("random_case", lambda make: [make(rng, scale)])[0]

        files = (file for file in self._sweeps if "random_case" in file.names)
        lattices = self.lattices(scale)
        for file in cycle([file for file in files if self.jobs([draw(file)])]):
            yield Job(draw(file), workaround=self.workaround)
            if lattices:
                case = one_of(rng, lattices).random_case(rng, scale)
                yield Job(case, workaround=self.workaround).in_sweep(Role.SCAN)

    def jobs(self, subjects: Iterable[Subject], role: Role = Role.CHECKED) -> list[Job]:
        wanted = (subject for subject in subjects if not self.ops or subject.op in self.ops)
        return [Job(subject, role, workaround=self.workaround) for subject in dict.fromkeys(wanted)]

    def _has_mode(self, subject: Subject) -> bool:
        return steps_of(subject)[-1].mode in self.modes

    def _files(self, folder: str, required: str) -> list[SuiteFile]:
        return [SuiteFile(path, required) for path in suite_files(self.root, folder)]


def _cases(file: SuiteFile, scale: Scale) -> list[Subject]:
    return file.subjects("cases", lambda cases: cases(scale))


def _report(file: SuiteFile, workarounds: list[str], taken: Container[str]) -> Report:
    """The file's report, whose functions name the file if they raise later."""
    with file.blamed("has a mistake in `report`"):
        given = file.names["report"]
        if not isinstance(given, Report):
            raise CannotRun(f"it should be a Report, not {type(given).__name__}")
        report = given.validated()
        if report.name in taken:
            raise CannotRun(f"another report has the name {report.name!r}")
        if strays := [name for name in report.workarounds if name not in workarounds]:
            raise unknown("workaround", strays[0], workarounds)

    def guarded(name: str) -> Callable[..., bool]:
        def ask(case: Case, *rest: object) -> bool:
            with file.blamed(f"has a mistake in `{name}`"):
                return bool(getattr(given, name)(case, *rest))

        return ask

    report = replace(report, trigger=guarded("trigger"), explains=guarded("explains"))
    report = replace(report, affects=guarded("affects"))
    for subject in report.cases_for(Scale.SERVER):  # now, rather than after a whole run
        report.triggers(steps_of(subject)[-1])
    return report
