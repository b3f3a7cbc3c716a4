"""`check`, `assert_correct` and `cases`."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import SkipTest

from gemmwatch.api.findings import Findings
from gemmwatch.api.judge import Judge
from gemmwatch.api.planning import planned
from gemmwatch.backends.declared import DeclaredKernels
from gemmwatch.backends.frameworks import framework_of
from gemmwatch.backends.restoring import restored
from gemmwatch.errors import CannotRun, chosen
from gemmwatch.ops.cases import Case, steps_of
from gemmwatch.ops.ids import as_subjects
from gemmwatch.records.record import Role, Scale
from gemmwatch.runner.allowances import with_allowances
from gemmwatch.suite.findings import fold
from gemmwatch.suite.inside import Extent
from gemmwatch.suite.jobs import Job
from gemmwatch.suite.kernel_suite import KernelSuite
from gemmwatch.suite.location import suite_root

Given = Iterable[Case | str] | Case | str

_AFTER_A_FAILURE = 20  # cases that `assert_correct` goes on for, to see what the failures share
_SHRUNK_FINDINGS = 3
_SHRINKING_SECONDS = 15
_SHRINKING_SHARE = 0.25  # of a budget


class CaseId(str):
    """A case's id, which pytest shows as the test's name. It has the case's fields, such as `k`."""

    job: Job

    def __getattr__(self, name: str) -> Any:
        if name == "job":  # while it is being unpickled
            raise AttributeError(name)
        return getattr(self.job.subject, name)


def check(
    kernel: Callable[..., Any],
    cases: Given | None = None,
    *,
    budget: float | None = None,
    scale: str | None = None,
    thorough: bool = False,
) -> Findings:
    """Judge a kernel in this process, and return its findings: an empty list if it is right.

    Args:
        kernel: A function that `gemmwatch.kernel` has declared, or a bare forward `linear`.
        cases: A case or its id, or several, in place of the sweep and the scan.
        budget: Seconds to spend, on the most telling cases first.
        scale: "cpu", "laptop" or "server": how large the cases get. By default, the device's.
        thorough: Whether to scan the whole lattice in every dtype, as `check --kernel` does.

    Raises:
        CannotRun: If the kernel is not well declared, a given case is outside its limits, or it
            has declined every case.
    """
    found = _judged(kernel, cases, budget, scale, thorough, math.inf)
    if not found.ran:
        raise CannotRun(f"nothing of {found.name} was judged: {found.records[0].reason}")
    return found


def assert_correct(
    kernel: Callable[..., Any],
    cases: Given | None = None,
    *,
    budget: float | None = None,
    scale: str | None = None,
    thorough: bool = False,
) -> Findings:
    """As `check`, but stop soon after the first failure, and raise it.

    Raises:
        AssertionError: With the findings, and the smallest case of each.
        unittest.SkipTest: If the kernel has declined the one case that it got from `cases`.
    """
    __tracebackhide__ = True
    found = _judged(kernel, cases, budget, scale, thorough, _AFTER_A_FAILURE)
    if found:
        raise AssertionError(repr(found))
    if not found.ran:
        reason = f"nothing of {found.name} was judged: {found.records[0].reason}"
        one = isinstance(cases, CaseId) or (isinstance(cases, list) and len(cases) == 1)
        raise SkipTest(reason) if one else CannotRun(reason)
    return found


def cases(
    kernel: Callable[..., Any], *, scale: str | None = None, thorough: bool = False
) -> list[CaseId]:
    """The ids of the kernel's sweep and scan, the most telling first, for `parametrize`.

    `assert_correct(kernel, case)` gives one of them the depth that it has in the whole sweep.
    """
    with _opened(kernel, thorough) as (declared, suite):
        jobs = [*planned(suite, _scale(scale, declared))]
    found = [CaseId(job.id) for job in jobs]
    for case, job in zip(found, jobs, strict=True):
        case.job = job
    return found


@contextmanager
def _opened(
    kernel: Callable[..., Any], thorough: bool
) -> Iterator[tuple[DeclaredKernels, KernelSuite]]:
    with restored(framework_of(kernel)):
        declared = DeclaredKernels([(kernel, None)])
        extent = Extent.WHOLE if thorough else Extent.QUICK
        yield declared, KernelSuite(suite_root(), domains=declared.domains, extent=extent)


def _judged(
    kernel: Callable[..., Any],
    given: Given | None,
    budget: float | None,
    scale: str | None,
    thorough: bool,
    after_a_failure: float,
) -> Findings:
    if budget is not None and not (isinstance(budget, int | float) and budget > 0):
        raise CannotRun(f"budget should be a positive number of seconds, not {budget!r}")
    start = time.monotonic()
    with _opened(kernel, thorough) as (declared, suite):
        size = _scale(scale, declared)
        jobs = planned(suite, size, bool(budget)) if given is None else _given(suite, given)
        judge = Judge(declared, size)
        records, complete = judge.measure_all(jobs, start + (budget or math.inf), after_a_failure)
        platform = declared.backend.device.describe()
        end = time.monotonic() + (budget * _SHRINKING_SHARE if budget else _SHRINKING_SECONDS)
        firsts = (each.records[0] for each in fold(records, [], platform)[:_SHRUNK_FINDINGS])
        shrunk = [judge.shrunk(record, end) for record in firsts]
        known = {record.id for record in records}
        every = records + [record for record in shrunk if record.id not in known]
        every = with_allowances(every, judge.allowance)
    seconds, name = time.monotonic() - start, declared.domains[0].name
    return Findings(
        fold(every, [], platform), name, platform, every[: len(records)], complete, seconds
    )


def _scale(name: str | None, declared: DeclaredKernels) -> Scale:
    return declared.backend.device.scale if name is None else chosen("scale", str(name), Scale)


def _given(suite: KernelSuite, given: Given) -> Sequence[Job]:
    listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    jobs = []
    for each, subject in zip(listed, as_subjects(listed), strict=True):
        role = each.job.role if isinstance(each, CaseId) else Role.CHECKED
        jobs += suite.jobs([subject], role)
        for case in steps_of(jobs[-1].subject):
            reasons = [domain.refusals([case])[0] for domain in suite.domains]
            if all(reasons):
                name = suite.domains[0].name
                raise CannotRun(f"{jobs[-1].id} is outside the limits of {name}: {reasons[0]}")
    if not jobs:
        raise CannotRun("the list of cases is empty, so nothing would be judged")
    return jobs
