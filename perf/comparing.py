"""`gemmwatch compare`: a build against itself."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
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
