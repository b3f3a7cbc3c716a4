"""What `gemmwatch audit` catches, what it leaves alone, and how much of a model it sees.

It downloads five models and an old MLX. perf/audit_cost.py has what the audit costs.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from perf.audited import DTYPES
from perf.commands import GEMMWATCH, timed
from perf.figure import Figure

PROGRAM = (sys.executable, "-m", "perf.audited")
_FAULTY_MLX = "0.32.4"  # its affine products sum in half precision on the CPU


def figures() -> Iterator[Figure]:
    yield from planted()
    yield from real_fault()
    yield from false_alarms()
    yield from coverage()


def planted() -> Iterator[Figure]:
    for dtype in DTYPES:
        caught = timed(*PROGRAM, "planted_linears", dtype).output.count("\ncaught ")
        yield Figure(f"audit, drift's linears caught in {dtype}", caught, "of 9", at_least=9)
    faults = {
        "addmm under gpt2": ("generate", "gpt2", 1, "addmm"),
        "_int_mm under SmolLM2 in int8": ("generate", "SmolLM2-int8", 1, "_int_mm"),
        "4-bit kernel under mlx-lm": ("mlx_4bit", "bfloat16", 1, "wrong"),
    }
    for name, arguments in faults.items():
        found = len(_audit(*arguments)["findings"])
        yield Figure(f"audit, a wrong {name}", found, "findings", at_least=1)


def real_fault() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        wheels = (f"{name}=={_FAULTY_MLX}" for name in ("mlx", "mlx-cpu"))
        timed(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, *wheels)
        for dtype in DTYPES[1:]:
            old = len(_audit("mlx_4bit", dtype, 1, PYTHONPATH=folder)["findings"])
            yield Figure(f"audit, MLX {_FAULTY_MLX} in {dtype}", old, "findings", at_least=1)
            new = len(_audit("mlx_4bit", dtype, 1)["findings"])
            yield Figure(f"audit, the installed MLX in {dtype}", new, "findings", at_most=0)


def false_alarms() -> Iterator[Figure]:
    for model in ("gpt2", "SmolLM2", "t5-small", "BERT", "granite"):
        found = _audit("right", model)
        name = f"audit, {model} in three dtypes, {found['judged_calls']:,} calls judged"
        yield Figure(name, len(found["findings"]), "false alarms", at_most=0)


def coverage() -> Iterator[Figure]:
    programs = {
        "gpt2": ("generate", "gpt2"),
        "SmolLM2": ("generate", "SmolLM2"),
        "SmolLM2 in int8": ("generate", "SmolLM2-int8"),
        "SmolLM2 in 4 bits on mlx-lm": ("mlx_4bit", "float32"),
    }
    for (name, arguments), tokens in product(programs.items(), (16, 96)):
        found = _audit(*arguments, tokens)
        share = 0 if found["findings"] else 100 * found["coverage"]
        yield Figure(f"audit, FLOPs covered of {name}, {tokens} tokens", share, "%", at_least=99)


def _audit(*arguments: object, **variables: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "audit.json")
        command = *GEMMWATCH, "audit", "--json", path, "--", *PROGRAM, *arguments
        ran = timed(*command, accept=(0, 1), **variables)
        print(ran.output[ran.output.rfind("gemmwatch audit:\n") :], file=sys.stderr)
        return json.loads(path.read_text())
