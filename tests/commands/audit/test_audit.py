import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from waiting import until

MLX = "import os, sys, time, mlx.core as mx; mx.ones((2, 8)) @ mx.ones((8, 3))\n"
WRONG_MM = """
    import os, torch
    library = torch.library.Library("aten", "IMPL")
    right = torch.library.get_kernel("aten::mm", "CPU")
    def plant(condition):
        def mm(keys, x, w):
            return right.call_boxed(keys, x, w) * (1.01 if condition(x, w) else 1)
        library.impl("mm", mm, "CPU", with_keyset=True)
"""


def script(gemmwatch, *parts):
    (gemmwatch.folder / "script.py").write_text("".join(map(textwrap.dedent, parts)))
    return sys.executable, "-W", "ignore", "script.py"


def audit(gemmwatch, *command, options=(), **variables):
    finished = gemmwatch("audit", "--json", "out.json", *options, "--", *command, **variables)
    return finished, json.loads((gemmwatch.folder / "out.json").read_text())


def test_the_first_wrong_call_is_named_in_a_program_that_has_only_torch(gemmwatch):
    without = "import sys; sys.modules.update(dict.fromkeys(['numpy', 'ml_dtypes', 'gemmwatch']))"
    source = """
        plant(lambda x, w: w.shape[1] == 3)
        model = torch.nn.ModuleDict({"head": torch.nn.Linear(8, 3, bias=False)})
        torch.nn.init.ones_(model.head.weight)
        if not (child := os.fork()):
            torch.ones(2, 8) @ torch.ones(8, 5)
            os._exit(0)
        os.waitpid(child, 0)
        for step in range(3):
            y = model.head(torch.full((2, 8), 12345.0))
        print("done")
    """
    finished, found = audit(gemmwatch, *script(gemmwatch, without, WRONG_MM, source))
    case = "matmul:m=2,n=3,k=8,dtype=fp32,grad=none,w=transposed"
    assert (finished.code, finished.out) == (1, "done\n"), finished.err
    for text in (
        "mm is wrong in head (Linear) at step 1",
        "script.py:18: y = model.head(",
        "6 wrong elements of 6, in rows 0-1 and columns 0-2",
        "y[0, 0]: got 99747.6016, wanted 98760 ±",
        "wrong in 3 of 3 judged calls",
        "Its case passes alone",
    ):
        assert text in finished.err
    last = finished.err.splitlines()[-1]
    assert last == f"next: gemmwatch explain {case} --backend torch-cpu --out bug"
    assert (found["coverage"], found["judged_calls"]) == (1, 4)
    assert [(it["case"], it["passes_alone"]) for it in found["findings"]] == [(case, True)]
    # Without --out, no value is stored.
    assert {path.name for path in gemmwatch.folder.iterdir()} <= {
        "script.py",
        "out.json",
        "timing.lock",
    }
    assert "98760" not in json.dumps(found) and "99747" not in json.dumps(found)


def test_a_right_program_keeps_its_input_and_output(gemmwatch):
    command = script(gemmwatch, MLX, "print(sys.stdin.read(), sys.argv[1:])")
    finished = subprocess.run(
        [sys.executable, "-m", "gemmwatch", "audit", "--", *command, "--json"],
        cwd=gemmwatch.folder,
        env=gemmwatch.variables,
        input="typed",
        capture_output=True,
        text=True,
    )
    assert (finished.returncode, finished.stdout) == (0, "typed ['--json']\n")
    assert "No wrong call" in finished.stderr and "100% of matmul FLOPs" in finished.stderr


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("pass", "No watched process imported torch or MLX"),
        ("import mlx.core", "No call was judged"),
        (MLX + "sys.exit(7)", "failed with exit code 7"),
        pytest.param(MLX + "os.kill(os.getpid(), 9)", "killed by SIGKILL", marks=pytest.mark.slow),
    ],
)
def test_no_verdict_exits_2(gemmwatch, source, why):
    finished, found = audit(gemmwatch, *script(gemmwatch, source))
    assert (finished.code, found["findings"]) == (2, []) and why in finished.err


@pytest.mark.slow
def test_an_interrupt_in_the_middle_of_judging_ends_the_program_and_keeps_the_finding(gemmwatch):
    source = """
        right = mx.matmul
        mx.matmul = lambda a, b: right(a, b) + 1
        for step in range(10**9):
            mx.matmul(mx.ones((2, 8)), mx.ones((8, 3)))
            open("started", "w").close()
    """
    with subprocess.Popen(
        [
            sys.executable,
            "-m",
            "gemmwatch",
            "audit",
            "--all",
            "--",
            *script(gemmwatch, MLX, source),
        ],
        cwd=gemmwatch.folder,
        env=gemmwatch.variables,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        until((gemmwatch.folder / "started").exists)
        os.killpg(process.pid, signal.SIGINT)
        err = process.communicate()[1]
    assert process.returncode == 1 and "KeyboardInterrupt" in err and "First, matmul is" in err


@pytest.mark.slow
def test_an_exception_from_the_programs_own_signal_handler_is_not_swallowed(gemmwatch):
    source = """
        import signal
        def expire(*given):
            raise TimeoutError
        signal.signal(signal.SIGALRM, expire)
        for attempt in range(20):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.003)
                for step in range(20_000):
                    mx.ones((2, 8)) @ mx.ones((8, 3))
                sys.exit("it was swallowed")
            except TimeoutError:
                pass
    """
    finished, found = audit(gemmwatch, *script(gemmwatch, MLX, source), options=["--all"])
    assert (finished.code, found["not_seen"]) == (0, []), finished.err


def test_a_folder_with_other_files_is_refused_before_the_program_runs(gemmwatch):
    command = script(gemmwatch, "print('ran')")
    for out, why in ((".", "holds script.py"), ("script.py", "cannot write to script.py")):
        finished = gemmwatch("audit", "--out", out, "--", *command)
        assert (finished.code, finished.out) == (2, "") and why in finished.err


@pytest.mark.slow
def test_the_wrong_rank_of_torchrun_is_named(gemmwatch):
    source = """
        torch.distributed.init_process_group("gloo")
        plant(lambda x, w: os.environ["RANK"] == "1")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 3, bias=False))
        model(torch.randn(2, 8)).sum().backward()
    """
    script(gemmwatch, WRONG_MM, source)
    torchrun = Path(sys.executable).with_name("torchrun")
    finished, found = audit(
        gemmwatch,
        torchrun,
        "--standalone",
        "--nproc-per-node=2",
        "--local-addr=127.0.0.1",
        "script.py",
    )
    assert (finished.code, found["judged_calls"]) == (1, 4), finished.err
    assert [(it["ranks"], it["place"]["backward"]) for it in found["findings"]] == [
        ([1], False),
        ([1], True),
    ]


@pytest.mark.slow
def test_compiled_code_compiles_as_it_would_and_its_library_calls_are_judged(gemmwatch):
    source = """
        import sys, torch
        from torch._dynamo.utils import counters
        library = torch.library.Library("aten", "IMPL")
        def mm(x, w, out):
            return out.copy_(torch.bmm(x[None], w[None])[0] + (out.shape[1] == 24))
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(16, 24, False), torch.nn.Linear(24, 8, False))
        def step(x):
            y = model(x)
            torch._dynamo.graph_break()
            return torch.compiler.disable(lambda y: y @ y.t())(y).sum()
        compiled = torch.compile(step, dynamic=True)
        compiled(torch.randn(4, 16)).backward()
        library.impl("mm.out", mm, "CPU")
        print(compiled(torch.randn(5, 16)), dict(counters["stats"]), dict(counters["frames"]))
        with torch.no_grad(), torch._inductor.config.patch(
            freezing=True, max_autotune=True, max_autotune_gemm_backends="CPP"
        ):
            torch.compile(torch.nn.Linear(32, 32, False).eval())(torch.randn(4, 32))
    """
    command = script(gemmwatch, source)
    finished, found = audit(gemmwatch, *command)
    alone = subprocess.check_output(command, cwd=gemmwatch.folder, text=True)
    assert (finished.code, finished.out) == (1, alone), finished.err
    place = found["findings"][0]["place"]
    assert (place["layer"], place["source"]) == ("0 (Linear)", "def step(x):")
    assert "not seen: 1 generated kernel" in finished.err
