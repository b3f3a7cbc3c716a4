import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from gemmwatch.commands.trace.output import as_text
from gemmwatch.commands.trace.trace import Trace
from gemmwatch.ops.ids import parse_id
from waiting import until

PROGRAMS = Path(__file__).parent / "programs"
ONE_CALL = (
    "import os, time, torch; torch.nn.functional.linear(torch.ones(2, 8), torch.ones(3, 8))\n"
)
ONE_CASE = "linear:m=2,n=3,k=8,dtype=fp32,grad=none"


def lines(gemmwatch):
    return (gemmwatch.folder / "cases.txt").read_text().splitlines()


def cases(gemmwatch):
    return [line for line in lines(gemmwatch) if not line.startswith("#")]


def script(gemmwatch, source, name="script.py"):
    (gemmwatch.folder / name).write_text(textwrap.dedent(source))
    return sys.executable, name


def run(gemmwatch, *command, **options):
    options = {"cwd": gemmwatch.folder, "env": gemmwatch.variables} | options
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_every_form_of_call_is_stated_or_owned_up_to_and_no_result_moves(gemmwatch):
    command = sys.executable, "-W", "ignore", PROGRAMS / "forms.py"
    traced = gemmwatch("trace", "--", *command)
    assert (traced.code, traced.out) == (0, run(gemmwatch, *command).stdout), traced.err
    assert cases(gemmwatch) == [
        "linear:m=2x5,n=3,k=8,dtype=fp32,bias=1,dy=scalar,grad=w",
        "linear:m=2x5,n=4,k=8,dtype=fp32,bias=1",
        "linear:m=vector,n=5,k=8,dtype=fp32,grad=none",
        "linear:m=3,n=6,k=8,dtype=fp32,bias=1,b=strided,grad=none,w=transposed,x=transposed",
        "linear:m=4,n=7,k=8,dtype=bf16,bias=1,dy=transposed",
        "linear:m=4,n=9,k=8,dtype=fp32,bias=1,grad=x",
        "linear:m=2x5,n=10,k=8,dtype=fp32,bias=1,grad=x,x=permuted",
        "linear:m=4,n=11,k=8,dtype=fp32,bias=1,grad=none",
        "linear:m=2,n=12,k=8,dtype=fp32,grad=none,x=padded  # not exact: x has strides (56, 1)",
        "linear:m=3,n=14,k=8,dtype=fp32,bias=1,grad=none",
        "linear:m=4,n=15,k=8,dtype=fp32,bias=1",
        "linear:m=4,n=17,k=8,dtype=fp32,bias=1  # not exact: the bias gets no gradient",
        "matmul:m=6,n=48,k=16,dtype=fp32,grad=none,w=transposed",
        "matmul:m=3,n=3,k=8,dtype=fp32,batch=4,grad=none,w=transposed",
        "matmul:m=3,n=8,k=3,dtype=fp32,batch=4,grad=none,out=contiguous",
        "matmul:m=6,n=16,k=16,dtype=fp32,beta=1,addend=n,grad=none,w=transposed",
        "matmul:m=6,n=16,k=32,dtype=fp32,beta=1,addend=n,grad=none,w=transposed",
        "linear:m=2,n=19,k=8,dtype=fp32,grad=none",
        "grouped_mm:m=3+0+7,n=16,k=8,dtype=fp32,spare=2",
        "grouped_mm:m=3+0+7,n=24,k=8,dtype=fp32,grad=none,w=transposed",
        "grouped_mm:m=3+0+7,n=32,k=8,dtype=fp32,form=wgrad",
        "grouped_mm:m=4+4+4,n=8,k=8,dtype=fp32,entry=batched,grad=none,w=transposed",
    ]
    assert [line for line in lines(gemmwatch) if "left out" in line] == [
        "# left out: linear in float64"
    ]
    coverage = "traced; not seen: products with a fused activation, linear in float64"
    assert all(text in traced.err for text in (coverage, "left out: linear in float64", "(56, 1)"))
    checked, found = gemmwatch.json("check", "--cases", "cases.txt")
    assert checked.code == 0 and [case["status"] for case in found["cases"]] == ["ok"] * 22
    assert coverage in checked.out


def test_a_program_sees_its_own_input_path_arguments_and_sitecustomize(gemmwatch):
    own = gemmwatch.folder / "own"
    own.mkdir()
    (own / "sitecustomize.py").write_text("MARK = 'mine'")
    source = """
        import sys, sitecustomize
        print(sys.stdin.read(), sitecustomize.MARK, sys.argv, sys.path, 'numpy' in sys.modules)
        sys.exit(7)
    """
    command = *script(gemmwatch, source), "--out", "--", "a b"
    gemmwatch.variables["PYTHONPATH"] += f"{os.pathsep}{own}"
    plain = run(gemmwatch, *command, input="typed")
    traced = run(
        gemmwatch, sys.executable, "-m", "gemmwatch", "trace", "--", *command, input="typed"
    )
    assert (traced.returncode, traced.stdout) == (7, plain.stdout) and "typed mine" in plain.stdout
    assert traced.stderr.startswith("gemmwatch trace: no calls were seen")
    assert "No watched process imported torch" in traced.stderr


def test_a_module_and_its_forked_and_spawned_children_are_traced(gemmwatch):
    source = """
        import importlib.util, subprocess, sys, threading
        assert importlib.util.find_spec("torch")
        import torch

        def call(n):
            return torch.nn.functional.linear(torch.ones(2, 8), torch.ones(n, 8))

        threading.Thread(target=call, args=[4]).start()
        list(torch.utils.data.DataLoader([5, 6], None, num_workers=2, collate_fn=call))
        subprocess.run([sys.executable, "-c", sys.argv[1]], check=True, cwd="/")
    """
    script(gemmwatch, source)
    traced = gemmwatch("trace", "--", sys.executable, "-m", "script", ONE_CALL)
    assert traced.code == 0, traced.err
    assert sorted(cases(gemmwatch)) == [ONE_CASE.replace("n=3", f"n={n}") for n in (3, 4, 5, 6)]


def test_the_call_that_kills_a_program_is_kept_and_the_signal_is_passed_on(gemmwatch):
    source = """
        import os, torch
        library = torch.library.Library("aten", "IMPL")
        library.impl("mm", lambda *operands: os.kill(os.getpid(), 9), "BackendSelect")
    """
    traced = gemmwatch("trace", "--", *script(gemmwatch, textwrap.dedent(source) + ONE_CALL))
    assert (traced.code, cases(gemmwatch)) == (-signal.SIGKILL, [ONE_CASE])


@pytest.mark.parametrize(
    ("number", "send"),
    [
        (signal.SIGINT, os.killpg),
        (signal.SIGKILL, os.killpg),
        (signal.SIGTERM, os.kill),
        pytest.param(signal.SIGINT, os.kill, marks=pytest.mark.slow),
    ],
)
def test_what_was_seen_survives_a_signal(gemmwatch, number, send):
    command = script(gemmwatch, ONE_CALL + "time.sleep(300)")
    with subprocess.Popen(
        [sys.executable, "-m", "gemmwatch", "trace", "--", *command],
        cwd=gemmwatch.folder,
        env=gemmwatch.variables | {"TMPDIR": str(gemmwatch.folder)},
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        until((gemmwatch.folder / "cases.txt").exists)
        send(process.pid, number)
        process.communicate()  # which ends only once the program, too, has closed the pipe
    assert (process.returncode, cases(gemmwatch)) == (-number, [ONE_CASE])


def test_endless_new_sizes_give_a_bounded_file_that_keeps_late_extremes(gemmwatch):
    source = """
        import torch
        torch.manual_seed(0)
        w, experts, x = torch.ones(3, 8), torch.ones(4, 8, 8), torch.ones(3000, 8)
        for step in range(1, 3000):
            torch.nn.functional.linear(x[:step], w)
            ends = torch.cat([torch.randperm(63)[:3].sort().values + 1, torch.tensor([64])]).int()
            ends[0] *= step < 2000
            torch._grouped_mm(x[:64], experts, ends)
    """
    traced = gemmwatch("trace", "--", *script(gemmwatch, source))
    sizes = [line.split(",")[0].split(":m=") for line in cases(gemmwatch)]
    assert [int(m) for op, m in sizes if op == "linear"] == [
        *range(1, 9),
        *(1 << power for power in range(4, 12)),
    ]
    assert [m.startswith("0+") for op, m in sizes if op == "grouped_mm"] == [False] * 8 + [True]
    assert "left out: further sizes" in traced.err and "left out: further group" in traced.err


def test_an_mlx_program_gives_cases_with_their_gradients_and_says_what_it_could_not_see(gemmwatch):
    source = """
        import mlx.core as mx, mlx.nn as nn
        layers = nn.Sequential(nn.Linear(8, 64, bias=False), nn.QuantizedLinear(64, 32, bias=False))
        x, ids = mx.ones((2, 8)), mx.array([2, 0, 2])
        mx.eval(nn.value_and_grad(layers, lambda: layers(x).square().sum())())
        mx.gather_mm(mx.ones((3, 1, 8)), mx.ones((4, 5, 8)).swapaxes(1, 2), rhs_indices=ids)
        mx.fast.scaled_dot_product_attention(*[mx.ones((1, 1, 4, 8))] * 3, scale=1)
        mx.qqmm(mx.ones((1, 32)), *mx.quantize(mx.ones((16, 32)), mode="nvfp4"))
    """
    traced = gemmwatch("trace", "--", *script(gemmwatch, source))
    assert sorted(cases(gemmwatch)) == [
        "affine:m=2,n=32,k=64,dtype=fp32,quantized=w,bits=4,group=64,grad=x",
        "grouped_mm:m=1+0+2+0,n=5,k=8,dtype=fp32,grad=none,shuffled=1",
        "matmul:m=2,n=64,k=8,dtype=fp32,grad=w,w=transposed",
        "nvfp4:m=1,n=16,k=32,dtype=fp32,quantized=xw,grad=none",
    ]
    assert "97.6% of matmul FLOPs were in calls of a kind that was traced" in traced.err
    assert gemmwatch("check", "--backend", "mlx", "--cases", "cases.txt").code == 0


def test_repeated_calls_all_count_and_a_new_layout_among_them_is_noticed(gemmwatch):
    source = """
        import torch
        x, w = torch.ones(4, 8), torch.ones(8, 8)
        with torch.no_grad():
            for rows in [x] * 8 + [x.t().contiguous().t(), x.double()]:
                torch.nn.functional.linear(rows, w.to(rows.dtype))
    """
    traced = gemmwatch("trace", "--", *script(gemmwatch, source))
    plain = "linear:m=4,n=8,k=8,dtype=fp32,grad=none"
    assert cases(gemmwatch) == [plain, f"{plain},x=transposed"] and "90% of matmul" in traced.err


def test_no_file_is_lost_and_a_missing_program_is_named(gemmwatch):
    path = gemmwatch.folder / "cases.txt"
    earlier = as_text(Trace({parse_id(ONE_CASE): ""}))
    for typed in (ONE_CASE, earlier.replace("m=2", "m=7")):
        path.write_text(typed)
        refused = gemmwatch("trace", "--", sys.executable, "-c", "print('ran')")
        assert (refused.code, refused.out, path.read_text()) == (2, "", typed)
        assert "is not an unedited trace" in refused.err
    path.write_text(earlier)
    assert "is left as it was" in gemmwatch("trace", "--", sys.executable, "-c", "1 / 0").err
    missing = gemmwatch("trace", "--", "train.py")
    assert missing.code == 2 and "try: python train.py" in missing.err
    assert path.read_text() == earlier


@pytest.mark.slow
def test_compiled_regions_give_their_library_calls_and_compile_as_they_would(gemmwatch):
    source = """
        import torch
        from torch._dynamo.utils import counters
        torch.manual_seed(0)
        inside, outside = torch.nn.Linear(8, 4), torch.nn.Linear(8, 3)

        @torch.compile(backend="aot_eager")
        def step(x):
            (inside(x).sum() + x.sum()).backward()

        step(outside(torch.ones(2, 8)).square().repeat(1, 3)[:, :8])
        print(inside.weight.grad, dict(counters["stats"]), dict(counters["frames"]))
    """
    command = script(gemmwatch, source)
    traced = gemmwatch("trace", "--", *command)
    assert (traced.code, traced.out) == (0, run(gemmwatch, *command).stdout), traced.err
    assert [line.partition(",dtype")[0] for line in cases(gemmwatch)] == [
        "matmul:m=2,n=4,k=8",
        "matmul:m=2,n=8,k=4",
        "matmul:m=4,n=8,k=2",
        "linear:m=2,n=3,k=8",
    ]


@pytest.mark.slow
def test_each_rank_of_torchrun_is_traced(gemmwatch):
    script(gemmwatch, ONE_CALL.replace("(3, 8)", "(3 + int(os.environ['RANK']), 8)"))
    torchrun = Path(sys.executable).with_name("torchrun")
    options = "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=0"
    traced = gemmwatch("trace", "--", torchrun, *options, "script.py")
    assert traced.code == 0, traced.err
    assert sorted(cases(gemmwatch)) == [ONE_CASE, ONE_CASE.replace("n=3", "n=4")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "task", "case"),
    [
        ("dense", "infer", "linear:m=1x1,n=1536,k=576,dtype=fp32,grad=none"),
        ("dense", "train", "linear:m=2x16,n=576,k=1536,dtype=fp32"),
        ("moe", "infer", ",n=96,k=64,dtype=fp32,grad=none"),
        ("moe", "train", ",n=64,k=48,dtype=fp32"),
    ],
)
def test_a_transformers_model_gives_cases_that_check(gemmwatch, kind, task, case):
    command = sys.executable, PROGRAMS / "models.py", kind, task
    traced = gemmwatch("trace", "--", *command)
    assert (traced.code, traced.out) == (0, run(gemmwatch, *command).stdout), traced.err
    assert any(line.partition(" ")[0].endswith(case) for line in cases(gemmwatch))
    assert len(cases(gemmwatch)) < 50
    assert gemmwatch("check", "--cases", "cases.txt").code == 0
