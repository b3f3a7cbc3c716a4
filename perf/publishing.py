"""What the board adds to `asv publish`, and what a long journal costs the commands that read it.

The history is made up: nightlies of 300 timed cases with noise, some steps and some faults.
"""

import json
import random
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from gemmwatch.journal.storage import FORMAT, Configuration, Journal, Run
from gemmwatch.records.record import (
    Fault,
    Kind,
    Platform,
    Record,
    Role,
    Scale,
    Status,
    Timing,
    to_json,
)
from perf.commands import GEMMWATCH, ROOT, timed
from perf.figure import Figure

BUILDS, SERIES, SAMPLES = 1000, 300, 20
_ASV = (sys.executable, "-m", "asv", "publish")
_WITHOUT_BOARD = """
from asv.main import main
from gemmwatch.commands.publish import asv_plugin
asv_plugin.Board.publish = lambda *_: None
main()
"""
_PLATFORM = Platform("torch-cpu", "torch", "", "", "Made up", Scale.CPU, "", "", "3.11", "2", 2, {})
_FAULT = Fault("y", Kind.STRUCTURE, "exact", "on fresh tensors", "1 of 8 values", 5, 5, map="90/00")


def figures() -> Iterator[Figure]:
    totals = {}
    for builds in (BUILDS // 10, BUILDS):
        with TemporaryDirectory() as name:
            folder = Path(name)
            write_history(folder, builds)
            totals[builds] = timed(*_ASV, cwd=folder).seconds
            yield Figure(
                f"asv publish, {builds} builds, from the journal alone", totals[builds], "s"
            )
            if builds == BUILDS:
                yield from _on_the_long_history(folder)
    growth = totals[BUILDS] / totals[BUILDS // 10]
    yield Figure("Ten times the builds", growth, "times the time", at_most=11)


def _on_the_long_history(folder: Path) -> Iterator[Figure]:
    """asv's result files are up to date now, so the board alone pays for reading the journal."""
    alone = timed(sys.executable, "-c", _WITHOUT_BOARD, "publish", cwd=folder).seconds
    both = timed(*_ASV, cwd=folder).seconds
    yield Figure("asv's own publish", alone, "s")
    yield Figure("The board adds", both / alone - 1, "of that", at_most=0.5)

    site = folder / ".asv" / "html"
    data = list(site.glob("board/data/*"))
    first = [site / "index.html", site / "board/data/overview.js", *site.glob("board/*.*")]
    yield Figure("The overview", sum(p.stat().st_size for p in first) / 1e6, "MB", at_most=1)
    yield Figure("The board's data", sum(p.stat().st_size for p in data) / 1e6, "MB")
    yield Figure("The board's data", len(data), "files")
    yield Figure("Its largest file", max(p.stat().st_size for p in data) / 1e6, "MB", at_most=1)
    yield Figure("status", timed(*GEMMWATCH, "status", cwd=folder).seconds, "s", at_most=2)

    start = time.perf_counter()
    Journal(folder / "results", sys.exit).read(lambda point: point.build == _run(0).build)
    yield Figure("Reading one build's records", time.perf_counter() - start, "s", at_most=0.5)


def write_history(folder: Path, builds: int) -> None:
    shutil.copy(ROOT / "asv.conf.json", folder)
    shutil.copytree(ROOT / "correctness", folder / "correctness")
    (folder / "results").mkdir()
    rng = random.Random(0)
    for night in range(builds):
        records = (_record(case, night / builds, rng) for case in range(SERIES))
        lines = [{"format": FORMAT, "run": to_json(_run(night))}, *map(to_json, records)]
        text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
        (folder / "results" / f"{night}.jsonl").write_text(text)


def _run(night: int) -> Run:
    day = date(2023, 1, 1) + timedelta(days=night)
    name, moment = f"2.0.0.dev{day:%Y%m%d}", f"{day}T12:00:00+00:00"
    platform = replace(_PLATFORM, version=name)
    return Run(
        moment, "made-up", "cpu-nightly", name, moment, "", "", Configuration(1, 1, {}), platform
    )


def _record(case: int, progress: float, rng: random.Random) -> Record:
    """One case in ten slows down at some point, and one in twenty is wrong for a while."""
    id, turn = f"linear:m={case + 1},n=64,k=64,dtype=fp32", (case + 1) / (SERIES + 1)
    if case % 20 == 1 and turn < progress < turn + 0.1:
        return Record(id, Status.WRONG, Role.TIMED, faults=(_FAULT,), errors={"y": 1e4})
    level = (
        1e-4 * (case + 1) * rng.gauss(1, 0.02) * (1.5 if case % 10 == 0 and progress > turn else 1)
    )
    samples = sorted(float(f"{level * rng.gauss(1, 0.01):.5g}") for _ in range(SAMPLES))
    low, median, high = (samples[SAMPLES * quarter // 4] for quarter in (1, 2, 3))
    timing = Timing(tuple(samples), 10, median, low, high, "warm", 1.25, 12.5)
    return Record(id, Status.OK, Role.TIMED, calls=11, errors={"y": 1.5}, timing=timing)
