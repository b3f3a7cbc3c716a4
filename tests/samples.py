"""Made-up runs and records, for tests of what reads them."""

from dataclasses import replace

from gemmwatch.journal.storage import Configuration, Run
from gemmwatch.ops.probe import ProbeKind
from gemmwatch.records.record import (
    CallPattern,
    Fault,
    Kind,
    Platform,
    Record,
    Role,
    Scale,
    Status,
    Timing,
)

CASE = "linear:m=1,n=8,k=8,dtype=fp32"
PLATFORM = Platform(
    "mlx", "mlx", "1.0", "", "Test CPU", Scale.CPU, "", "Linux", "3.11.0", "2.0", 2, {}
)


def run(build="1.0", started="2026-01-01T00:00:00.000+00:00", **changes):
    plain = Run(
        started=started,
        machine="test",
        host="mlx",
        build=build,
        released="",
        commit=f"v{build}",
        repository="",
        setup=Configuration(1, 1, {}),
        platform=replace(PLATFORM, version=build),
    )
    return replace(plain, **changes)


def timed(seconds, id=CASE):
    timing = Timing((seconds,) * 6, 1, seconds, seconds, seconds, "warm", 1.0, 1.0)
    return Record(id, Status.OK, Role.TIMED, timing=timing, errors={"y": 1.0})


def wrong(id=CASE, output="y", kind=Kind.STRUCTURE, **changes):
    fault = Fault(output, kind, ProbeKind.EXACT, CallPattern.FRESH, "1 of 8 values", 5, 5)
    return replace(Record(id, Status.WRONG, faults=(fault,), alone=True), **changes)
