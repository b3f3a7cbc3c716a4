"""The scan: one call, which tells whether a case needs the full check."""

import time
from dataclasses import dataclass

from gemmwatch.checks.caller import Caller
from gemmwatch.ops.cases import Case
from gemmwatch.ops.ids import seed_of
from gemmwatch.ops.products import products
from gemmwatch.ops.scan_probe import ScanProbe, scan_probe
from gemmwatch.oracle.exact import verify_exact
from gemmwatch.oracle.formats import Array
from gemmwatch.oracle.product import Tally
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Scale


@dataclass(frozen=True)
class Scanned:
    wrong: tuple[str, ...]
    """The outputs that look wrong."""
    seconds: float
    """What the call took. On a CPU that is processor time, which other programs do not lengthen."""


def scan(caller: Caller, case: Case) -> Scanned:
    """The case must be one that `is_scannable`."""
    rng = Rng(f"{seed_of(case)} scan")
    probe = scan_probe(case, rng)
    loaded = caller.load(probe, guarded=True)
    loaded.release()
    clock = time.process_time if caller.backend.device.scale is Scale.CPU else time.perf_counter
    start = clock()
    arrays = caller.call(loaded).arrays
    seconds = clock() - start
    wrong = (name for name in case.outputs if not _is_right(probe, name, arrays.get(name), rng))
    return Scanned(tuple(wrong), seconds)


def _is_right(probe: ScanProbe, output: str, got: Array | None, rng: Rng) -> bool:
    small, element = probe.small, probe.case.result
    if output not in small.exact:
        return True
    if got is None or got.dtype != element.storage or (got := probe.fold(output, got)) is None:
        return False
    tally = Tally()
    for product in products(small.case, small.values, output, got):
        verify_exact(product, element, rng, tally)
    return not tally.wrong
