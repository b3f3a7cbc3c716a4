"""How long `explain` takes to rediscover each planted report."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

from perf.commands import GEMMWATCH, ROOT, timed
from perf.figure import Figure


def figures():
    sys.path.append(str(ROOT / "tests"))
    planting = import_module("commands.explain.planting")
    for name, case, headline, _ in planting.REPORTS:
        with tempfile.TemporaryDirectory() as folder:
            variables = planting.plant(Path(folder), planting.mutant("reports", name))
            options = "--backend", "torch-cpu", "--out", folder
            ran = timed(*GEMMWATCH, "explain", case, *options, **variables)
        if headline not in ran.output:
            raise SystemExit(f"{name} was not rediscovered:\n{ran.output}")
        yield Figure(f"explain {name}", ran.seconds, "s", at_most=60)
