"""`gemmwatch compare`: a build against itself, and against itself slowed by 5%."""

import json
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from perf.commands import GEMMWATCH, timed
from perf.figure import Figure

CASES = [
    f"linear:m={m},n={n},k={k},dtype={dtype},bias={bias},grad=none"
    for m, n, k in ((1, 64, 96), (5, 700, 300), (24, 256, 512), (1, 2000, 1000), (200, 900, 800))
    for dtype in ("fp32", "bf16")
    for bias in (0, 1)
]
ROUNDS = 5

# Both sides pay for the wrapper; one also waits for a share of the time that each call took. The
# clock is coarse beside a 2 µs call, so what one wait overshoots is taken off the next.
SPINNING = """
import sys
if sys.argv[0].endswith("bootstrap.py"):
    from time import perf_counter
    import torch
    torch.set_num_threads({threads})
    real, owed = torch.nn.functional.linear, 0.0
    def linear(*operands):
        global owed
        start = perf_counter()
        y = real(*operands)
        now = perf_counter()
        due = now + owed + {share} * (now - start)
        while now < due:
            now = perf_counter()
        owed = max(due - now, -1e-7)
        return y
    torch.nn.functional.linear = linear
"""
# On two threads, a wait overlaps the other thread's going to sleep, so it is not quite 5%. A clock
# that runs fast is, and leaves all the real noise in.
FAST_CLOCK = """
import sys, time
if sys.argv[0].endswith("bootstrap.py"):
    real = time.perf_counter
    time.perf_counter = lambda: real() * (1 + {share})
"""


def compared(folder: Path, before: str, after: str) -> tuple[list[dict[str, Any]], float]:
    """Every case of every round, each round in new workers, and the seconds per case."""
    command = (*GEMMWATCH, "compare", before, after, "--host", "cpu", "--json", folder / "out.json")
    found, seconds = [], 0.0
    for _ in range(ROUNDS):
        seconds += timed(*command, *CASES, accept=(0, 1)).seconds
        found += json.loads((folder / "out.json").read_text())["cases"]
    return found, seconds / len(found)


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def environment(folder: Path, planted: str) -> str:
    """One that borrows this one's packages."""
    timed(sys.executable, "-m", "venv", "--without-pip", folder)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "sitecustomize.py").write_text(planted)
    return f"python:{folder / 'bin' / 'python'}"


def noise(label: str, cases: list[dict[str, Any]], seconds: float) -> Iterator[Figure]:
    called = sum(case["speed"] in ("faster", "slower") for case in cases)
    close = sum(abs(case["ratio"] - 1) <= 0.02 for case in cases)
    yield Figure(f"{label}: called faster or slower", 100 * called / len(cases), "%", at_most=1)
    yield Figure(f"{label}: ratios within 2%", 100 * close / len(cases), "%", at_least=95)
    yield Figure(f"{label}: per case, all included", seconds, "s", at_most=0.5)


def figures() -> Iterator[Figure]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        timed(*GEMMWATCH, "check", "--host", "cpu", CASES[0])
        yield from noise("against itself", *compared(folder, "2.13.0", "2.13.0"))
        with busy_core():
            yield from noise("with a core busy", *compared(folder, "2.13.0", "2.13.0"))
        for label, plant, threads in (
            ("a clock 5% fast", FAST_CLOCK, 2),
            ("a 5% wait", SPINNING, 2),
            ("a 5% wait, on one thread", SPINNING, 1),
        ):
            sides = (
                environment(folder / f"{label} {share}", plant.format(share=share, threads=threads))
                for share in (0, 0.05)
            )
            cases, _ = compared(folder, *sides)
            found = sum(case["speed"] == "slower" for case in cases)
            yield Figure(f"{label}: found", 100 * found / len(cases), "%", at_least=90)
            for id in dict.fromkeys(case["id"] for case in cases):
                ratios = [case["ratio"] for case in cases if case["id"] == id]
                if abs(median(ratios) - 1.05) > 0.02:
                    print(f"  measured as {median(ratios) - 1:+.1%}: {id}")
