"""Run the sweeps of FP8 and int8, in this process, against a stand-in."""

from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
import pytest

from backends import te_double
from backends.measuring import backend_on
from command import ROOT
from gemmwatch.backends import torch_kernels
from gemmwatch.backends.torch_cpu import TorchCpu
from gemmwatch.backends.torch_cuda import TorchCuda
from gemmwatch.errors import Unsupported
from gemmwatch.ops.options import Operands
from gemmwatch.records.record import Role
from gemmwatch.suite.loading import Suite
from gemmwatch.worker.measuring import measure, scan_case
from mutation.eight_bit.planting import behind

LARGEST = 1 << 26  # multiply-adds of a case that a stand-in is given


@contextmanager
def backend_of(gpu):
    """torch-cpu, or torch-cuda with the limits and contracts of `gpu` on the CPU's memory."""
    if gpu is None:
        yield backend_on(TorchCpu(), torch_kernels)
        return
    with pytest.MonkeyPatch.context() as monkeypatch:
        te_double.pretend(monkeypatch, gpu)
        device = TorchCuda()
    device.type, device.synchronize = "cpu", lambda: None
    yield backend_on(device, torch_kernels)


def entry_of(case):
    if case.op == "fp8":
        return "grouped" if case.grouped else "fp8"
    return "int8pack" if case.quantized is Operands.W else "int_mm"


@cache
def _jobs(op, scale, scanned):
    suite = Suite(ROOT, (op,))
    jobs = suite.scanned(scale) if scanned else suite.checked(scale)
    jobs = [
        job for job in jobs if job.role is not Role.CHECKED and job.subject.flops <= 2 * LARGEST
    ]
    return sorted(jobs, key=lambda job: job.elements * max(job.subject.calls, 10))


def jobs_for(stand_in, backend, scanned=False):
    """Those of the default check, the cheapest first. The reports' cases are left out."""
    for job in _jobs(stand_in.op, backend.device.scale, scanned):
        if entry_of(job.subject) == stand_in.entry:
            with suppress(Unsupported):
                backend.require(job.subject)
                yield job


def records(stand_in, backend):
    for job in jobs_for(stand_in, backend):
        with behind(stand_in), np.errstate(all="ignore"):
            record = measure(backend, job.id, 0, lambda: None)[0]
        yield record


def looks_wrong(stand_in, backend):
    """The first case that the scan would hand to the full check."""
    for job in jobs_for(stand_in, backend, scanned=True):
        with behind(stand_in), np.errstate(all="ignore"):
            if scan_case(backend, job.subject, lambda: None)[1].wrong:
                return measure(backend, job.id, 0, lambda: None)[0]
    return None


def first_failure(stand_in):
    """By the CPU's sweep, then an H100's, and then the CPU's scan."""
    for gpu, scanned in ((None, False), (te_double.H100, False), (None, True)):
        with backend_of(gpu) as backend:
            found = [looks_wrong(stand_in, backend)] if scanned else records(stand_in, backend)
            if failed := next((each for each in found if each and each.failed), None):
                return failed
    return None
