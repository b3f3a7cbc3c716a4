"""A command buffer that Metal aborts is the machine's trouble, unless Metal blames the kernel."""

import pytest

import planted
from planted import CASE

CHECK = ("check", "--backend", "mlx", CASE)
WATCHDOG = (
    "Impacting Interactivity (0000000e:kIOGPUCommandBufferCallbackErrorImpactingInteractivity)"
)
PAGE_FAULT = "Caused GPU Address Fault Error (0000000b:kIOGPUCommandBufferCallbackErrorPageFault)"
PRINTS = "os.write(2, b'Error: command buffer exited with error status.\\n\\t{}\\n'); y = y * 0"
RAISES = "raise RuntimeError('[METAL] Command buffer execution failed: {}.')"
DIES = "os.write(2, b'libc++abi: [METAL] Command buffer execution failed: {}\\n'); os.abort()"

# torch on the CPU, of which nothing is written once the abort has come in the first process.
SILENT = """
import os, torch
from gemmwatch.backends.torch_mps import TorchMps
from gemmwatch.devices import metal
TorchMps.type, torch.mps.synchronize = "cpu", lambda: None
torch.backends.mps.is_available, torch.backends.mps.get_name = lambda: True, lambda: "Apple M2"
metal.supports_apple_family = lambda family: family <= 8
def linear(x, w, b):
    torch.Tensor.fill_ = lambda self, value: self
    return torch.zeros(len(x), len(w))
if not os.path.exists("aborted"):
    open("aborted", "w").close()
    torch.nn.functional.linear = linear
"""


def plant(gemmwatch, body):
    gemmwatch.plant("import mlx.core as mx" + planted.matmul(body))


def test_one_abort_is_tried_again_and_leaves_no_finding(gemmwatch):
    once = "if not os.path.exists('aborted'): open('aborted', 'w').close(); "
    plant(gemmwatch, once + PRINTS.format(WATCHDOG))
    finished, written = gemmwatch.json(*CHECK)
    assert (finished.code, written["cases"][0]["status"]) == (0, "ok"), finished
    assert "Metal aborted a command buffer; trying it again" in finished.err


@pytest.mark.parametrize(
    "body", [pytest.param(RAISES, marks=pytest.mark.slow), DIES], ids=["raises", "dies"]
)
def test_aborts_that_go_on_are_no_verdict(gemmwatch, body):
    plant(gemmwatch, body.format(WATCHDOG))
    finished = gemmwatch(*CHECK)
    assert finished.code == 2, finished
    assert "the machine may be to blame" in " ".join((finished.out + finished.err).split())


def test_a_page_fault_is_the_builds_crash(gemmwatch):
    plant(gemmwatch, PRINTS.format(PAGE_FAULT))
    finished, written = gemmwatch.json(*CHECK)
    assert (finished.code, written["cases"][0]["status"]) == (1, "crashed"), finished


@pytest.mark.slow
def test_an_abort_that_torch_keeps_quiet_about_is_not_a_wrong_result(gemmwatch):
    gemmwatch.plant(SILENT)
    finished, written = gemmwatch.json("check", "--backend", "torch-mps", CASE)
    assert (finished.code, written["cases"][0]["status"]) == (0, "ok"), finished
    assert "Metal aborted a command buffer; trying it again" in finished.err
