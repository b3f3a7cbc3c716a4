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
# Other ops, layouts and passes, of up to 5 ms.
OTHERS = [
    *(
        f"{case},dtype={dtype}"
        for case in (
            "linear:m=3x11,n=333,k=777,x=permuted",
            "linear:m=48,n=600,k=400,w=transposed,bias=1",
            "linear:m=2x40,n=512,k=384,time=backward",
            "linear:m=420,n=1100,k=1000,grad=none",
            "grouped_mm:m=9+0+30+4,n=256,k=320",
            "grouped_mm:m=40+25+0+61,n=384,k=512,time=backward",
            "grouped_mm:m=16+48+32,n=512,k=256,form=wgrad",
            "nvfp4:m=2,n=512,k=768,quantized=w,grad=none",
            "nvfp4:m=96,n=1024,k=1024,quantized=xw",
        )
        for dtype in ("fp32", "bf16")
    ),
    "linear:m=6,n=400,k=900,dtype=fp16",
    "linear:m=130,n=1024,k=640,dtype=fp16,grad=none",
]
# No rule was tuned on these.
HELD_OUT = [
    *(
        f"{case},dtype={dtype}"
        for case in (
            "linear:m=2,n=3072,k=768,bias=1,grad=none",
            "linear:m=17,n=129,k=2051,x=transposed",
            "linear:m=4x64,n=768,k=768,bias=1",
            "linear:m=160,n=640,k=896,bias=1,time=backward",
            "grouped_mm:m=1+2+0+1+3+0+1+1,n=512,k=384,grad=none",
            "grouped_mm:m=100+90+130,n=640,k=512",
            "grouped_mm:m=8+24+0+16,n=192,k=256,time=backward",
            "nvfp4:m=24,n=768,k=512,quantized=w",
            "nvfp4:m=32,n=256,k=2048,quantized=xw",
        )
        for dtype in ("fp32", "bf16")
    ),
    "linear:m=1,n=1536,k=1536,dtype=fp16,grad=none",
    "linear:m=40,n=320,k=1280,dtype=fp16,bias=1",
]
SETS = {"first set": CASES, "second set": OTHERS, "held-out set": HELD_OUT}
ROUNDS = 10


def compared(folder: Path, cases: list[str], *builds: str) -> tuple[list[dict[str, Any]], float]:
    """Every case of every round, each round in new workers, and the seconds per case."""
    command = (*GEMMWATCH, "compare", *builds, "--host", "cpu", "--json", folder / "out.json")
    found, seconds = [], 0.0
    for _ in range(ROUNDS):
        seconds += timed(*command, *cases, accept=(0, 1)).seconds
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
        for label, cases in SETS.items():
            yield from noise(label, *compared(folder, cases, "2.13.0", "2.13.0"))
            with busy_core():
                found = compared(folder, cases, "2.13.0", "2.13.0")
            yield from noise(f"{label}, with a core busy", *found)
