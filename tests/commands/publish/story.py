"""The made-up journal that the browser tests share."""

from dataclasses import replace

from gemmwatch.records.record import (
    Bottleneck,
    Cliff,
    Crash,
    Depth,
    Disturbance,
    Record,
    Retest,
    Role,
    Status,
    TimeRatio,
)
from gemmwatch.stats.ratios import Speed
from history.histories import A, B, C, add, night, right, timed, wrong

HOSTILE = "<img src=x onerror=window.struck=1>"
SERIES, IDLE, H100 = "test/mlx/mlx/nightly", "idle/mlx/mlx/release", "h100/cuda/torch/release"
NIGHTS = [number for number in range(82) if number not in (70, 71)]

ODD = f"linear:{HOSTILE}"
GROUPED = "grouped_mm:m=3+3+0,n=8,k=8,dtype=bf16"
QUANTIZED = "nvfp4:m=128,n=32,k=64,dtype=bf16,quantized=w,grad=none"
DENSE = "linear:m=128,n=32,k=64,dtype=bf16"
EMPTY = "linear:m=0,n=8,k=8,dtype=fp32"
M5 = [f"linear:m=2x13,n=1024,k=1024,dtype={dtype}" for dtype in ("bf16", "fp16")]
CROWD = [f"linear:m={m},n=4,k=4,dtype=fp16" for m in range(10, 70)]
SCANNED, ONLY_SCANNED, LEFT_OUT = (f"linear:m={m},n=2,k=2,dtype=fp32" for m in (500, 600, 700))
REFUSED = Record("nvfp4_quantize:m=4,k=32,dtype=fp32", Status.UNSUPPORTED, reason="no FP4")


def write(journal):
    _nightlies(journal)
    _releases(journal)
    _hostile(journal)
    add(journal, "1.1", timed(1.0, "linear:m=4,n=8,k=8,dtype=fp32"), machine="all-right")
    with journal.files()[0].open("a") as file:
        file.write('{"id": "cut')


def _with(record, **timing):
    return replace(record, timing=replace(record.timing, **timing))


def _nightlies(journal):
    """A is wrong on the last two nights. B slows down on night 20, and again on night 77."""
    for number in NIGHTS:
        a = timed(1e-3, A, kernels=("new_gemm",) if number >= 60 else ("old_gemm",))
        if number >= 80:  # a time must not be drawn even if the record has one
            a = replace(wrong(A, map="900/000"), role=Role.TIMED, timing=a.timing)
        b = timed(1e-3 * (1 + (number >= 20) + 2 * (number >= 77)), B)
        c = timed(1e-3, C, emulated=True, cliff=Cliff(A, "flattened", 3.0, 2.9, 3.1))
        if number == 75:
            c = _with(c, median=9e-3, low=8.9e-3, high=2e-2, disturbed=Disturbance.LOAD)
        patched = timed(3e-3, A, workaround="flatten_input", cost=TimeRatio(2.5, 2.4, 2.6))
        dense = _with(timed(2e-3, DENSE), roofline=0.04, bottleneck=Bottleneck.MEMORY)
        driver = "590" if number >= 50 else "580"
        add(journal, night(number), a, b, c, patched, dense, platform={"driver": driver})


def _releases(journal):
    """The M5's cases always fail. 2.1 breaks a crowd and a scanned shape, and 2.3 is partial."""
    platform = {"backend": "torch-cuda", "package": "torch", "device": "NVIDIA H100"}
    where = {"machine": "h100", "host": "cuda", "platform": platform}
    refuted = Retest("2.1", TimeRatio(1.01, 0.99, 1.02), Speed.SAME)
    slower = Retest("2.1", TimeRatio(1.5, 1.48, 1.52), Speed.SLOWER)
    scan = {"role": Role.SCAN, "sweep": "3-abc"}
    for minor in range(3):
        failures = [Record(EMPTY, Status.CRASHED, crash=Crash.DIED, reason="SIGFPE")]
        failures += [wrong(id, output="dx") for id in (*M5, *(CROWD if minor else CROWD[:1]))]
        passes = [] if minor else map(right, CROWD[1:])
        scans = [
            Record(id, Status.OK, depth=Depth.SCAN, **scan) for id in (SCANNED, ONLY_SCANNED)
        ] + [Record(LEFT_OUT, Status.UNSUPPORTED, depth=Depth.NONE, reason="no time", **scan)]
        if minor == 1:
            scans[0] = replace(wrong(SCANNED), **scan)
        times = [timed(1e-4, DENSE), timed(2e-4, QUANTIZED), timed(1e-4, GROUPED, emulated=True)]
        if minor == 2:
            times[0] = _with(timed(2e-4, DENSE, retests=(refuted,)), roofline=0.62)
            times[1] = timed(3e-4, QUANTIZED, retests=(slower,))
        add(journal, f"2.{minor}", *failures, *passes, *scans, *times, REFUSED, **where)
    add(journal, "2.3", wrong(CROWD[0], output="dx"), swept=False, **where)


def _hostile(journal):
    failures = (
        wrong(ODD, detail=f"</script>{HOSTILE}"),
        Record(B, Status.CRASHED, reason=f"</script>{HOSTILE}", stderr=HOSTILE),
    )
    for build, records in (("1.0", (timed(1.0, ODD), right(B))), ("1.1", failures)):
        old = {"started": "2025-01-01T00:00:00+00:00", "repository": "javascript:window.struck=1"}
        about = dict.fromkeys(("device", "os", "driver"), HOSTILE)
        patched = timed(1.0, A, workaround=HOSTILE)
        add(journal, build, *records, timed(1.0, A), patched, machine="idle", platform=about, **old)
