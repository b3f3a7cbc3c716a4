"""The suite as a user's kernels meet it, with every case generated inside their limits."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import count

from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import Case, Subject
from gemmwatch.ops.cases import Sequence as CaseSequence
from gemmwatch.ops.ids import parse_id
from gemmwatch.ops.limits import Domain
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Platform, Role, Scale
from gemmwatch.suite.files import SuiteFile
from gemmwatch.suite.inside import Extent, Sweep, sweep_of
from gemmwatch.suite.jobs import Job, as_sweep
from gemmwatch.suite.loading import Suite
from gemmwatch.suite.location import suite_files
from gemmwatch.suite.reports import Report

_SAMPLED = 7  # prime, so that it follows no period of a sweep
_FUZZED_AT_ONCE = 128  # shapes; the worker is asked once for each batch


@dataclass(frozen=True, kw_only=True)
class KernelSuite(Suite):
    domains: Sequence[Domain]
    extent: Extent = Extent.WHOLE

    @classmethod
    def of(cls, suite: Suite, domains: Sequence[Domain]) -> "KernelSuite":
        return cls(
            **{each.name: getattr(suite, each.name) for each in fields(Suite)}, domains=domains
        )

    @cached_property
    def reports(self) -> list[Report]:
        """A fault of the framework's own kernels accounts for nothing here."""
        return [report for report in self._plain.reports if report.package]

    def checked(self, scale: Scale) -> list[Job]:
        own = self.jobs(case for report in self.reports for case in report.cases_for(scale))
        jobs = [job for job in own if job.subject.op in self._ops]
        for sweep in self._inside(scale):
            jobs += as_sweep(self.jobs(sweep.checked), Role.SWEEP)
        return jobs

    def scanned(self, scale: Scale) -> list[Job]:
        sweeps = (self.jobs(sweep.scanned) for sweep in self._inside(scale))
        return [job for jobs in sweeps for job in as_sweep(jobs, Role.SCAN)]

    def unrecorded(self, scale: Scale) -> list[Job]:
        """As `default`, but quicker, since the jobs lack the sweep's name that a journal needs."""
        return _unnamed_jobs(self._inside(scale))

    def opening(self, scale: Scale) -> list[Job]:
        """Jobs to start on, from a sample of the sweep that is named after each op, if one is."""
        paths = [path for path in suite_files(self.root, "correctness") if path.stem in self._ops]
        cases = _only_cases(_listed((SuiteFile(path, "cases") for path in paths), scale))
        sweeps = []
        for domain in self.domains:
            with suppress(CannotRun):  # it is raised again by the whole sweep, if it holds for that
                sweeps.append(sweep_of(domain, cases[::_SAMPLED], scale, Extent.OPENING))
        return _unnamed_jobs(sweeps)

    def benchmarks(self, scale: Scale, role: Role = Role.TIMED) -> list[Job]:
        return self._like(self._plain.benchmarks(scale), scale, role)

    def huge(self) -> list[Job]:
        return self._like(self._plain.huge(), Scale.CPU, Role.SCAN)

    def variants(self, platform: Platform) -> list[Job]:
        return []

    def fuzzed(self, seed: int, scale: Scale) -> Iterator[Job]:
        for turn in count():
            rng = Rng(f"fuzz {seed} {turn}")
            drawn = [
                case for each in self._inside(scale) for case in each.drawn(rng, _FUZZED_AT_ONCE)
            ]
            if not drawn:
                return
            for job in self.jobs(drawn):
                yield job if job.elements < Sweep.SMALL_ELEMENTS else job.in_sweep(Role.SCAN)

    def jobs(self, subjects: Iterable[Subject], role: Role = Role.CHECKED) -> list[Job]:
        return super().jobs(map(self._as_given, subjects), role)

    def _as_given(self, subject: Subject) -> Subject:
        if isinstance(subject, CaseSequence):
            return CaseSequence(tuple(map(self._case_as_given, subject.steps)))
        return self._case_as_given(subject)

    def _case_as_given(self, case: Case) -> Case:
        own = [each.limits for each in self.domains if each.limits.op == case.op and case.gradients]
        meant = [(limits, limits.as_given(case)) for limits in own]
        return min(meant, key=lambda pair: bool(pair[0].refusal(pair[1])))[1] if meant else case

    def _like(self, jobs: Sequence[Job], scale: Scale, role: Role) -> list[Job]:
        cases = _only_cases(job.subject for job in jobs)
        return self.jobs((case for each in self._inside(scale) for case in each.like(cases)), role)

    @cached_property
    def _plain(self) -> Suite:
        return Suite(self.root)

    @cached_property
    def _ops(self) -> set[str]:
        ops = {domain.limits.op for domain in self.domains}
        return ops & {*self.ops} if self.ops else ops

    @cached_property
    def _sweeps_by_scale(self) -> dict[Scale, list[Sweep]]:
        return {}

    def _inside(self, scale: Scale) -> list[Sweep]:
        if scale not in self._sweeps_by_scale:
            triggers = [case for report in self._plain.reports for case in report.cases_for(scale)]
            cases = _only_cases([*triggers, *_listed(self._sweeps, scale)])
            self._sweeps_by_scale[scale] = [
                sweep_of(domain, cases, scale, self.extent)
                for domain in self.domains
                if domain.limits.op in self._ops
            ]
        return self._sweeps_by_scale[scale]


def _listed(files: Iterable[SuiteFile], scale: Scale) -> Iterator[Subject]:
    """Whatever their mode. They are not read back from their ids, as none is run as it is."""
    for file in files:
        with file.blamed("has a mistake in `cases`"):
            given = [*file.names["cases"](scale)]
            listed = [parse_id(case) if isinstance(case, str) else case for case in given]
        yield from listed


def _only_cases(subjects: Iterable[Subject]) -> list[Case]:
    return [subject for subject in subjects if isinstance(subject, Case)]


def _unnamed_jobs(sweeps: Sequence[Sweep]) -> list[Job]:
    checked = [Job(case, Role.SWEEP) for sweep in sweeps for case in sweep.checked]
    return checked + [
        Job(case, Role.SCAN, optional=True) for each in sweeps for case in each.scanned
    ]
