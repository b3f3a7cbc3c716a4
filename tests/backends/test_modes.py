"""Modes on the real libraries. tests/mutation/test_modes.py plants faults in them."""

from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F

from backends.measuring import measured
from backends.scripting import ending, script_for
from gemmwatch.backends import torch_modes
from gemmwatch.backends.opening import open_backend
from gemmwatch.commands.explain.script import WRONG, Loop
from gemmwatch.records.record import CallPattern, Status
from mutation.modes.planting import Planted, installed
from mutation.modes.wrong import faults

LINEAR = "linear:m=21,n=8,k=16,dtype=bf16,bias=1"
COMPILED = f"{LINEAR},grad=none,mode=compile"
TORCH = open_backend("torch-cpu")
FAULTS = {fault.name: fault for fault in faults}
NO_FAULT = Planted("", "", "", "no fault", None)


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16"])
def test_autocast_narrows_fp32_operands_and_gives_every_gradient(dtype):
    id, real, seen = f"{LINEAR},mode=autocast".replace("bf16", dtype), F.linear, set()

    def linear(x, w, b):
        y = real(x, w, b)
        seen.add((w.dtype, y.dtype))
        return y

    with patch.object(F, "linear", linear):
        assert (record := measured(TORCH, id)).status is Status.OK, record
    assert seen == {(torch.float32, torch.float16 if dtype == "fp16" else torch.bfloat16)}
    assert set(record.errors) == {"y", "dx", "dw", "db"}
    assert ending(script_for(TORCH, id, "dw", {"gaussian": True})) is None


@pytest.mark.parametrize(
    ("id", "reason"),
    [
        (f"{LINEAR},mode=graph", "only on CUDA"),
        ("grouped_mm:m=8+8,n=8,k=8,dtype=bf16,mode=autocast", "leaves this op in fp32"),
        ("nvfp4:m=4,n=8,k=32,dtype=fp16,quantized=w,mode=autocast", "emulated"),
    ],
)
def test_a_mode_that_would_not_apply_is_unsupported(id, reason):
    record = measured(TORCH, id)
    assert record.status is Status.UNSUPPORTED
    assert reason in record.reason


def test_a_case_that_falls_back_to_eager_is_not_called_right():
    with installed(NO_FAULT, TORCH), torch.compiler.set_stance("force_eager"):
        record = measured(TORCH, COMPILED)
    assert record.status is Status.UNSUPPORTED
    assert "without compiling" in record.reason


def test_a_graph_break_is_not_called_right():
    broken = torch.compiler.disable(F.linear)
    with installed(NO_FAULT, TORCH), patch.object(F, "linear", broken):
        record = measured(TORCH, COMPILED)
    assert record.status is Status.UNSUPPORTED
    assert "one graph" in record.reason


@pytest.mark.parametrize(
    ("fault", "way"),
    [
        ("bias before a pointwise op", CallPattern.FUSED),
        ("rows of the first shape", CallPattern.RESHAPED),
    ],
)
def test_a_fault_says_which_program_shows_it_and_so_does_its_script(fault, way):
    def ends(variant):
        torch.compiler.reset()
        return ending(script_for(TORCH, COMPILED, "y", {"variant": variant}))

    with installed(FAULTS[fault], TORCH):
        assert [found.way for found in measured(TORCH, COMPILED).faults] == [way]
        assert ends(way).startswith(WRONG)
        assert ends(CallPattern.FRESH) is None


def test_a_script_captures_a_graph_and_replays_it_on_new_values():
    id = f"{LINEAR},mode=graph"
    with installed(NO_FAULT, TORCH):
        script = script_for(TORCH, id, "y", loop=Loop.UPDATED)
        assert ending(script) is None, script
    with installed(FAULTS["weight of the capture"], TORCH):
        assert ending(script).startswith(WRONG)


def test_mlx_compiles_each_variant_and_says_when_it_does_not():
    mx, id = pytest.importorskip("mlx.core"), f"{LINEAR},mode=compile"
    backend, real, traces = open_backend("mlx"), mx.addmm, []
    with patch.object(mx, "addmm", lambda *given: traces.append(None) or real(*given)):
        record = measured(backend, id)
    assert record.status is Status.OK, record
    assert len(traces) < record.calls / 3
    assert ending(script_for(backend, id, "dx", {"variant": CallPattern.RESHAPED})) is None
    mx.disable_compile()
    try:
        assert "turned off" in measured(backend, id).reason
    finally:
        mx.enable_compile()


def test_a_missing_toolchain_is_blamed_on_no_kernel():
    with patch.object(torch, "compile", side_effect=OSError("no g++")):
        assert torch_modes._compiler_failure.__wrapped__("cpu") == "OSError: no g++"


@pytest.mark.slow
def test_check_compiles_with_inductor_and_leaves_no_cache_behind(gemmwatch):
    (temporary := gemmwatch.folder / "tmp").mkdir()
    gemmwatch.variables["TMPDIR"] = str(temporary)
    document = gemmwatch.json("check", LINEAR, "--mode", "compile", "--backend", "torch-cpu")[1]
    [case] = document["cases"]
    assert (case["id"], case["status"]) == (f"{LINEAR},mode=compile", "ok")
    assert list(temporary.iterdir()) == []


@pytest.mark.slow
def test_only_check_with_a_mode_lists_its_sweep(gemmwatch):
    usual, asked = (
        gemmwatch("check", "--list", "--op", "fp8", *more).out.split()
        for more in ((), ("--mode", "compile"))
    )
    assert usual and not any("mode=" in id for id in usual)
    assert asked and all("mode=compile" in id for id in asked)
