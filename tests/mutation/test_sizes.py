"""Faults that start at a size, against the default check of a CPU that has time for all of it."""

from functools import cache, partial

import numpy as np
import pytest

from command import ROOT
from gemmwatch.records.record import Scale
from gemmwatch.runner.scanning import Scanner
from gemmwatch.suite.loading import Suite
from gemmwatch.worker.measuring import scan_case
from mutation import hunt
from mutation.sites import sites_of
from mutation.wrong.sizes import witnessed

TRIES = 40
# Each needs a window of sizes, a remainder or more groups than the scan's guarantee covers.
MISSED = {
    "linear-stream-k_half_tile",
    "linear-router_sums_4096_terms",
    "grouped_mm-gradients_past_4096_groups_unwritten",
    "grouped_mm-boundary_among_33_to_64_groups",
}


@cache
def lattice(op):
    jobs = sorted(Suite(ROOT, (op,)).scanned(Scale.CPU), key=lambda job: hunt.cost(job.subject))
    return [(job, sites_of(job.subject)) for job in jobs]


def scanned(mutant):
    """The first case that the scan flags and the full check confirms."""
    jobs = [job for job, sites in lattice(mutant.op) if any(map(mutant.fires, sites))]
    scan = partial(scan_case, hunt.backend_of("torch"), beat=lambda: None)
    with hunt.installed(mutant), np.errstate(all="ignore"):
        check = partial(hunt.judge, mutant)
        records = (Scanner(Scale.CPU).measure(job, scan, check) for job in jobs[:TRIES])
        return next((record for record in records if record.failed), None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "mutant",
    [
        pytest.param(mutant, marks=pytest.mark.xfail(str(mutant) in MISSED, reason="a known gap"))
        for mutant, _ in witnessed
    ],
    ids=str,
)
def test_the_default_check_finds_it(mutant):
    assert scanned(mutant) or next(hunt.failures(mutant, hunt.exposed(mutant)[:TRIES]), None)
