"""How often `gemmwatch compare` finds a planted slowdown of 5%."""

import json
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from gemmwatch.ops.ids import parse_id
from perf.commands import timed
from perf.comparing import CASES, SETS, compared
from perf.figure import Figure

SHARE = 0.05
_CORRECTIONS = 3
_IN_WORKERS = 'import sys\nif sys.argv[0].endswith("bootstrap.py"):\n    exec({!r})\n'

# A clock that runs fast slows every case by exactly its share, and leaves all the real noise in.
FAST_CLOCK = """
import time
real = time.perf_counter
time.perf_counter = lambda: real() * (1 + {share})
"""
# Both sides pay for the wrapper; one also waits for a share of the time that each call took.
WAIT = """
from time import perf_counter
import torch
real, owed = torch.nn.functional.linear, 0.0
shares = {shares}
def linear(x, w, b=None):
    global owed
    start = perf_counter()
    share = shares.get((x.numel(), w.numel(), x.element_size(), b is not None), 0)
    y = real(x, w, b)
    now = perf_counter()
    due = now + owed + share * (now - start)
    while now < due:
        now = perf_counter()
    owed = max(due - now, -1e-7)
    return y
torch.nn.functional.linear = linear
"""
# A wait overlaps other threads' going to sleep, and is coarse beside a 2 µs call. So what it
# really costs each case is measured without gemmwatch, in one process, and its share set by that.
TRUE_COST = """
import json, statistics, sys, time, torch
plants, cases = json.loads(sys.argv[1])
stock, sides, costs = torch.nn.functional.linear, [], []
for plant in plants:
    exec(plant, {})
    sides.append(torch.nn.functional.linear)
    torch.nn.functional.linear = stock
for m, n, k, dtype, bias in cases:
    shapes = [(m, k), (n, k), (n,)][: 2 + bias]
    operands = [torch.randn(shape, dtype=getattr(torch, dtype)) for shape in shapes]
    ratios, end = [], time.perf_counter() + 1.5
    while time.perf_counter() < end:
        taken = {}
        for side in (0, 1) if len(ratios) % 2 else (1, 0):
            sides[side](*operands)
            start = time.perf_counter()
            for _ in range(4 if n * k > 10_000 else 100):
                sides[side](*operands)
            taken[side] = time.perf_counter() - start
        ratios.append(taken[1] / taken[0])
    costs.append(statistics.median(ratios) - 1)
print(json.dumps(costs))
"""


def environment(folder: Path, plant: str) -> str:
    """One that borrows this one's packages."""
    timed(sys.executable, "-m", "venv", "--without-pip", folder)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "sitecustomize.py").write_text(_IN_WORKERS.format(plant))
    return f"python:{folder / 'bin' / 'python'}"


def called_slower(folder: Path, plants: list[str], cases: list[str]) -> tuple[list[bool], float]:
    """For every case of every round; and the seconds per case."""
    sides = (environment(folder / str(place), plant) for place, plant in enumerate(plants))
    found, seconds = compared(folder, cases, *sides)
    return [case["speed"] == "slower" for case in found], seconds


def waits(shares: list[float]) -> list[str]:
    """The plants without and with a wait, of one share for each case."""
    keys = [
        (case.rows * case.k, case.n * case.k, case.dtype.info.itemsize, case.bias)
        for case in map(parse_id, CASES)
    ]
    tables = dict.fromkeys(keys, 0.0), dict(zip(keys, shares, strict=True))
    return [WAIT.format(shares=table) for table in tables]


def true_costs(plants: list[str]) -> list[float]:
    shapes = [(c.rows, c.n, c.k, c.dtype.info.name, c.bias) for c in map(parse_id, CASES)]
    variables = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "PASSIVE"}
    ran = timed(sys.executable, "-c", TRUE_COST, json.dumps([plants, shapes]), **variables)
    return json.loads(ran.output)


def calibrated_waits() -> list[str]:
    shares = [SHARE] * len(CASES)
    for _ in range(_CORRECTIONS):
        costs = true_costs(waits(shares))
        shares = [share + SHARE - cost for share, cost in zip(shares, costs, strict=True)]
    return waits(shares)


def figures() -> Iterator[Figure]:
    clocks = [FAST_CLOCK.format(share=share) for share in (0, SHARE)]
    with TemporaryDirectory() as name:
        for label, cases in SETS.items():
            found, seconds = called_slower(Path(name, label), clocks, cases)
            label = f"a clock 5% fast, {label}"
            yield Figure(f"{label}: found", 100 * sum(found) / len(found), "%", at_least=90)
            yield Figure(f"{label}: per case, all included", seconds, "s")
        plants = calibrated_waits()
        found, _ = called_slower(Path(name, "wait"), plants, CASES)
    yield Figure("a wait that costs 5%: found", 100 * sum(found) / len(found), "%", at_least=90)
    print("  measured anew, it costs", *(f"{cost:+.1%}" for cost in sorted(true_costs(plants))))
