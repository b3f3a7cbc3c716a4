"""A layer on several ranks, under the real torchrun and gloo."""

import signal
import subprocess
import sys
import time
from dataclasses import replace
from itertools import cycle, islice

import psutil
import pytest

from command import ROOT
from gemmwatch.errors import CannotRun
from gemmwatch.ops.ids import format_id, parse_id
from gemmwatch.ops.options import Parallel
from gemmwatch.records.record import Scale
from gemmwatch.suite.loading import Suite

# The planted faults go by the layer's m, so that one launch serves many of them.
RIGHT, ONE_SHARD, ONE_PART, ONE_COPY, NARROW, RAISES, DIES, HANGS = range(4, 12)
FAULTS = f"""
    import os, signal, time
    if "RANK" in os.environ:
        import torch, torch.nn.functional as F
        from torch.distributed.tensor import DTensor
        linear, full_tensor, last = F.linear, DTensor.full_tensor, os.environ["RANK"] == "1"

        def planted(x, w, b=None):
            m = x.shape[0] if last else 0
            if m == {RAISES}:
                raise ArithmeticError("no kernel")
            if m == {DIES}:
                os.kill(os.getpid(), signal.SIGSEGV)
            if m == {HANGS}:
                open(os.environ["HUNG"], "w").close()
                time.sleep(1000)
            y = linear(x, w, b)
            if m in ({ONE_SHARD}, {ONE_PART}):
                y._local_tensor.data[0, 0] += 1
            if m == {NARROW}:
                y._local_tensor.data.copy_(y._local_tensor.bfloat16())
            return y

        def whole(self):
            y = full_tensor(self)
            return y + 1 if last and len(y) == {ONE_COPY} else y

        F.linear, DTensor.full_tensor = planted, whole
"""


def layer(m, parallel="column", dtype="fp32", ranks=2):
    return f"linear:m={m},n=32,k=48,dtype={dtype},bias=1,parallel={parallel},ranks={ranks}"


def processes_of(folder):
    """Every process that a command has started inherits its lock's path."""

    def is_ours(process):
        return (process.info["environ"] or {}).get("GEMMWATCH_LOCK", "").startswith(str(folder))

    return list(filter(is_ours, psutil.process_iter(["environ"])))


def all_end(folder):
    return not psutil.wait_procs(processes_of(folder), timeout=10)[1]


@pytest.mark.parametrize(
    ("fields", "hint"),
    [("ranks=4", "parallel=column"), ("parallel=row", "ranks=4"), ("ranks=9,parallel=row", "to 8")],
)
def test_a_bad_number_of_ranks_is_refused(fields, hint):
    with pytest.raises(CannotRun, match=hint):
        parse_id(f"linear:m=1,n=8,k=8,dtype=fp32,{fields}")


def test_mlx_has_no_ranks(gemmwatch):
    finished = gemmwatch("check", "--backend", "mlx", layer(RIGHT))
    assert finished.code == 2 and "several ranks" in finished.err


def in_one_worker(gemmwatch, source):
    """Measures in a worker's own process, which tries no failure again in a new one."""
    script = gemmwatch.folder / "bootstrap.py"
    script.write_text(
        f"import sys; sys.path.append({str(ROOT / 'tests')!r})\n"
        "from backends.measuring import measured\n"
        "from gemmwatch.backends.opening import open_backend\n" + source
    )
    command = [sys.executable, str(script)]
    return subprocess.run(command, env=gemmwatch.variables, capture_output=True, text=True)


def test_each_fault_names_its_rank_and_a_death_ends_the_group(gemmwatch):
    gemmwatch.plant(FAULTS)
    expected = {
        layer(RIGHT): [],
        layer(RIGHT, "row", "bf16"): [],
        layer(ONE_SHARD): [("y", "structure", (1,))],
        layer(ONE_PART, "row"): [("y", "structure", (0, 1))],
        layer(ONE_COPY, "row"): [("y", "structure", (1,))],
        layer(NARROW): [("y", "precision", (1,))],
    }
    finished = in_one_worker(
        gemmwatch,
        f"""
import psutil
backend = open_backend("torch-cpu")
for id in {list(expected)}:
    record = measured(backend, id)
    print([(f.output, str(f.kind), f.ranks) for f in record.faults], record.reason)
children = psutil.Process().children(recursive=True)
print({{each.laddr.ip for child in children for each in child.net_connections()}}, flush=True)
measured(backend, {layer(DIES)!r})
""",
    )
    *verdicts, addresses = map(str.strip, finished.stdout.splitlines())
    assert verdicts == list(map(str, expected.values())), finished.stderr
    assert addresses == "{'127.0.0.1'}"
    assert finished.returncode == -signal.SIGSEGV
    assert finished.stderr.endswith("rank 1 was killed by SIGSEGV\n")
    assert all_end(gemmwatch.folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("m", "texts"),
    [
        (ONE_SHARD, ["y on rank 1, wrong structure"]),
        (RAISES, ["ArithmeticError: no kernel", "on rank 1"]),
        (DIES, ["killed by SIGSEGV", "rank 1 was killed"]),
        (HANGS, ["hung"]),
    ],
)
def test_check_reports_the_rank_and_leaves_no_process(gemmwatch, m, texts):
    gemmwatch.plant(FAULTS)
    options = "--backend", "torch-cpu", "--timeout", 10
    finished = gemmwatch(
        "check", *options, layer(m), layer(RIGHT), HUNG=str(gemmwatch.folder / "hung")
    )
    assert finished.code == 1 and "1 right" in finished.out, finished
    assert all(text in finished.out for text in texts), finished.out
    assert all_end(gemmwatch.folder)


@pytest.mark.slow
def test_killing_the_command_ends_ranks_that_hang(gemmwatch):
    gemmwatch.plant(FAULTS)
    hung = gemmwatch.folder / "hung"
    process = gemmwatch.start("check", "--backend", "torch-cpu", layer(HANGS), HUNG=str(hung))
    while not hung.exists() and process.poll() is None:
        time.sleep(0.1)
    assert len(processes_of(gemmwatch.folder)) >= 7
    process.kill()
    process.communicate()
    assert all_end(gemmwatch.folder)


@pytest.mark.slow
def test_a_workaround_reaches_the_ranks_and_run_records_no_time(gemmwatch):
    gemmwatch.plant(FAULTS)
    patch = gemmwatch.folder / "patch.py"
    patch.write_text("import torch.nn.functional as F\nF.linear = lambda x, w, b: x @ w.T + b\n")
    options = "--host", "cpu", "--python", sys.executable, "--results", "results"
    finished = gemmwatch("check", "--backend", "torch-cpu", "--workaround", patch, layer(ONE_SHARD))
    assert finished.code == 0, finished
    finished = gemmwatch("run", *options, layer(RIGHT, ranks=4))
    assert finished.code == 0 and "TFLOP/s" not in finished.out, finished


@pytest.mark.slow
def test_explain_writes_a_script_that_starts_its_own_ranks(gemmwatch):
    gemmwatch.plant(FAULTS)
    planted = gemmwatch.folder / "planted" / "sitecustomize.py"
    planted.write_text(
        planted.read_text().replace("'bootstrap.py'", "('bootstrap.py', 'repro.py')")
    )
    options = "--backend", "torch-cpu", "--out", "bug", "--budget", 120
    finished = gemmwatch("explain", layer(ONE_SHARD), *options)
    assert finished.code == 0 and "parallel=column or row" in finished.out, finished
    script = [sys.executable, gemmwatch.folder / "bug" / "repro.py"]
    assert subprocess.run(script, capture_output=True, text=True).stdout.count("right") == 2


@pytest.mark.slow
def test_transformer_engine_is_right_on_four_ranks_and_a_wrong_shard_is_named(gemmwatch):
    gemmwatch.plant(f"""
        sys.path.append({str(ROOT / "tests")!r})
        from backends.te_parallel_double import install
        install(wrong_at=64)
    """)
    right = [
        f"linear:m=32,n=128,k=128,dtype={dtype},bias=1,parallel={parallel},ranks=4,recipe={recipe}"
        for dtype, recipe in (("bf16", "none"), ("fp32", "nvfp4"), ("bf16", "nvfp4_default"))
        for parallel in ("column", "row")
    ]
    wrong, uneven = right[0].replace("m=32", "m=64"), right[0].replace("n=128", "n=130")
    _, found = gemmwatch.json("check", "--backend", "te", *right, uneven, wrong)
    *passed, refused, failed = found["cases"]
    assert [case["status"] for case in passed] == ["ok"] * len(right), passed
    assert "evenly" in refused["reason"]
    assert [(fault["output"], fault["ranks"]) for fault in failed["faults"]] == [("dw", [2])]


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 3])
def test_random_layers_raise_no_alarm(gemmwatch, ranks):
    drawn = islice(Suite(ROOT, ("linear",)).fuzzed(ranks, Scale.CPU), 400)
    small = [job.subject for job in drawn if job.elements < 1 << 18 and not job.subject.vector]
    splits = cycle([Parallel.COLUMN, Parallel.ROW])
    ids = [format_id(replace(case, ranks=ranks, parallel=next(splits))) for case in small[:120]]
    finished = in_one_worker(
        gemmwatch,
        f"""
backend = open_backend("torch-cpu")
for id in {ids}:
    record = measured(backend, id)
    print(record.status, id, record.reason, *record.faults)
""",
    )
    lines = finished.stdout.splitlines()
    assert [line for line in lines if not line.startswith(("ok", "unsupported"))] == []
    assert sum(line.startswith("ok") for line in lines) > 90, finished
