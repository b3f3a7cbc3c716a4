"""Success has something behind it."""

import pytest

import planted
from command import Command
from planted import CASE

NVFP4 = "nvfp4:m=4,n=32,k=64,dtype=fp32,quantized=w"
UNREACHED = {
    "empty": "",
    "imports only": "import mlx.core as mx\nprint('patched')\nsaved = mx.matmul",
    "a module's method": "import mlx.nn as nn\nnn.Linear.__call__ = lambda self, x: x",
    "a guarded setting": "import mlx.core as mx\nif __name__ == '__main__':\n    mx.clear_cache()",
    "a guarded function": "import mlx.core as mx\ndef f(x, w): return x @ w\n"
    "if __name__ == '__main__':\n    mx.matmul = f",
    "through a neighbour": "import method",
}
REACHED = {
    "a setting": "import mlx.core as mx\nmx.set_cache_limit(0)",
    "a switch and a function": "import os\nos.environ['MLX_ENABLE_TF32'] = '0'\ndef f(): pass",
    "through a neighbour": "import function",
}


@pytest.fixture
def here(tmp_path, shared_cache):
    (tmp_path / "method.py").write_text(UNREACHED["a module's method"])
    (tmp_path / "function.py").write_text("import mlx.core as mx\nmx.matmul = lambda x, w: x @ w")
    return Command(tmp_path, shared_cache)


@pytest.mark.parametrize("source", UNREACHED.values(), ids=UNREACHED)
def test_a_patch_that_no_case_reaches_is_not_tested(here, source):
    (here.folder / "p.py").write_text(source)
    finished = here("check", CASE, "--backend", "mlx", "--workaround", "p.py")
    assert finished.code == 2 and "not tested" in finished.err and "All right" not in finished.out


@pytest.mark.parametrize("source", REACHED.values(), ids=REACHED)
def test_a_patch_that_takes_effect_is_judged(here, source):
    (here.folder / "p.py").write_text(source)
    assert here("check", CASE, "--backend", "mlx", "--workaround", "p.py").code == 0


@pytest.mark.parametrize("command", ["workarounds", "run", "compare", "bisect"])
@pytest.mark.slow
def test_every_command_refuses_an_unreached_patch(gemmwatch, index, command):
    names = [index.add_nightly(day) for day in range(2)]
    (gemmwatch.folder / "p.py").touch()
    builds = names if command in ("compare", "bisect") else []
    finished = gemmwatch(command, *builds, CASE, "--host", "night", "--workaround", "p.py")
    assert finished.code == 2 and "not tested" in finished.err


def test_op_drops_no_case_in_silence(here, refused):
    assert NVFP4 in refused(here("check", CASE, NVFP4, "--op", "linear"))
    (here.folder / "cases").write_text(f"{CASE}\n{NVFP4}\n")
    finished = here("check", "--cases", "cases", "--op", "linear", "--backend", "mlx")
    assert finished.code == 0 and "leaves out 1 of the 2 cases" in finished.err


def test_the_closing_line_says_what_was_not_judged(here):
    finished = here("check", CASE, f"{CASE},recipe=nvfp4", "--backend", "mlx")
    closing = finished.out.splitlines()[-1]
    assert closing.startswith("All right: 1 right, 1 unsupported")
    assert "torch is installed too, but was not checked (--backend torch-cpu)" in closing


def refusing(message):
    return planted.matmul(f"raise RuntimeError({message!r})")


def test_a_case_that_no_longer_runs_is_a_regression(gemmwatch, index):
    lacking = refusing("greater than the maximum allowed buffer size")
    names = [index.add_nightly(day, plant) for day, plant in enumerate(["", lacking, lacking, ""])]
    run = ("run", CASE, NVFP4, "--host", "night", "--fail-on", "new", "--build")
    assert gemmwatch(*run, names[0]).code == 0
    lost = gemmwatch(*run, names[1])
    assert lost.code == 1 and f"ran on {names[0]}" in lost.out and "1 lost" in lost.out
    assert "cases no longer run (lost" in gemmwatch("status").out
    assert gemmwatch(*run, names[2]).code == 0  # it is new only once
    assert gemmwatch(*run, names[3]).code == 0
    assert "(lost" not in gemmwatch("status").out
    for cases in ([CASE], [CASE, NVFP4]):
        assert gemmwatch("compare", *names[:2], *cases, "--host", "night").code == 1


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        (planted.WRONG, planted.WRONG, 0),
        (planted.WRONG, planted.IMPRECISE, 0),
        (planted.IMPRECISE, planted.WRONG, 1),
        ("", planted.IMPRECISE, 1),
    ],
    ids=["still wrong", "less wrong", "more wrong", "newly imprecise"],
)
@pytest.mark.slow
def test_compare_can_fail_on_regressions_alone(gemmwatch, index, before, after, code):
    command = ("compare", index.add_nightly(0, before), index.add_nightly(1, after), CASE)
    assert gemmwatch(*command, "--host", "night", "--fail-on", "new").code == code
    assert gemmwatch(*command, "--host", "night").code == 1
