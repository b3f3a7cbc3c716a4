"""The real command. Most faults are planted in MLX's matmul, since its workers start soonest.

A bias takes the call to addmm, so each of those needs "no bias".
"""

import getpass
import socket
from dataclasses import replace

import mlx.core as mx
import pytest

import planted
import samples
from commands.explain.planting import REPORTS, mutant, plant, run_script
from gemmwatch.backends.opening import open_backend
from gemmwatch.journal.storage import Journal
from gemmwatch.records.record import Record, Status

CASE = "linear:m=4,n=48,k=96,dtype=fp32,grad=none"
CAUSE = "linear:m=3,n=5,k=7,dtype=fp16,grad=none"
HARMLESS = "linear:m=2,n=2,k=2,dtype=fp32,grad=none"
AFTER_FP16 = """mx.spoilt = getattr(mx, "spoilt", False) or x.dtype == mx.float16
    y = y + (mx.spoilt and x.dtype == mx.float32)"""


class Explained:
    def __init__(self, gemmwatch, source, case, *options, **variables):
        self.planted = plant(gemmwatch.folder, source)
        self.script, report = (
            gemmwatch.folder / "out" / name for name in ("repro.py", "report.md")
        )
        arguments = ("explain", case, "--out", "out", "--budget", 3000, *options)
        self.finished = gemmwatch(*arguments, **self.planted, **variables)
        self.out = self.finished.out
        self.headline = self.out.partition("\n")[0]
        self.report = report.read_text() if report.exists() else ""

    def require_a_true_script(self):
        assert self.finished.code == 0, self.finished
        assert "it showed the failure in" in self.report
        assert len(self.script.read_text().splitlines()) <= 42
        assert run_script(self.script, **self.planted).returncode == 1
        assert run_script(self.script).returncode == 0


def on_mlx(gemmwatch, body, case=CASE, *options, **variables):
    source = "import mlx.core as mx" + planted.matmul(body)
    return Explained(gemmwatch, source, case, "--backend", "mlx", *options, **variables)


def test_a_threshold_is_found_and_the_files_are_replaced_only_while_untouched(gemmwatch):
    found = on_mlx(gemmwatch, "y = y + (x.shape[-1] >= 70)")
    found.require_a_true_script()
    assert found.headline == "linear: y is wrong, with K ≥ 70; no bias"
    assert "linear:m=1,n=1,k=70,dtype=fp32,grad=none" in found.report
    assert f"| mlx | {mx.__version__} |" in found.report
    assert "## Builds" not in found.report

    again = gemmwatch("explain", CASE, "--backend", "mlx", "--out", "out")
    assert (again.code, "is from an earlier run" in again.out) == (0, True), again
    edited = found.script.read_text().replace("range(", "range(2 * ")
    found.script.write_text(edited)
    refused = gemmwatch("explain", CASE, "--backend", "mlx", "--out", "out")
    assert (refused.code, "not as gemmwatch left it" in refused.err) == (2, True), refused
    assert found.script.read_text() == edited


def test_a_right_case_leaves_nothing(gemmwatch):
    finished = gemmwatch("explain", CASE, "--backend", "mlx", "--out", "out")
    assert (finished.code, "The case is right" in finished.out) == (0, True), finished
    assert not (gemmwatch.folder / "out").exists()


@pytest.mark.parametrize(
    ("case", "out", "problem"),
    [
        ("linear:m=4", "out", "bad case id"),
        (CASE, "notes/below", "cannot write in notes"),
        ("linear:m=4,n=4,k=4,dtype=fp32,recipe=nvfp4", "out", "cannot run here: only Transformer"),
    ],
)
def test_what_cannot_be_explained_gets_one_error(gemmwatch, case, out, problem):
    (gemmwatch.folder / "notes").write_text("mine")
    finished = gemmwatch("explain", case, "--backend", "mlx", "--out", out)
    assert finished.code == 2
    assert problem in finished.err
    assert [path.name for path in gemmwatch.folder.iterdir()] == ["notes"]


@pytest.mark.slow
def test_shrinking_does_not_slide_into_another_failure(gemmwatch):
    body = """assert x.shape[-1] != 1, "another fault"
    y = y + 1 if x.shape[-1] >= 40 else y.astype(mx.bfloat16).astype(y.dtype)"""
    found = on_mlx(gemmwatch, body)
    assert "minimal    linear:m=1,n=1,k=40,dtype=fp32,grad=none" in found.out
    assert "K ≥ 40" in found.headline
    assert "it gives wrong precision in y instead" in found.report
    assert "With K 1 it gives a crash (AssertionError: another fault) instead" in found.report


@pytest.mark.slow
def test_a_fault_in_one_call_of_fifty_still_gets_its_exact_boundary(gemmwatch):
    found = on_mlx(gemmwatch, "y = y + (w.shape[1] >= 20 and random.random() < 1 / 50)")
    found.require_a_true_script()
    assert found.headline == "linear: y is wrong, with N ≥ 20; no bias"
    assert "shows only in some calls" in found.report


@pytest.mark.slow
def test_the_journal_gives_the_cases_before_a_failure_and_the_builds_around_it(gemmwatch):
    platform = open_backend("mlx").device.describe()
    journal = Journal(gemmwatch.folder / "results", print)
    records = {
        "0.1.0": Record(CASE, Status.OK),
        "0.2.0": Record(CASE, Status.OK),
        "0.3.0": samples.wrong(CASE),
        platform.version: samples.wrong(CASE, alone=False, after=(CAUSE, *[HARMLESS] * 20)),
    }
    for build, record in records.items():
        journal.writer(samples.run(build, platform=replace(platform, version=build)))(record)
    found = on_mlx(gemmwatch, AFTER_FP16, CASE, "--results", "results")
    found.require_a_true_script()
    steps = "linear:m=1,n=1,k=1,dtype=fp16,grad=none/linear:m=1,n=1,k=1,dtype=fp32,grad=none"
    assert f"minimal    {steps}" in found.out
    assert found.headline == "linear: y is wrong after 1 earlier case, with fp32; no bias"
    assert "| last good build | 0.2.0 |\n| first bad build | 0.3.0 |" in found.report


@pytest.mark.slow
def test_an_error_is_reproduced_and_its_report_names_nobody(gemmwatch):
    home, host = gemmwatch.folder / "home" / "ada lovelace", socket.gethostname()
    text = f"no kernel in {home}/lib/k.so or /data/countess/k.so, for countess at {host}"
    trigger = "(x.shape, w.shape, x.dtype) == ((1, 1), (1, 1), mx.float32)"
    body = f"if {trigger}: raise RuntimeError({text!r})"
    case = "linear:m=1,n=1,k=1,dtype=fp32,grad=none"
    found = on_mlx(gemmwatch, body, case, HOME=str(home), LOGNAME="countess", MLX_TAG="countess")
    found.require_a_true_script()
    assert found.headline.startswith("linear: the call raises RuntimeError, with M = 1")
    assert "no kernel in" in found.report
    for private in ("lovelace", "countess", "/data", gemmwatch.folder.name):
        assert private not in found.report
    assert f"at {host}" not in found.report or host in ("localhost", getpass.getuser())


def test_a_script_that_misses_the_fault_says_so(gemmwatch):
    found = on_mlx(gemmwatch, "y = y + sys.argv[0].endswith('bootstrap.py')")
    assert found.finished.code == 1
    for text in (found.out, found.report, found.script.read_text()):
        assert "did NOT show" in " ".join(text.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "headline"),
    [
        ("os.abort()", "the call crashes (killed by SIGABRT)"),
        ("time.sleep(600)", "the call hangs"),
    ],
)
def test_a_crash_or_a_hang_gives_exit_1_from_the_script(gemmwatch, body, headline):
    trigger = "x.shape[-1] == 96 and x.dtype == mx.float32"
    found = on_mlx(gemmwatch, f"if {trigger}: {body}", CASE, "--timeout", 2)
    found.require_a_true_script()
    assert found.headline == f"linear: {headline}, with K = 96; fp32; no bias"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "case", "headline", "workaround"), REPORTS)
def test_a_planted_report_is_rediscovered(gemmwatch, name, case, headline, workaround):
    found = Explained(gemmwatch, mutant("reports", name), case, "--backend", "torch-cpu")
    found.require_a_true_script()
    assert found.headline == headline
    assert workaround in found.out
    assert "a plain matrix multiplication: right" in found.out
    assert "holds only near" not in found.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "case"),
    [
        ("0.30.1", "nvfp4:m=4,n=32,k=64,dtype=fp32,quantized=w"),
        ("0.32.4", "nvfp4:m=4,n=32,k=8192,dtype=bf16,quantized=w"),
    ],
)
def test_the_script_of_a_real_fault_fails_on_its_release_and_passes_on_a_later_one(
    gemmwatch, build, case
):
    finished = gemmwatch("explain", case, "--host", "mlx", "--build", build, "--out", "out")
    assert (finished.code, "showed the failure in 2 of 2" in finished.out) == (0, True), finished
    assert run_script(gemmwatch.folder / "out" / "repro.py").returncode == 0
