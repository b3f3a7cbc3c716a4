"""Each command on a job of its usual size, and on ten times that. Cases are drawn at random.

Memory is the peak of the command's largest process.
"""

import random
import shutil
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from perf.commands import GEMMWATCH, ROOT, Ran, timed
from perf.drifting import write_recordings
from perf.figure import Figure
from perf.publishing import write_history

MLX = ("--host", "mlx", "--build", "0.32.5")
NOX = (shutil.which("nox"), "-f", ROOT / "noxfile.py", "-s")
LAYERS = """
import sys, torch
layers = torch.nn.Sequential(*(torch.nn.Linear(8 + n, 9 + n) for n in range(20)))
for step in range(int(sys.argv[1]) // 20):
    layers(torch.ones(1 + step % 300, 8)).sum().backward()
"""
Job = Callable[[Path, int], Ran]


def case_file(folder: Path, count: int, options: str = "") -> tuple[str, Path]:
    rng, cases = random.Random(count), set()
    while len(cases) < count:
        m, n, k = (rng.randint(1, 48) for _ in range(3))
        cases.add(f"linear:m={m},n={n},k={k},dtype={rng.choice(['fp32', 'bf16'])}{options}")
    (folder / "cases.txt").write_text("\n".join(sorted(cases)))
    return "--cases", folder / "cases.txt"


def gemmwatch(folder: Path, *arguments: object, **variables: str) -> Ran:
    return timed(*GEMMWATCH, *arguments, cwd=folder, **variables)


def check_cases(folder: Path, count: int) -> Ran:
    return gemmwatch(folder, "check", *MLX, *case_file(folder, count), "--json", "out.json")


def drift_kernels(folder: Path, count: int) -> Ran:
    checked = folder.with_name(f"check_cases-{count}") / "out.json"
    return gemmwatch(folder, "drift", "kernels", checked, shutil.copy(checked, folder))


def check_rows(folder: Path, rows: int) -> Ran:
    case = f"linear:m={rows},n=1100,k=900,dtype=bf16,bias=1"
    return gemmwatch(folder, "check", "--backend", "torch-cpu", case)


def run_cases(folder: Path, count: int) -> Ran:
    return gemmwatch(folder, "run", *MLX, *case_file(folder, count))


def nox_bench(folder: Path, count: int) -> Ran:
    options = (*MLX[2:], *case_file(folder, count), "--results", folder / "results")
    return timed(*NOX, "bench-mlx", "--", *options)


def run_nothing_new(folder: Path, builds: int) -> Ran:
    write_history(folder, builds)
    shutil.copytree(ROOT / "hosts", folder / "hosts")
    run_cases(folder, 5)
    return run_cases(folder, 5)


def status(folder: Path, builds: int) -> Ran:
    return gemmwatch(folder.with_name(f"run_nothing_new-{builds}"), "status")


def publish(folder: Path, builds: int) -> Ran:
    write_history(folder, builds)
    return gemmwatch(folder, "publish")


def nox_publish(folder: Path, builds: int) -> Ran:
    write_history(folder, builds)
    site = ("--config", folder / "asv.conf.json")
    return timed(*NOX, "publish", "--", *site, GEMMWATCH_RESULTS=str(folder / "results"))


def trace_calls(folder: Path, calls: int) -> Ran:
    return gemmwatch(folder, "trace", "--", sys.executable, "-c", LAYERS, calls)


def drift_compare(folder: Path, tokens: int) -> Ran:
    return gemmwatch(folder, "drift", "compare", *write_recordings(folder, tokens))


def compare_cases(folder: Path, count: int) -> Ran:
    arguments = ("compare", "0.32.5", "0.32.5", *MLX[:2], *case_file(folder, count))
    return timed(*GEMMWATCH, *arguments, cwd=folder, accept=(0, 1))


def workarounds_cases(folder: Path, count: int) -> Ran:
    options = ("--backend", "torch-cpu", "--workaround", "flatten_input")
    return gemmwatch(folder, "workarounds", *options, *case_file(folder, count))


def explain_terms(folder: Path, k: int) -> Ran:
    case = f"nvfp4:m=7,n=96,k={k},dtype=fp16,quantized=w"
    return gemmwatch(folder, "explain", case, *MLX[:3], "0.32.4", "--out", "bug")


def on_nightlies(folder: Path, count: int, *arguments: object) -> Ran:
    """Stand-ins on loopback, of which the last third are wrong."""
    sys.path.append(str(ROOT / "tests"))
    loopback, planted = import_module("loopback"), import_module("planted")
    command = import_module("command").Command(folder, folder / "cache")
    with loopback.Index(folder / "index", keep=count) as index:
        index.write_host(command)
        index.add("1.0")
        for day in range(count):
            index.add_nightly(day, planted.WRONG * (3 * day >= 2 * count))
        ends = {"A": loopback.nightly_name(0), "B": loopback.nightly_name(count - 1)}
        words = [(ends | {"CASE": planted.CASE}).get(word, word) for word in arguments]
        unset = dict.fromkeys(("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"), "")
        return timed(*words, "--host", "night", cwd=folder, **unset | command.variables)


def bisect_builds(folder: Path, count: int) -> Ran:
    return on_nightlies(folder, count, *GEMMWATCH, "bisect", "A", "B", "CASE")


def nox_bisect(folder: Path, count: int) -> Ran:
    return on_nightlies(folder, count, *NOX, "bisect", "--", "A", "B", "CASE")


def list_builds(folder: Path, count: int) -> Ran:
    return on_nightlies(folder, count, *GEMMWATCH, "builds")


JOBS: list[tuple[Job, int]] = [
    (check_cases, 1900),
    (drift_kernels, 1900),
    (check_rows, 2000),
    (run_cases, 25),
    (nox_bench, 25),
    (run_nothing_new, 100),
    (status, 100),
    (publish, 30),
    (nox_publish, 30),
    (trace_calls, 10_000),
    (compare_cases, 20),
    (workarounds_cases, 10),
    (explain_terms, 4096),
    (bisect_builds, 60),
    (nox_bisect, 60),
    (list_builds, 60),
    (drift_compare, 6000),  # last: making its input raises the floor of later peaks
]


def figures() -> Iterator[Figure]:
    yield Figure(
        "--help", min(timed(*GEMMWATCH, "--help").seconds for _ in range(5)), "s", at_most=0.2
    )
    with TemporaryDirectory() as name:
        nox_bench(Path(name), 1)  # so that no installing is timed
        for session in ("bisect", "publish"):
            timed(*NOX, session, "--", "--help")
        gemmwatch(Path(name), "check", *MLX[:3], "0.32.4", *case_file(Path(name), 1, ",grad=none"))
        for job, size in JOBS:
            runs = []
            for amount in (size, 10 * size):
                (folder := Path(name, f"{job.__name__}-{amount}")).mkdir()
                runs.append(job(folder, amount))
            usual, tenfold = runs
            label = f"{job.__name__} {size} → {10 * size}"
            times = f"{usual.seconds:.2f} → {tenfold.seconds:.2f} s"
            memory = f"{usual.peak_bytes / 1e6:.0f} → {tenfold.peak_bytes / 1e6:.0f} MB"
            growth = max(tenfold.seconds / usual.seconds, tenfold.peak_bytes / usual.peak_bytes)
            yield Figure(f"{label}: {times}, {memory}; the larger growth", growth, "×", at_most=10)
            if job is run_nothing_new:
                yield Figure("  that run", tenfold.seconds, "s", at_most=5)
