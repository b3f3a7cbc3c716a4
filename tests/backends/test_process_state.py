"""State that a sitecustomize sets, through the real command."""

import subprocess
import sys

import pytest

from command import ROOT

CASES = [
    *(f"linear:m=16,n=32,k=64,dtype={dtype},bias=1" for dtype in ("fp32", "bf16", "fp16")),
    "nvfp4:m=4,n=16,k=64,dtype=fp32,quantized=w",
    "nvfp4_quantize:m=4,k=32,dtype=fp32",
]
MODES = """
    import torch, warnings
    torch.set_grad_enabled(False)
    torch.autograd.set_detect_anomaly(True)
    torch.set_default_dtype(torch.float64)
    torch.set_default_device("meta")
    scopes = [torch.inference_mode(), torch.autocast("cpu")]
    for scope in scopes:
        scope.__enter__()
    warnings.simplefilter("error")
    plain = torch.nn.functional.linear
    torch.nn.functional.linear = lambda *given: warnings.warn("slow path") or plain(*given)
"""
FLUSH = "import torch\ntorch.set_flush_denormal(True)\n"
# Not every CPU has bf16 units, so this stands in for oneDNN's use of them.
MEDIUM = """
import torch
torch.set_float32_matmul_precision("medium")
plain = torch.nn.functional.linear
torch.nn.functional.linear = lambda x, w, b: plain(x.bfloat16().float(), w.bfloat16().float(), b)
"""


def checked(gemmwatch, *cases, backend="torch-cpu"):
    finished, found = gemmwatch.json("check", *cases, "--backend", backend)
    return finished, found["platform"]["switches"]


def test_modes_that_stop_or_change_a_case_are_undone(gemmwatch):
    gemmwatch.plant(MODES)
    finished, _ = checked(gemmwatch, *CASES)
    assert finished.code == 0, finished.out


@pytest.mark.parametrize("backend", ["torch-cpu", "mlx"])
def test_the_users_flushing_is_recorded_and_allowed_for(gemmwatch, backend):
    gemmwatch.plant(FLUSH)
    finished, switches = checked(gemmwatch, *CASES, backend=backend)
    assert (finished.code, switches["flush_denormal"]) == (0, "True"), finished.out


def test_the_users_precision_is_recorded_and_allowed_for(gemmwatch):
    gemmwatch.plant(MEDIUM)
    finished, switches = checked(gemmwatch, "linear:m=16,n=32,k=64,dtype=fp32,grad=none")
    assert (finished.code, switches["fp32_precision"]) == (0, "bf16"), finished.out


@pytest.mark.parametrize("setting", [FLUSH, MEDIUM], ids=["flushing", "precision"])
def test_the_same_as_the_librarys_own_default_is_a_finding(gemmwatch, setting):
    """A torch whose import ends with `setting`, under a sitecustomize that imports it."""
    gemmwatch.plant("import torch")
    (gemmwatch.folder / "planted/torch.py").write_text(
        "import os, sys\n"
        "sys.path.remove(here := os.path.dirname(__file__))\n"
        "del sys.modules['torch']\n"
        f"{setting}sys.path.insert(0, here)\n"
    )
    finished, _ = checked(gemmwatch, "linear:m=16,n=32,k=64,dtype=fp32,grad=none")
    assert finished.code == 1 and "precision" in finished.out, finished.out


WRITE_SCRIPT = """
import sys
sys.path.insert(0, {tests!r})
from backends.scripting import script_for
from gemmwatch.backends.opening import open_backend
print(script_for(open_backend("torch-cpu"), "linear:m=16,n=32,k=64,dtype=fp32", "dx"))
"""


def test_a_script_undoes_the_same_modes():
    def output(source):
        modes = "if True:" + MODES.partition("    warnings.simplefilter")[0]
        return subprocess.check_output([sys.executable, "-c", modes + source], text=True)

    assert output(output(WRITE_SCRIPT.format(tests=str(ROOT / "tests")))) == "right\n"
