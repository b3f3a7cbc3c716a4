import subprocess
import sys
from xml.etree import ElementTree

import pytest

CASE = "linear:m=64,n=32,k=2048,dtype=fp32"
KNOWN = "nvfp4_quantize:m=1,k=48,dtype=fp32"


def test_check_judges_the_current_environment_and_records_nothing(gemmwatch):
    finished, found = gemmwatch.json("check", CASE, "nvfp4:m=2,n=8,k=16,dtype=bf16,quantized=xw")
    assert finished.code == 0
    assert [(case["status"], case["emulated"]) for case in found["cases"]] == [
        ("ok", False),
        ("ok", True),
    ]
    assert found["cases"][0]["id"] == CASE
    assert found["cases"][0]["repeatable"] is True
    assert found["cases"][0]["batch_invariant"] is not None
    assert [path.name for path in gemmwatch.folder.iterdir()] == ["out.json"]


def test_a_finding_says_what_where_and_how_often_in_text_and_junit(gemmwatch):
    gemmwatch.plant("""
        import mlx.core as mx
        real = mx.matmul
        def matmul(x, w):
            y = real(x, w)
            y[8:16, 4:8] += 1
            return y
        mx.matmul = matmul
    """)
    cases = [f"linear:m={m},n=16,k=8,dtype=bf16,grad=none" for m in (4, 16, 32)]
    unsupported = "grouped_mm:m=1+2,n=8,k=8,dtype=bf16"
    finished = gemmwatch("check", "--backend", "mlx", *cases, unsupported, "--junit", "out.xml")
    assert finished.code == 1
    assert finished.out.count("WRONG") == 1
    for part in (
        "y, wrong structure: 32 of 256 values",
        "rows 8-15; columns 4-7",
        "wanted",
        "1 more case",
    ):
        assert part in finished.out
    suite = ElementTree.parse(gemmwatch.folder / "out.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == list("4201")
    assert "rows 8-15" in suite.find("testcase/failure").get("message")


def test_markup_and_control_codes_in_an_error_stay_text(gemmwatch):
    gemmwatch.plant("""
        import mlx.core as mx
        def matmul(x, w):
            raise ValueError("[/bold] <b>& \\x1b[2J")
        mx.matmul = matmul
    """)
    finished = gemmwatch("check", "--backend", "mlx", CASE, "--junit", "out.xml")
    assert "[/bold] <b>&" in finished.out
    assert "\x1b" not in finished.out
    assert "<b>&" in ElementTree.parse(gemmwatch.folder / "out.xml").find(".//error").get("message")


def test_a_known_fault_exits_1_unless_only_new_ones_count(gemmwatch):
    assert gemmwatch("check", "--backend", "mlx", KNOWN).code == 1
    finished = gemmwatch("check", "--backend", "mlx", KNOWN, "--fail-on", "new")
    assert (finished.code, "known: mlx-" in finished.out) == (0, True)


def test_fuzzing_prints_a_seed_that_repeats_its_cases(gemmwatch):
    command = ("check", "--backend", "mlx", "--op", "linear", CASE, "--fuzz", 1)
    finished, first = gemmwatch.json(*command)
    _, second = gemmwatch.json(*command, "--seed", finished.err.split("--seed ")[1].split()[0])
    ids = [[case["id"] for case in found["cases"][:2]] for found in (first, second)]
    assert ids[0] == ids[1] and len(ids[0]) == 2


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["linear:m=1"], "lacks n and k and dtype"),
        (["--op", "lineer"], "did you mean 'linear'"),
        (["--backend", "torch-gpu"], "did you mean 'torch-cpu'"),
        (["--host", "cpus"], "did you mean 'cpu'"),
        (["--build", "1.0"], "--host"),
        (["--json", "missing/out.json"], "cannot write"),
        (["--json", "out", "--junit", "./out"], "another output"),
        (["linear:m=1000000,n=1000000,k=1000000,dtype=fp32"], "GB of memory"),
        (["--backend", "mlx", "--op", "nvfp4", CASE], "--op would leave out"),
    ],
)
def test_bad_input_is_exit_2_and_one_line_with_the_fix(gemmwatch, arguments, hint):
    finished = gemmwatch("check", *arguments)
    assert (finished.code, len(finished.err.splitlines())) == (2, 1)
    assert hint in finished.err


@pytest.mark.parametrize("option", ["--cases", "--workaround"])
@pytest.mark.parametrize(
    "command", ["check", "workarounds", "compare 1 2 --host mlx", "bisect 1 2 --host mlx"]
)
def test_an_answer_never_replaces_an_input(gemmwatch, command, option):
    (mine := gemmwatch.folder / "mine.py").write_text("# mine")
    finished = gemmwatch(*command.split(), option, "mine.py", "--json", mine)
    assert (finished.code, mine.read_text()) == (2, "# mine")
    assert "is an input too" in finished.err


def test_a_missing_device_is_exit_2_and_never_the_cpu(gemmwatch):
    finished = gemmwatch("check", "--backend", "torch-cuda", CUDA_VISIBLE_DEVICES="")
    assert (finished.code, finished.out) == (2, "")
    assert "finds no CUDA" in finished.err


def test_a_bare_checkout_needs_only_four_packages_and_says_when_no_framework_is_there(gemmwatch):
    bare = gemmwatch.folder / "bare"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, bare], check=True)
    python = bare / "bin" / "python"
    subprocess.run(
        [*uv, "pip", "install", "-p", python, "numpy", "ml_dtypes", "typer", "rich"], check=True
    )

    def check():
        command = [python, "-m", "gemmwatch", "check", CASE]
        return subprocess.run(command, env=gemmwatch.variables, capture_output=True, text=True)

    finished = check()
    assert finished.returncode == 2
    assert "neither torch nor mlx is installed" in finished.stderr
    subprocess.run([*uv, "pip", "install", "-p", python, "mlx[cpu]==0.32.5"], check=True)
    assert check().returncode == 0
