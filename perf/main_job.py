"""The default check and `nox -s bench-cpu`, with their environments in place."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep

import psutil

from perf.commands import GEMMWATCH, timed
from perf.figure import Figure

NO_BF16 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}


def resident_bytes() -> int:
    total = 0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += child.memory_info().rss
    return total


def figures() -> Iterator[Figure]:
    bench = (shutil.which("nox"), "-s", "bench-cpu", "--", "--fail-on", "new", "--results")
    check = (*GEMMWATCH, "check", "--backend", "torch-cpu", "--fail-on", "new")
    with TemporaryDirectory() as name, ThreadPoolExecutor(1) as pool:
        folder = Path(name)
        timed(*bench, folder / "first", "linear:m=1,n=8,k=8,dtype=fp32")
        for label, variables in (("", {}), (" without bf16 instructions", NO_BF16)):
            accept = (0, 1) if variables else (0,)  # that limit breaks _int_mm on a CPU with VNNI
            timing = partial(timed, accept=accept, **variables)
            yield Figure(f"check{label}", timing(*check).seconds, "s", at_most=45)
            running, peak = pool.submit(timing, *bench, folder / f"timed{label}"), 0
            while not running.done():
                peak = max(peak, resident_bytes())
                sleep(0.1)
            yield Figure(f"bench-cpu{label}", running.result().seconds, "s", at_most=120)
            yield Figure("  peak memory of all its processes", peak / 1e9, "GB", at_most=4)
        recorded = timed(*bench, folder / "timed")
        yield Figure("bench-cpu with nothing new", recorded.seconds, "s", at_most=5)
