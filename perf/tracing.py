"""What `gemmwatch trace` costs the program that it traces."""

import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from perf.commands import GEMMWATCH, ROOT, Ran, timed
from perf.figure import Figure

_ROUNDS = 7
_MODELS = ROOT / "tests" / "commands" / "trace" / "programs" / "models.py"
_CALLS = """
import sys, timeit, torch
layer, x = torch.nn.Linear(8, 8), torch.ones(2, 4, 8)
torch.set_grad_enabled(sys.argv[1] == "train")
call = (lambda: layer(x).sum().backward()) if sys.argv[1] == "train" else lambda: layer(x)
print("model seconds:", min(timeit.repeat(call, number=2000, repeat=5)) / 2000)
"""


def figures() -> Iterator[Figure]:
    plain, traced = _both("-c", "pass")
    yield Figure("trace, added to a program's start and end", traced.seconds - plain.seconds, "s")
    for task in ("infer", "train"):
        plain, traced = _both("-c", _CALLS, task)
        yield Figure(f"trace, added to a call, {task}", 1e6 * (_own(traced) - _own(plain)), "µs")
    for task in ("infer", "train"):
        plain, traced = _both(_MODELS, "dense", task)
        slower = 100 * (_own(traced) / _own(plain) - 1)
        yield Figure(f"trace, added to SmolLM2-135M's user time, {task}", slower, "%", at_most=10)


def _both(*arguments: object) -> tuple[Ran, Ran]:
    """The quickest of interleaved runs, without and with tracing."""
    with tempfile.TemporaryDirectory() as folder:
        prefixes = (), (*GEMMWATCH, "trace", "--out", Path(folder, "cases.txt"), "--")
        rounds = [
            [timed(*prefix, sys.executable, *arguments, OMP_NUM_THREADS="1") for prefix in prefixes]
            for _ in range(_ROUNDS)
        ]
    plain, traced = (min(runs, key=_own) for runs in zip(*rounds, strict=True))
    return plain, traced


def _own(ran: Ran) -> float:
    """The time that the program measured itself, if it did."""
    found = re.search(r"model seconds: (\S+)", ran.output)
    return float(found[1]) if found else ran.seconds
