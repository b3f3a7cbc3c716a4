"""The suite as a user's kernels meet it, with every case generated inside their limits."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import count

from gemmwatch.ops.cases import Case, Subject
from gemmwatch.ops.cases import Sequence as CaseSequence
from gemmwatch.ops.ids import parse_id
from gemmwatch.ops.limits import Domain
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Platform, Role, Scale
from gemmwatch.suite.inside import Sweep, sweep_of
from gemmwatch.suite.jobs import Job
from gemmwatch.suite.loading import Suite, sweep_name
from gemmwatch.suite.reports import Report

_FUZZED_AT_ONCE = 128  # shapes; the worker is asked once for each batch


@dataclass(frozen=True, kw_only=True)
class KernelSuite(Suite):
    domains: Sequence[Domain]
    quick: bool = False
    """As in `Sweep`."""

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
            cases = self.jobs(sweep.checked)
            name = sweep_name(cases)
            jobs += [replace(job, role=Role.SWEEP, sweep=name) for job in cases]
        return jobs

    def scanned(self, scale: Scale) -> list[Job]:
        jobs = []
        for sweep in self._inside(scale):
            cases = self.jobs(sweep.scanned)
            name = sweep_name(cases)
            jobs += [job.in_scan(name) for job in cases]
        return jobs

    def unrecorded(self, scale: Scale) -> list[Job]:
        """As `default`, but quicker, since the jobs lack the sweep's name that a journal needs."""
        sweeps = self._inside(scale)
        checked = [Job(case, Role.SWEEP) for sweep in sweeps for case in sweep.checked]
        return checked + [
            Job(case, Role.SCAN, optional=True) for each in sweeps for case in each.scanned
        ]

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
                yield job if job.elements < Sweep.SMALL_ELEMENTS else job.in_scan("")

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
        cases = [job.subject for job in jobs if isinstance(job.subject, Case)]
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
            cases = self._own_cases(scale)
            domains = [domain for domain in self.domains if domain.limits.op in self._ops]
            self._sweeps_by_scale[scale] = [
                sweep_of(domain, cases, scale, self.quick) for domain in domains
            ]
        return self._sweeps_by_scale[scale]

    def _own_cases(self, scale: Scale) -> list[Case]:
        """Those of the sweeps and the reports, whatever their mode."""
        listed = [case for report in self._plain.reports for case in report.cases_for(scale)]
        for file in self._sweeps:
            with file.blamed("has a mistake in `cases`"):
                given = file.names["cases"](scale)
                listed += [parse_id(case) if isinstance(case, str) else case for case in given]
        return [case for case in listed if isinstance(case, Case)]
