"""The host's time in a scan and in a full check, beside a float64 reference.

Every figure is processor time, less that of the kernel itself, over the elements of all tensors.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from gemmwatch import Case, Scale, parse_id
from gemmwatch.backends.opening import open_backend
from gemmwatch.checks.caller import Caller
from gemmwatch.checks.checking import check_of
from gemmwatch.checks.scan import scan
from gemmwatch.devices.heap import keep_heap
from gemmwatch.suite.loading import Suite
from perf.figure import Figure

SHAPES = ("m=2048,n=2048,k=2048", "m=25,n=25,k=200000", "m=1200000,n=4,k=4", "m=1025,n=16385,k=1")
CASES = [
    f"linear:{shape},dtype={d},grad=none" for shape in SHAPES for d in ("fp32", "bf16", "fp16")
]
CORES = 16


@contextmanager
def timed_kernel() -> Iterator[list[float]]:
    """It multiplies in fp32, so that a CPU without half-precision instructions is done soon."""
    real, spent = F.linear, []

    def linear(x, w, b=None):
        start = time.process_time()
        y = real(x.float(), w.float(), b).to(x.dtype)
        spent.append(time.process_time() - start)
        return y

    F.linear = linear
    yield spent
    F.linear = real


def host_ns(work: Callable[[Case], object], case: Case) -> float:
    def once() -> float:
        with timed_kernel() as spent:
            start = time.process_time()
            work(case)
            return time.process_time() - start - sum(spent)

    return min(once(), once()) / case.elements * 1e9


def against_float64(case: Case) -> None:
    """What a hand-written test does: one call on random values, and `assert_close`."""
    dtype = getattr(torch, case.dtype.info.name)
    x, w = (torch.randn(case.shape(name)).to(dtype) for name in "xw")
    wanted = (x.double() @ w.double().T).to(dtype)
    torch.testing.assert_close(F.linear(x, w), wanted, rtol=1e-2, atol=1)


def figures() -> Iterator[Figure]:
    np.seterr(all="ignore")
    torch.set_num_threads(1)
    keep_heap(1 << 40)  # never trimmed
    caller = Caller(open_backend("torch-cpu"), lambda: None)
    cases, medians = [parse_id(id) for id in CASES], {}
    for name, work, target in (
        ("a scan", lambda case: scan(caller, case), 1.5),
        ("a full check", lambda case: check_of(caller, case).run(), 10),
        ("a float64 reference", against_float64, math.inf),
    ):
        costs = [host_ns(work, case) for case in cases]
        medians[name] = statistics.median(costs)
        yield Figure(f"{name}, median", medians[name], "ns an element", at_most=target)
        yield Figure(f"  from {min(costs):.2f} up to", max(costs), "ns")

    jobs = Suite(Path(__file__).parent.parent).scanned(Scale.SERVER)
    plain = [job.subject for job in jobs if not job.subject.quantized]
    for name, scanned in (("unquantised", plain), ("all", [job.subject for job in jobs])):
        tensors = (case.shape(each) for case in scanned for each in {*case.layouts, *case.outputs})
        seconds = sum(map(math.prod, tensors)) * medians["a scan"] / 1e9 / CORES
        yield Figure(
            f"a server's {name} scans over {CORES} cores, estimated", seconds, "s", at_most=180
        )
