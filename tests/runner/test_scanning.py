"""The scan through the real commands, on a small lattice of its own."""

import json
import shutil
import sys

import pytest

from command import ROOT
from gemmwatch.checks.scan import Scanned
from gemmwatch.devices import machine
from gemmwatch.history.series import series_of
from gemmwatch.history.verdicts import Verdict, of_op
from gemmwatch.journal.storage import Journal
from gemmwatch.ops.ids import format_id
from gemmwatch.records.record import Depth, Record, Role, Scale, Status
from gemmwatch.runner.scanning import Scanner
from gemmwatch.suite.loading import Suite

LATTICE = """
from gemmwatch import Axis, Dtype, Grad, Lattice, Linear

def cases(scale):
    return ["linear:m=2,n=3,k=4,dtype=fp32"]

def scanned(scale):
    template = Linear(m=(1,), n=1, k=1, dtype=Dtype.FP32, grad=Grad.NONE)
    return [Lattice(template, m=Axis(least=32), n=Axis(least=32), k=Axis(least=32), less=%d)]
"""
PLANT = """
import os, time
import mlx.core as mx
real = mx.matmul
def matmul(x, w):
    y, (m, k), n = real(x, w), x.shape, w.shape[1]
    %s
    return y
mx.matmul = matmul
"""


def with_lattice(gemmwatch, less=8):
    gemmwatch.clone_suite()
    for name in ("correctness", "benchmarks"):
        shutil.rmtree(gemmwatch.folder / name)
        (gemmwatch.folder / name).mkdir()
    (gemmwatch.folder / "correctness" / "linear.py").write_text(LATTICE % less)


def test_the_list_needs_no_device_and_is_what_runs(gemmwatch):
    with_lattice(gemmwatch)
    listed = gemmwatch("check", "--list", "--python", "/nowhere/python").out.split()
    finished, found = gemmwatch.json("check", "--backend", "mlx")
    assert [case["id"] for case in found["cases"]] == listed
    assert [case["depth"] for case in found["cases"]] == ["full", *["scan"] * (len(listed) - 1)]
    assert f"All right: 1 right, {len(listed) - 1} scanned" in finished.out
    assert len(gemmwatch("check", "--list", "--scale", "server").out.split()) > len(listed)
    refused = gemmwatch("check", "--list", "--scale", "servers")
    assert (refused.code, "server" in refused.err) == (2, True)


def test_only_the_full_check_finds_a_case_wrong_and_a_wide_fault_needs_it_only_a_few_times(
    gemmwatch,
):
    with_lattice(gemmwatch)
    gemmwatch.plant(PLANT % "y[-1, -1] += k > 64")
    finished, found = gemmwatch.json("check", "--backend", "mlx")
    wrong = [case for case in found["cases"] if case["status"] == "wrong"]
    suspects = [case for case in found["cases"] if case["status"] == "unsupported"]
    assert (finished.code, len(found["findings"])) == (1, 1)
    assert {(case["depth"], case["calls"] > 5) for case in wrong} == {("full", True)}
    assert len(suspects) > len(wrong) > 0
    assert f"left out ({len(suspects)} cases): they look wrong in the scan" in finished.out


def test_a_crash_at_a_size_is_a_finding(gemmwatch):
    with_lattice(gemmwatch)
    gemmwatch.plant(PLANT % "(m, n, k) == (32, 32, 1024) and os.abort()")
    finished, found = gemmwatch.json("check", "--backend", "mlx")
    assert finished.code == 1
    assert found["findings"][0]["cases"] == ["linear:m=32,n=32,k=1024,dtype=fp32,grad=none"]


def test_one_wrong_call_that_never_recurs_is_told_but_gives_no_verdict(gemmwatch):
    with_lattice(gemmwatch)
    once = "if (m, n, k) == (32, 32, 1024) and not hasattr(os, 'done'): os.done = y = y + 1"
    gemmwatch.plant(PLANT % once)
    finished = gemmwatch("check", "--backend", "mlx")
    assert (finished.code, "DOUBTFUL linear:m=32,n=32,k=1024" in finished.out) == (0, True)


def test_a_run_packs_what_the_scan_passed_and_does_not_repeat_it(gemmwatch):
    with_lattice(gemmwatch)
    run = "run", "--host", "mlx", "--python", gemmwatch.python, "--results", "results"
    assert gemmwatch(*run).code == 0
    [entry] = Journal(gemmwatch.folder / "results").entries()
    [batch] = entry.batches
    assert [record.role for record in entry.records] == [Role.SWEEP]
    assert batch.ids == set(gemmwatch("check", "--list").out.split()[1:])
    assert "all already recorded" in gemmwatch(*run).out
    [path] = Journal(gemmwatch.folder / "results").files()

    def verdict():
        [series] = series_of(Journal(gemmwatch.folder / "results").entries())
        return of_op(series.snapshots[0], "linear")

    assert verdict() is Verdict.RIGHT
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))  # as after a kill
    assert verdict() is Verdict.PARTIAL


def test_a_shape_that_failed_is_scanned_on_the_next_build_however_slow_that_is(gemmwatch):
    with_lattice(gemmwatch, less=3)
    host = 'backend = "mlx"\npackage = "mlx"\n[variables]\nPYTHONPATH = "planted"'
    (gemmwatch.folder / "hosts" / "planted.toml").write_text(host)
    run = "run", "--host", "planted", "--python", gemmwatch.python, "--results", "results"
    gemmwatch.plant(
        PLANT % "y[-1, -1] += m * n * k >= 1 << 25 and k > 16384" + "time.process_time = int"
    )
    assert gemmwatch(*run).code == 1
    [path] = Journal(gemmwatch.folder / "results").files()
    path.write_text(path.read_text().replace("+env.", "+env.0"))  # an earlier build's
    gemmwatch.plant("import itertools, time; time.process_time = itertools.count().__next__")
    slow = gemmwatch(*run)
    assert (slow.code, "too slow here" in slow.out) == (0, True)
    status = gemmwatch("status", "--results", "results").out
    assert "Newly fixed" in status and "partly" not in status and "not rechecked" not in status


@pytest.mark.parametrize("ids", [5, "not base64!", "AAAA", "eJwrSS0u"])
def test_a_damaged_batch_is_reported_and_the_rest_is_kept(tmp_path, ids):
    [kept] = (ROOT / "tests/reliability/journals/format2-planted").rglob("*6d6cd451.jsonl")
    line = {"id": "linear:m=1,n=1,k=1,dtype=fp32", "status": "ok", "role": "scan", "depth": "scan"}
    (tmp_path / "run.jsonl").write_text(kept.read_text() + json.dumps(line | {"ids": ids}))
    journal = Journal(tmp_path, lambda problem: None)
    [entry] = journal.entries()
    assert (len(entry.records), entry.batches) == (11, [])
    assert "line 13 of run.jsonl is damaged" in journal.problems[0]


def test_a_slow_kernel_gets_the_smaller_frontiers_whole():
    def left_out(seconds_per_multiply_add):
        def scan(case):
            passed = Record(format_id(case), Status.OK, depth=Depth.SCAN)
            products = len({*case.outputs} - {"db"})
            return passed, Scanned((), case.flops / 2 * products * seconds_per_multiply_add)

        scanner = Scanner(Scale.CPU)
        return [job for job in jobs if scanner.measure(job, scan, None).left_out]

    jobs = [job for job in Suite(ROOT, ("linear",)).scanned(Scale.CPU) if "bf16" in job.id]
    assert left_out(1e-10) == []
    assert left_out(2e-9) == [job for job in jobs if job.subject.flops >= 2 << 25]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or machine.memory() < 20e9, reason="it needs 20 GB")
def test_a_huge_case_leaves_its_memory_to_the_next(gemmwatch):
    with_lattice(gemmwatch)
    ids = [f"linear:m=1,n={n},k=46354,dtype=bf16,grad=none" for n in (46351, 46353)]
    with (gemmwatch.folder / "correctness" / "linear.py").open("a") as sweep:
        sweep.write(f"huge = {ids}")
    gemmwatch.wrapper = ["bash", "-c", 'ulimit -v 20000000; exec "$@"', "-"]
    small = "linear:m=1,n=8,k=8,dtype=fp32"
    _, found = gemmwatch.json("check", small, "--huge", "--backend", "torch-cpu")
    assert [(case["status"], case["depth"]) for case in found["cases"][1:]] == [("ok", "scan")] * 2
