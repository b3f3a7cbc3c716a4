"""Run the blind sweep of an op, in this process, against a mutant."""

import os
from functools import cache
from importlib import import_module

import numpy as np

from command import ROOT
from gemmwatch.backends.opening import open_backend
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import steps_of
from gemmwatch.records.record import Role, Status
from gemmwatch.suite.loading import Suite
from gemmwatch.worker.measuring import measure
from mutation.sites import entry_of, sites_of


@cache
def backend_of(package):
    chosen = os.environ.get("GEMMWATCH_TEST_BACKEND", "torch-cpu")
    return open_backend(chosen if package == "torch" else package)


def installed(mutant):
    return import_module(f"mutation.{mutant.package}_patches").installed(mutant)


@cache
def _sweep(package, entry, op):
    """The cheapest first, each with its sites. The reports' cases are left out."""
    jobs = Suite(ROOT, (op,)).checked(backend_of(package).device.scale)
    jobs = [job for job in jobs if job.role is Role.SWEEP and not job.ranked]
    # These patches take only the usual forms; `mutation.calls` has those for the others.
    jobs = [job for job in jobs if not steps_of(job.subject)[-1].rare_options]
    jobs = [job for job in jobs if entry_of(steps_of(job.subject)[-1], package) == entry]
    jobs = [job for job in jobs if _supported(backend_of(package), job)]
    jobs.sort(key=lambda job: sum(map(cost, steps_of(job.subject))))
    return [(job, [s for case in steps_of(job.subject) for s in sites_of(case)]) for job in jobs]


def _supported(backend, job):
    """An adapter may ask the library with a call, which must come before any patch."""
    try:
        for case in steps_of(job.subject):
            backend.require(case)
    except Unsupported:
        return False
    return True


def cost(case):
    """A tiny case goes last too: its exact probes can pass by luck, which blurs the kind."""
    if case.elements < 256:
        return 1 << 20
    return (case.elements + case.flops // 100 + 10_000) * max(case.calls, 10)


def exposed(mutant):
    """The sweep's jobs on which the mutant's trigger fires."""
    sweep = _sweep(mutant.package, mutant.entry, mutant.op)
    jobs = [job for job, sites in sweep if any(map(mutant.fires, sites))]
    return sorted(jobs, key=lambda job: not mutant.first(steps_of(job.subject)[-1]))


def judge(mutant, job):
    with np.errstate(all="ignore"):
        return measure(backend_of(mutant.package), job.id, 0, lambda: None)[0]


def failures(mutant, jobs):
    """The records that fail with the mutant, of cases that the library itself gets right."""
    jobs = iter(jobs)
    while True:
        with installed(mutant):
            records = ((job, judge(mutant, job)) for job in jobs)
            job, record = next(((j, r) for j, r in records if r.failed), (None, None))
        if job is None:
            return
        if judge(mutant, job).status is Status.OK:
            yield record
