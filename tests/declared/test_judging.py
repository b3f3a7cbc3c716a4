"""`check` and `assert_correct`, in this process."""

import ctypes
import gc
import random
import subprocess
import sys
import textwrap
import time
import warnings
from unittest import SkipTest

import numpy as np
import pytest
import torch

import gemmwatch
from declared import right_kernels, wrong_kernels
from gemmwatch import CannotRun

CASE = "linear:m=3,n=8,k=32,dtype=fp32"


def test_a_failure_is_shrunk_inside_the_limits():
    with pytest.raises(AssertionError, match=r"WRONG +linear:m=17,n=8,k=288,dtype=bf16") as raised:
        gemmwatch.assert_correct(wrong_kernels.drops_the_odd_stage)
    assert "not tried" in str(raised.value)


def test_check_returns_what_assert_correct_raises():
    ids = ["linear:m=40,n=16,k=800,dtype=bf16", "linear:m=4,n=16,k=800,dtype=bf16"]
    found = gemmwatch.check(wrong_kernels.drops_the_odd_stage, ids)
    assert (len(found), found.ok, found.ran) == (1, False, 2)
    assert found.complete and found.smallest == "linear:m=17,n=8,k=288,dtype=bf16,grad=none"
    assert gemmwatch.check(right_kernels.aligned, ids) == []


@pytest.mark.parametrize(
    ("kernel", "case", "hint"),
    [
        (wrong_kernels.uses_tf32_unasked, CASE, 'allow=["tf32"]'),
        (
            gemmwatch.kernel(multiple_of={"k": 64})(lambda x, w: right_kernels.split_k(x, w)),
            "linear:m=8,n=8,k=256,dtype=bf16",
            'allow=["split_k"]',
        ),
        (wrong_kernels.truncates_its_result, "linear:m=1,n=8,k=8,dtype=bf16", None),
    ],
)
def test_an_allowance_is_named_only_if_it_explains_the_failure(kernel, case, hint):
    text = str(gemmwatch.check(kernel, case))
    assert "wrong precision" in text
    assert hint in text if hint else "allow=" not in text


def test_a_declared_allowance_is_granted():
    gemmwatch.assert_correct(right_kernels.tf32, CASE)


def test_an_exception_is_a_finding_with_the_kernels_own_line():
    def raising(x, w):
        if len(x) > 4:
            raise RuntimeError("no tile for so many rows")
        return x @ w.T

    text = str(gemmwatch.check(raising, "linear:m=40,n=8,k=8,dtype=fp32"))
    assert "CRASHED  linear:m=5,n=1,k=1," in text and "in raising" in text


def test_a_result_that_is_no_tensor_is_called_that():
    assert "must return a Tensor, not ndarray" in str(
        gemmwatch.check(lambda x, w: (x @ w.T).numpy(), CASE)
    )


def test_a_declined_case_is_never_counted_as_right():
    def picky(x, w):
        if len(x) == 3:
            raise NotImplementedError("three rows")
        return x @ w.T

    other = "linear:m=4,n=8,k=32,dtype=fp32"
    found = gemmwatch.assert_correct(picky, [CASE, other])
    assert found.ran == 1 and "not run (1 case): the kernel declines it" in str(found)
    with pytest.raises(CannotRun, match=r"nothing of picky was judged.*three rows"):
        gemmwatch.assert_correct(picky, [CASE, f"{CASE},x=padded"])
    with pytest.raises(SkipTest, match="three rows"):
        gemmwatch.assert_correct(picky, [CASE])


def test_a_budget_is_kept_by_a_kernel_that_pays_for_each_tile():
    @gemmwatch.kernel(dtypes="fp32", ranges={"m": (1, 64)}, multiple_of={"n": 64, "k": 64})
    def slow(x, w):
        time.sleep(w.numel() / 64**2 * 1e-3)
        return x @ w.T

    found = gemmwatch.assert_correct(slow, budget=1.5)
    assert found.ran and not found.complete
    assert found.seconds < 15  # the whole sweep would sleep for minutes


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"budget": 0}, "budget should be a positive number"),
        ({"scale": "huge"}, "unknown scale"),
        ({"cases": []}, "the list of cases is empty"),
        ({"cases": [3]}, "neither a case nor an id"),
        ({"cases": "linear:m=1,n=8,k=33,dtype=bf16"}, "k must be a multiple of 32"),
        ({"cases": "linear:m=1,n=8,k=32,dtype=bf16,grad=x"}, "grad must be none"),
    ],
)
def test_bad_arguments(arguments, problem):
    with pytest.raises(CannotRun, match=problem):
        gemmwatch.check(right_kernels.aligned, **arguments)


def state():
    return {
        "grad": (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        "anomaly": torch.is_anomaly_enabled(),
        "defaults": (torch.get_default_dtype(), torch.empty(0).device),
        "autocast": torch.is_autocast_enabled("cpu"),
        "deterministic": torch.is_deterministic_algorithms_warn_only_enabled(),
        "threads": torch.get_num_threads(),
        "random": (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]),
        "numpy": np.geterr(),
        "warnings": list(warnings.filters),
        "collector": gc.isenabled(),
    }


@pytest.fixture
def unusual_process():
    torch.set_default_dtype(torch.float64)
    torch.set_default_device("meta")
    torch.use_deterministic_algorithms(True)
    with (
        warnings.catch_warnings(record=True),
        torch.autograd.set_detect_anomaly(True),
        np.errstate(all="raise"),
        torch.inference_mode(),
        torch.autocast("cpu"),
    ):
        yield
    torch.set_default_dtype(torch.float32)
    torch.set_default_device(None)
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
def test_the_process_is_left_as_it_was_found(unusual_process, error):
    @gemmwatch.kernel(grad=True)
    def noisy(x, w):
        warnings.warn("a warning is no crash", UserWarning, stacklevel=1)
        torch.rand(1), random.random(), np.random.rand()
        if error:
            raise error
        return x @ w.T

    before = state()
    if error:
        with pytest.raises(error):
            gemmwatch.assert_correct(noisy, CASE)
    else:
        assert gemmwatch.assert_correct(noisy, CASE).records[0].errors.keys() == {"y", "dx", "dw"}
    assert state() == before


@pytest.mark.skipif(sys.platform != "linux", reason="glibc's malloc")
def test_new_memory_is_not_poisoned_afterwards():
    gemmwatch.assert_correct(right_kernels.bare, CASE)
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    block = libc.malloc(1 << 26)  # fresh pages from the system, which hold zeros
    assert ctypes.string_at(block + (1 << 25), 8) == bytes(8)
    libc.free(ctypes.c_void_p(block))


@pytest.mark.slow
def test_code_without_a_file_as_in_a_notebook():
    cell = """
        import mlx.core as mx, gemmwatch, sys
        def made(extra):
            return lambda x, w: x @ w.T + extra
        print(gemmwatch.check(made(0), sys.argv[1]).ok, gemmwatch.check(made(1), sys.argv[1]).ok)
        print("torch" in sys.modules)
    """
    command = [sys.executable, "-c", textwrap.dedent(cell), CASE]
    assert subprocess.check_output(command, text=True).split() == ["True", "False", "False"]


@pytest.mark.slow
def test_pytest_names_each_case(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        textwrap.dedent("""
            import gemmwatch, mlx.core as mx, pytest

            @gemmwatch.kernel("linear", dtypes=["fp32"], multiple_of={"k": 32}, contiguous=True)
            def mine(x, w):
                if len(x) == 2:
                    raise NotImplementedError
                return mx.matmul(x, w.T) + (len(x) == 1)

            @pytest.mark.parametrize("case", [c for c in gemmwatch.cases(mine) if c.rows < 4][:30])
            def test_mine(case):
                gemmwatch.assert_correct(mine, case)
        """)
    )
    command = [sys.executable, "-m", "pytest", "-v", "--tb=short"]
    lines = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True
    ).stdout.splitlines()
    for rows, outcome in ((1, "FAILED"), (2, "SKIPPED"), (3, "PASSED")):
        own = [
            line for line in lines if line.startswith(f"test_mine.py::test_mine[linear:m={rows},")
        ]
        assert own and all(outcome in line for line in own)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", wrong_kernels.KERNELS)
def test_each_wrong_kernel_is_caught(kernel):
    with pytest.raises(AssertionError, match="WRONG"):
        gemmwatch.assert_correct(kernel)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", right_kernels.KERNELS)
def test_no_right_kernel_raises_an_alarm(kernel):
    assert gemmwatch.assert_correct(kernel).ran > 500
