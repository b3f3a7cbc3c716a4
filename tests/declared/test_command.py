"""`--kernel`, in the worker. The kernels are MLX's, whose workers start quickly."""

import subprocess
import sys

import pytest

import planted

KERNELS = """
import os
import mlx.core as mx
import gemmwatch
from beside import product

limits = gemmwatch.kernel("linear", dtypes=["fp32"], multiple_of={"k": 32}, contiguous=True)

@limits
def right(a, b):
    return product(a, b)

@limits
def wrong(x, w):
    k = x.shape[1] // 64 * 64 if len(x) > 16 and x.shape[1] > 256 else None
    return product(x[:, :k], w[:, :k])

@limits
def narrow(x, w):
    return product(*(each.astype(mx.bfloat16).astype(mx.float32) for each in (x, w)))

def aborts(x, w):
    return os.abort() if len(x) == 5 else product(x, w)

def one_operand(x):
    return x
"""
FILE = "my kernels/gemm.py"
CASE, OTHER = "linear:m=40,n=16,k=800,dtype=fp32", "linear:m=1,n=16,k=64,dtype=fp32"


@pytest.fixture(autouse=True)
def files(tmp_path):
    (folder := tmp_path / "my kernels").mkdir()
    (folder / "gemm.py").write_text(KERNELS)
    (folder / "beside.py").write_text(
        "import mlx.core as mx\nproduct = lambda x, w: mx.matmul(x, w.T)"
    )
    (folder / "broken.py").write_text("x = 1\nimport no_such_library\n")


def test_a_finding_names_the_kernel_and_the_next_command(gemmwatch):
    finished = gemmwatch("check", "--kernel", f"{FILE}:wrong", CASE, OTHER, f"{OTHER},x=padded")
    assert finished.code == 1, finished
    assert finished.out.startswith("wrong with mlx")
    assert f"explain {CASE},grad=none --kernel '{FILE}:wrong'" in finished.out
    assert "outside the limits of wrong: x must be contiguous" in finished.out
    assert "1 right, 1 wrong, 1 unsupported" in finished.out


@pytest.mark.slow
def test_a_kernel_that_kills_its_process_is_survived(gemmwatch):
    cases = "linear:m=5,n=1,k=1,dtype=fp32", OTHER
    finished, found = gemmwatch.json("check", "--kernel", f"{FILE}:aborts", *cases)
    assert finished.code == 1
    assert [case["status"] for case in found["cases"]] == ["crashed", "ok"]


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        (FILE, "write FILE.py:NAME or MODULE:NAME"),
        ("absent.py:f", "there is no file absent.py"),
        ("my kernels/broken.py:f", "broken.py cannot be imported: line 2: ModuleNotFoundError"),
        (f"{FILE}:rihgt", "unknown kernel 'rihgt'; did you mean 'right'"),
        pytest.param(f"{FILE}:one_operand", "it should take x and w", marks=pytest.mark.slow),
        pytest.param("absent.ops:f", "No module named 'absent'", marks=pytest.mark.slow),
    ],
)
def test_bad_use_exits_2(gemmwatch, spec, problem):
    finished = gemmwatch("check", "--kernel", spec, OTHER)
    assert (finished.code, finished.out) == (2, "") and problem in finished.err
    assert "Traceback" not in finished.err


@pytest.mark.slow
def test_a_module_of_a_package_with_relative_imports(gemmwatch, tmp_path):
    (package := tmp_path / "ops").mkdir()
    (package / "__init__.py").write_text("")
    (package / "beside.py").write_text((tmp_path / "my kernels/beside.py").read_text())
    (package / "gemm.py").write_text(KERNELS.replace("from beside", "from .beside"))
    for spec in ("ops.gemm:right", "ops/gemm.py:right"):
        assert gemmwatch("check", "--kernel", spec, OTHER).code == 0


@pytest.mark.slow
def test_a_budget_finds_the_fault_and_counts_what_it_left_out(gemmwatch):
    finished = gemmwatch("check", "--kernel", f"{FILE}:wrong", "--budget", 8)
    assert finished.code == 1 and "the budget of 8 s did not reach them" in finished.out


@pytest.mark.slow
def test_the_list_and_the_fuzzer_keep_to_the_limits(gemmwatch):
    listed = gemmwatch("check", "--kernel", f"{FILE}:right", "--list", "--huge", "--production")
    fuzzed = gemmwatch.json("check", "--kernel", f"{FILE}:right", OTHER, "--fuzz", 3)[1]["cases"]
    assert len(listed.out.split()) > 2000 and len(fuzzed) > 3
    for id in [*listed.out.split(), *(case["id"] for case in fuzzed)]:
        assert int(id.partition("k=")[2].partition(",")[0]) % 32 == 0
        assert id.endswith(("fp32,grad=none", "fp32,calls=230,grad=none"))


@pytest.mark.slow
def test_an_allowance_is_named(gemmwatch):
    finished = gemmwatch("check", "--kernel", f"{FILE}:narrow", OTHER)
    assert 'allow=["bf16_operands"] would explain it' in finished.out


@pytest.mark.slow
def test_a_kernel_that_an_earlier_one_hides_is_refused(gemmwatch):
    finished = gemmwatch("check", "--kernel", f"{FILE}:right", "--kernel", f"{FILE}:wrong")
    assert finished.code == 2 and "wrong takes no case: right comes first" in finished.err


@pytest.mark.slow
def test_the_table_has_both_times_and_both_errors(gemmwatch):
    finished = gemmwatch("compare", "--kernel", f"{FILE}:wrong", CASE, OTHER, "--markdown")
    heading, _, wrong, right = (
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in finished.out.splitlines()
        if line.startswith("|")
    )
    assert finished.code == 1 and heading[1:3] == ["mlx", "wrong"]
    assert wrong[2] == "wrong (y structure)" and float(wrong[-1]) > 1000 * float(wrong[-2])
    assert right[1].endswith("s") and right[2].endswith("s") and "×" in right[3]


def script_status(folder):
    return subprocess.run([sys.executable, folder / "bug/repro.py"], capture_output=True).returncode


@pytest.mark.slow
def test_explain_shrinks_inside_the_limits_and_its_script_follows_the_file(gemmwatch, tmp_path):
    finished = gemmwatch("explain", CASE, "--kernel", f"{FILE}:wrong", "--out", "bug")
    assert finished.code == 0 and "linear:m=17,n=1,k=288,dtype=fp32,grad=none" in finished.out
    assert script_status(tmp_path) == 1
    (tmp_path / FILE).write_text(KERNELS.replace("// 64 * 64", "// 32 * 32"))
    assert script_status(tmp_path) == 0


@pytest.mark.slow
def test_explain_under_a_workaround(gemmwatch, tmp_path):
    patch = planted.matmul("y = y + (len(x) > 6)")
    (tmp_path / "patch.py").write_text(f"import mlx.core as mx{patch}")
    options = "--backend", "mlx", "--workaround", "patch.py", "--out", "bug"
    finished = gemmwatch("explain", f"{CASE},grad=none", *options)
    assert finished.code == 0 and "linear:m=7,n=1,k=1," in finished.out
    assert script_status(tmp_path) == 1
    assert "workaround=patch.py" in (tmp_path / "bug/report.md").read_text()
