"""Sixty linear cases, timed and checked: `gemmwatch run` beside a stock asv suite.

Both use this environment's torch on two threads. asv runs at its defaults, and its suite checks
one forward call; gemmwatch makes all its checks, gradients included.
"""

import json
import statistics
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from perf.commands import GEMMWATCH, timed
from perf.figure import Figure

M, K, DTYPES = [1, 2, 8, 13, 26], [64, 128, 256, 320], ["float32", "bfloat16", "float16"]
CASES = [f"linear:m={m},n=256,k={k},dtype={dtype}" for m, k, dtype in product(M, K, DTYPES)]
ROUNDS = 3

SUITE = f"""
import torch
import torch.nn.functional as F

class Linear:
    params = {[M, K, DTYPES]!r}
    param_names = ["m", "k", "dtype"]

    def setup(self, m, k, dtype):
        self.x = torch.randn(m, k).to(getattr(torch, dtype))
        self.w = torch.randn(256, k).to(getattr(torch, dtype))

    def time_linear(self, m, k, dtype):
        F.linear(self.x, self.w)

    def track_error(self, m, k, dtype):
        wanted = self.x.double() @ self.w.double().T
        return float((F.linear(self.x, self.w) - wanted).norm() / wanted.norm())
"""
CONFIGURATION = {"version": 1, "project": "torch", "repo": ".", "environment_type": "virtualenv"}


def stock_asv(folder: Path, launch: str) -> float:
    (folder / "benchmarks").mkdir(parents=True)
    (folder / "benchmarks" / "__init__.py").write_text(SUITE)
    (folder / "asv.conf.json").write_text(json.dumps(CONFIGURATION))
    timed("git", "init", cwd=folder)
    asv = (sys.executable, "-m", "asv")
    variables = {"HOME": str(folder), "OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "PASSIVE"}
    timed(*asv, "machine", "--yes", cwd=folder, **variables)
    run = (*asv, "run", "--python=same", "--launch-method", launch)
    return timed(*run, cwd=folder, **variables).seconds


def ours(folder: Path) -> float:
    run = (*GEMMWATCH, "run", "--host", "cpu", "--python", sys.executable, "--results", folder)
    return timed(*run, *CASES).seconds


def figures() -> Iterator[Figure]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        seconds = statistics.median(ours(folder / f"ours-{turn}") for turn in range(ROUNDS))
        yield Figure(f"{len(CASES)} cases, timed and checked", seconds, "s")
        for launch, target in (("forkserver", 2), ("spawn", 30)):
            peer = stock_asv(folder / launch, launch)
            yield Figure(f"asv with {launch}, {peer:.0f} s, over that", peer / seconds, "×", target)
