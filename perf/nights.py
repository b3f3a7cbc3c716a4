"""Nightly runs on real workers: how often `run` confirms a slowdown of 10%, and at what cost.

    python -m perf.nights [NIGHTS [mlx|torch]]

Each nightly is a stand-in that borrows this environment's framework. On every other night one case
becomes 10% slower for good, and on half of each kind of night a core is busy. The worker's clock
runs fast during a slowed case, which slows it by exactly its share and leaves all the noise in.
"""

import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

from gemmwatch.journal.storage import Journal
from gemmwatch.records.record import Record, Scale
from gemmwatch.suite.loading import Suite
from perf.commands import ROOT
from perf.comparing import busy_core
from perf.figure import Figure

sys.path.append(str(ROOT / "tests"))
from command import Command
from loopback import Index

NIGHTS = 100
SLOWED = 1.1
QUIET_NIGHTS = 6
# From 20 µs to 2 ms on MLX. The plant tells them apart by k.
CASES = {
    k: f"linear:m={m},n={n},k={k},dtype={dtype},grad=none"
    for m, n, k, dtype in (
        (1, 64, 96, "fp32"),
        (1, 700, 300, "fp32"),
        (8, 256, 512, "fp32"),
        (4, 320, 400, "bf16"),
    )
}
PLANT = """
import time
factors, real_clock, real_call = {factors}, time.perf_counter, {function}
factor, last, shown = 1, real_clock(), 0
def clock():
    global last, shown
    now = real_clock()
    shown, last = shown + (now - last) * factor, now
    return shown
def call(x, *rest):
    global factor
    factor = factors.get(x.shape[-1], 1)
    return real_call(x, *rest)
time.perf_counter, {function} = clock, call
"""
FUNCTIONS = {"mlx": "mx.matmul", "torch": "torch.nn.functional.linear"}


class Nights:
    def __init__(self, folder: Path, index: Index) -> None:
        self.command, self._index = Command(folder, folder / "cache"), index
        index.write_host(self.command, threads=2)

    def run(self, day: int, plant: str, *arguments: str) -> tuple[int, float, list[Record]]:
        """The exit code, the seconds, and the timed records."""
        name, start = self._index.add_nightly(day, plant), time.perf_counter()
        ran = self.command(
            "run", "--host", "night", "--build", name, "--fail-on", "new", *arguments
        )
        seconds = time.perf_counter() - start
        if ran.code == 2:
            raise SystemExit(ran.err)
        entries = Journal(self.command.folder / "results").entries()
        latest = {r.id: r for entry in entries if entry.run.build == name for r in entry.timed}
        return ran.code, seconds, list(latest.values())


@contextmanager
def nights_of(package: str) -> Iterator[Nights]:
    with TemporaryDirectory() as name, Index(Path(name, "index"), package) as index:
        yield Nights(Path(name), index)


def detection(count: int, package: str) -> Iterator[Figure]:
    rng, factors = random.Random(0), dict.fromkeys(CASES, 1.0)
    found: dict[bool, list[bool]] = {False: [], True: []}
    marked: dict[bool, list[bool]] = {False: [], True: []}
    false_alarms = 0
    with nights_of(package) as nights:
        for day in range(count + 1):  # the first has nothing before it
            busy, planted = day % 4 >= 2, set()
            if day % 2:
                factors[k := rng.choice(list(CASES))] *= SLOWED
                planted = {CASES[k]}
            plant = PLANT.format(factors=factors, function=FUNCTIONS[package])
            with busy_core() if busy else nullcontext():
                code, _, records = nights.run(day, plant, *CASES.values())
            slower = {record.id for record in records if record.slowdown}
            found[busy] += [code == 1 and planted <= slower] if planted else []
            marked[busy] += [bool(record.timing and record.timing.disturbed) for record in records]
            false_alarms += bool(slower - planted or (code and not planted))
    both = found[False] + found[True]
    label = f"{count} nights on {package}"
    yield Figure(f"{label}: confirmed on their own night", 100 * fmean(both), "%", at_least=95)
    yield Figure(f"{label}: falsely red", 100 * false_alarms / count, "%", at_most=1)
    for busy, state in ((False, "quiet"), (True, "with a core busy")):
        yield Figure(f"  {state}: confirmed", 100 * fmean(found[busy]), "%")
        yield Figure(f"  {state}: times marked as disturbed", 100 * fmean(marked[busy]), "%")


def quiet_cost() -> Iterator[Figure]:
    """What a history adds to torch's benchmarks, set against a whole night without one."""
    ids = [job.id for job in Suite(ROOT).benchmarks(Scale.CPU)]
    with nights_of("torch") as nights:
        _, whole, _ = nights.run(0, "")
        seconds = [nights.run(day, "", *ids)[1] for day in range(1, QUIET_NIGHTS + 1)]
        days = range(QUIET_NIGHTS + 1, QUIET_NIGHTS + 3)
        alone = median(nights.run(day, "", *ids, "--results", f"alone{day}")[1] for day in days)
    yield Figure("a whole night without a history", whole, "s")
    yield Figure("its benchmarks alone", alone, "s")
    yield Figure(
        "a quiet night is longer by", 100 * (fmean(seconds) - alone) / whole, "%", at_most=15
    )


def figures() -> Iterator[Figure]:
    yield from detection(NIGHTS, "mlx")
    yield from quiet_cost()


if __name__ == "__main__":
    if len(sys.argv) == 1:
        measured = figures()
    else:
        measured = detection(max(int(sys.argv[1]), 4), sys.argv[2] if sys.argv[2:] else "mlx")
    missed = False
    for figure in measured:
        print(figure, flush=True)
        missed |= not figure.met
    sys.exit(missed)
