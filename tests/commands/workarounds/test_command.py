"""`gemmwatch workarounds`, on planted reports and on real MLX releases."""

import pytest

from command import ROOT
from mutation.test_planted_reports import PLANT

M5 = "linear:m=2x13,n=16,k=16,dtype=bf16"
LONG = "linear:m=1,n=16,k=320,dtype=fp32,bias=1"
AFTER_BACKWARD = "linear:m=32,n=32,k=128,dtype=fp32"
EMPTY = "grouped_mm:m=5+0+3,n=16,k=16,dtype=bf16"
SUMS = "nvfp4:m=4,n=32,k=8192,dtype=bf16,quantized=w"


def judged(gemmwatch, *arguments, code=0):
    finished, found = gemmwatch.json("workarounds", *arguments)
    assert finished.code == code, finished
    [workaround] = found["workarounds"]
    return finished.out, workaround


def on_planted(gemmwatch, fault, name, *cases):
    gemmwatch.plant(PLANT.format(tests=str(ROOT / "tests"), name=fault))
    return judged(gemmwatch, "--backend", "torch-cpu", "--workaround", name, *cases)


@pytest.mark.parametrize(
    ("fault", "name", "cases"),
    [
        ("M5", "flatten_input", [M5]),
        ("RDNA2", "linear_through_mm", [LONG]),
        ("B200", "zero_empty_expert_gradients", [EMPTY, f"{EMPTY},form=wgrad"]),
    ],
)
@pytest.mark.slow
def test_each_report_s_workaround_cures_it_at_a_measured_cost(gemmwatch, fault, name, cases):
    _, found = on_planted(gemmwatch, fault, name, *cases)
    assert (found["verdict"], found["traded"]) == ("needed", [])
    assert [(case["id"], case["with"]) for case in found["costs"]] == [(id, "ok") for id in cases]
    assert all(case["without"].startswith("wrong") and case["ratio"] for case in found["costs"])


def test_bf16_then_upcast_is_needed_and_its_verdict_shows_the_trade(gemmwatch):
    out, found = on_planted(gemmwatch, "ROCM", "bf16_then_upcast", AFTER_BACKWARD)
    [traded] = found["traded"]
    assert "NEEDED, and it trades accuracy away" in out
    assert "structure" in traded["without"] and "structure" not in traded["with"]
    assert traded["errors"][1] > 2**15  # bf16 has 16 bits fewer


@pytest.mark.slow
def test_the_workaround_for_another_fault_does_not_help(gemmwatch):
    assert on_planted(gemmwatch, "M5", "linear_through_mm", M5)[1]["verdict"] == "does not help"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "name"),
    [
        ("M5", "flatten_input"),
        ("RDNA2", "linear_through_mm"),
        ("ROCM", "bf16_then_upcast"),
        ("B200", "zero_empty_expert_gradients"),
    ],
)
def test_over_the_whole_sweep_each_is_needed_and_breaks_nothing(gemmwatch, fault, name):
    out, found = on_planted(gemmwatch, fault, name)
    assert found["verdict"] == "needed", out


@pytest.mark.slow
def test_on_a_right_build_none_is_needed_and_none_breaks_anything(gemmwatch):
    finished, found = gemmwatch.json("workarounds", "--backend", "torch-cpu")
    assert [each["verdict"] for each in found["workarounds"]] == ["not needed"] * 4, finished


def test_fp32_is_needed_on_mlx_0_32_4_and_the_history_says_since_when_it_is_not(gemmwatch):
    _, before = judged(gemmwatch, SUMS, "--host", "mlx", "--build", "0.32.4")
    assert (before["name"], before["verdict"]) == ("nvfp4_in_fp32", "needed")
    without, with_it = before["costs"][0]["errors"]
    assert without > 10 and with_it < 1.1
    gemmwatch("run", SUMS, "--host", "mlx", "--build", "0.32.4")
    out, after = judged(gemmwatch, SUMS, "--host", "mlx", "--build", "0.32.5")
    assert (after["since"], after["last_needed"]) == ("0.32.5", "0.32.4")
    assert "NO LONGER NEEDED since 0.32.5" in out


@pytest.mark.slow
def test_a_user_s_patch_that_drops_the_bias_breaks_something_else(gemmwatch):
    (gemmwatch.folder / "my patch.py").write_bytes(
        b"\xef\xbb\xbfimport torch\r\n"
        b"torch.nn.functional.linear = lambda x, w, b=None: x @ w.t()\r\n"
    )
    out, found = on_planted(gemmwatch, "M5", "my patch.py", M5, LONG)
    assert found["verdict"] == "breaks something else"
    assert [[case["id"] for case in found[name]] for name in ("fixed", "broken")] == [[M5], [LONG]]
    assert "my patch.py: BREAKS SOMETHING ELSE" in out
    assert not (gemmwatch.folder / "__pycache__").exists()


def test_a_patch_that_no_case_reaches_is_not_said_to_be_useless(gemmwatch):
    (gemmwatch.folder / "patch.py").write_text(
        "import mlx.core as mx\ndef apply():\n    mx.matmul = lambda x, w: x @ w\n"
    )
    case = "linear:m=4,n=8,k=8,dtype=fp32"
    out, found = judged(gemmwatch, case, "--backend", "mlx", "--workaround", "patch.py", code=2)
    assert (found["verdict"], "no case ran its code" in out) == ("not tested", True)
    with (gemmwatch.folder / "patch.py").open("a") as patch:
        patch.write("apply()\n")
    _, found = judged(gemmwatch, case, "--backend", "mlx", "--workaround", "patch.py")
    assert found["verdict"] == "not needed"


def test_a_known_fault_counts_against_a_user_s_patch_only_if_its_case_is_named(gemmwatch):
    gemmwatch.clone_suite()
    for file in [*gemmwatch.folder.glob("[bc]*/**/*.py")]:
        if file.stem != "mlx_addmm_rejects_empty_k":
            file.unlink()
    sweep = "def cases(scale): return ['linear:m=4,n=8,k=8,dtype=fp32']"
    (gemmwatch.folder / "correctness" / "linear.py").write_text(sweep)
    patch = "import mlx.core as mx\nmx.matmul = lambda x, w: x @ w"
    (gemmwatch.folder / "patch.py").write_text(patch)
    options = "--backend", "mlx", "--workaround", "patch.py"
    out, found = judged(gemmwatch, *options)
    assert (found["verdict"], found["unhelped"]) == ("not needed", [])
    assert "with it and without it: mlx-addmm-rejects-empty-k" in out
    cases = "linear:m=2x3,n=4,k=0,dtype=fp32,bias=1", "linear:m=4,n=8,k=8,dtype=fp32"
    assert judged(gemmwatch, *cases, *options)[1]["verdict"] == "does not help"


@pytest.mark.parametrize(
    ("name", "source", "said"),
    [
        ("flaten_input", None, "did you mean 'flatten_input'"),
        ("gone.py", None, "cannot read the workaround gone.py"),
        ("patch.py", "def linear(:", "patch.py is not Python source"),
        ("patch.py", "import absent", "cannot be applied: ModuleNotFoundError"),
        ("patch.py", "raise SystemExit(0)", "cannot be applied: SystemExit"),
        ("patch.py", "import os; os.abort()", "cannot be applied: killed by SIGABRT"),
    ],
)
def test_a_patch_that_cannot_be_applied_is_exit_2(gemmwatch, name, source, said):
    if source:
        (gemmwatch.folder / name).write_text(source)
    for command in ("check", "workarounds"):
        finished = gemmwatch(command, LONG, "--backend", "mlx", "--workaround", name)
        assert (finished.code, said in finished.err) == (2, True), finished
