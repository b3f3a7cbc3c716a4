"""Misbehaving kernels, planted under real MLX, through the real command."""

import os
import signal

import psutil
import pytest

import planted
from waiting import until, workers_of


def case(m):
    return f"linear:m={m},n=8,k=8,dtype=fp32,grad=none"


def plant(gemmwatch, action, when="x.shape[0] == 3"):
    gemmwatch.plant(f"""
        import ctypes, os, time
        import mlx.core as mx
        real, seen = mx.matmul, []
        def matmul(x, w):
            y = real(x, w)
            if {when}:
                {action}
            seen.append(x.shape[0])
            return y
        mx.matmul = matmul
    """)


def check(gemmwatch, *sizes, options=()):
    finished, found = gemmwatch.json("check", "--backend", "mlx", *map(case, sizes), *options)
    return finished, found["cases"]


@pytest.mark.parametrize(
    ("action", "reason", "stderr"),
    [
        ("print('last words', flush=True); ctypes.string_at(0)", "SIGSEGV", "last words"),
        ("os.abort()", "SIGABRT", "matmul"),
        ("os.kill(os.getpid(), 9)", "lack of memory", ""),
        ("os._exit(0)", "exited with status 0", ""),
        ("raise KeyError('odd')", "KeyError: 'odd'", "in matmul"),
        ("raise NotImplementedError('NYI')", "NotImplementedError", "in matmul"),
    ],
)
def test_a_crash_is_recorded_with_its_cause_and_the_run_goes_on(gemmwatch, action, reason, stderr):
    plant(gemmwatch, action)
    finished, cases = check(gemmwatch, 2, 3, 4)
    assert [found["status"] for found in cases] == ["ok", "crashed", "ok"]
    assert reason in cases[1]["reason"]
    assert stderr in cases[1]["stderr"]
    assert str(gemmwatch.folder) not in cases[1]["stderr"]
    assert finished.code == (2 if cases[1]["infra"] else 1)
    assert cases[1]["infra"] == (reason == "lack of memory")


def test_a_hang_is_a_crash_that_shows_where_it_hung(gemmwatch):
    plant(gemmwatch, "time.sleep(600)")
    _, cases = check(gemmwatch, 3, 4, options=["--timeout", 3])
    assert [found["status"] for found in cases] == ["crashed", "ok"]
    assert cases[0]["reason"].startswith("hung")
    assert "in matmul" in cases[0]["stderr"]


def test_a_kernel_that_floods_stdout_is_judged_as_usual(gemmwatch):
    plant(gemmwatch, "os.write(1, b'{\"record\": 1}\\n' * 4000); print('x' * 3_000_000)")
    finished, cases = check(gemmwatch, 3)
    assert (finished.code, cases[0]["status"]) == (0, "ok")


def test_a_failure_that_needs_an_earlier_case_is_reported_as_that_sequence(gemmwatch):
    plant(gemmwatch, "y = y + 1", when="x.shape[0] == 3 and 5 in seen")
    finished, cases = check(gemmwatch, 2, 4, 5, 3, 6)
    assert [found["status"] for found in cases] == ["ok", "ok", "ok", "wrong", "ok"]
    assert (cases[3]["alone"], cases[3]["after"]) == (False, [case(5)])
    sequence = f"{case(5)}/{case(3)}"
    assert f"gemmwatch explain {sequence}" in finished.out
    _, found = gemmwatch.json("check", "--backend", "mlx", sequence)
    assert found["cases"][0]["faults"][0]["step"] == 1


def test_a_sequence_starts_in_a_fresh_worker(gemmwatch):
    plant(gemmwatch, "y = y + 1", when="x.shape[0] == 3 and 5 in seen")
    assert gemmwatch("check", "--backend", "mlx", case(5), f"{case(2)}/{case(3)}").code == 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_no_worker_outlives_the_command_even_when_stuck_in_native_code(gemmwatch, number):
    plant(gemmwatch, "open('stuck', 'w').close(); ctypes.PyDLL(None).sleep(600)", when="True")
    process = gemmwatch.start("check", "--backend", "mlx", "--op", "linear")
    until((gemmwatch.folder / "stuck").exists)
    workers = workers_of(process)
    assert workers
    os.kill(process.pid, number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode not in (0, 1)
    until(lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers))


def test_a_framework_that_fails_to_import_is_exit_2_with_its_error(gemmwatch):
    broken = gemmwatch.folder / "broken" / "mlx"
    broken.mkdir(parents=True)
    (broken / "__init__.py").write_text("raise ImportError('libmlx.so: cannot open')")
    path = f"{gemmwatch.variables['PYTHONPATH']}{os.pathsep}{broken.parent}"
    finished = gemmwatch("check", "--backend", "mlx", PYTHONPATH=path)
    assert finished.code == 2
    assert "libmlx.so: cannot open" in finished.err


def test_a_crash_in_a_batch_of_another_size_says_so(gemmwatch):
    gemmwatch.plant(f"import mlx.core as mx\n{planted.matmul('len(x) == 1 and os.abort()')}")
    for rows, elsewhere in ((4, True), (1, False)):
        finished = gemmwatch("check", f"linear:m={rows},n=8,k=8,dtype=fp32", "--backend", "mlx")
        assert (finished.code, "did not crash at its own size" in finished.out) == (1, elsewhere)
