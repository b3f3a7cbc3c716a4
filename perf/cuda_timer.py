"""Our reading of a kernel's time beside triton.testing.do_bench's, both with a cold L2."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from gemmwatch.backends.backend import Backend
from gemmwatch.backends.opening import open_backend
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import Case
from gemmwatch.suite.loading import Suite
from gemmwatch.suite.location import suite_root
from gemmwatch.worker.timing import Timer, timed_call, timed_probe
from perf.figure import Figure

ROUNDS = 5
REST_SECONDS = 0.3  # a GPU at its power limit slows down, which would count against the second


def rested(measure: Callable[[], float]) -> float:
    time.sleep(REST_SECONDS)
    return measure()


def readings(backend: Backend, case: Case) -> list[float]:
    """Ours, do_bench's, and do_bench's again, each the median of rounds taken in turn."""
    from triton.testing import do_bench

    def ours() -> float:
        timing = Timer(backend, case, lambda: None).sample_round()
        assert timing
        return timing.median

    def theirs() -> float:
        return do_bench(call, return_mode="median") / 1000

    call = timed_call(backend, timed_probe(backend, case))
    rounds = [[rested(measure) for measure in (ours, theirs, theirs)] for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def figures() -> Iterator[Figure]:
    backend, gaps, repeats = open_backend("torch-cuda"), [], []
    for job in Suite(suite_root()).benchmarks(backend.device.scale):
        assert isinstance(job.subject, Case)
        with suppress(Unsupported):
            backend.require(job.subject)
            ours, theirs, again = readings(backend, job.subject)
            gaps.append(abs(ours / theirs - 1))
            repeats.append(abs(again / theirs - 1))
            print(f"  {ours * 1e6:9.1f} µs {ours / theirs - 1:+6.1%}  {job.id}")
    yield Figure("median gap to do_bench", 100 * statistics.median(gaps), "%")
    yield Figure("largest gap to do_bench", 100 * max(gaps), "%", at_most=3)
    yield Figure("largest gap of do_bench to itself", 100 * max(repeats), "%")
