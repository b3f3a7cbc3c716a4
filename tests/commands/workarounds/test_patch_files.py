"""What an application does with a patch file that the suite's cases do not."""

import ast
import runpy
import sys

import pytest
import torch
import torch.nn.functional as F

from backends.te_release import Release, module_of
from command import ROOT
from gemmwatch.suite.loading import Suite
from gemmwatch.suite.workarounds import built_in

PATCHES = built_in(ROOT)


@pytest.fixture
def apply(monkeypatch):
    monkeypatch.setattr(F, "linear", F.linear)
    monkeypatch.setattr(torch, "_grouped_mm", torch._grouped_mm)
    return lambda name: runpy.run_path(PATCHES[name].path)


def test_reports_and_patch_files_name_each_other_and_the_files_stand_alone():
    assert {name for report in Suite(ROOT).reports for name in report.workarounds} == {*PATCHES}
    for patch in PATCHES.values():
        assert patch.framework and patch.summary
        assert "gemmwatch" not in ast.unparse(ast.parse(patch.path.read_text()))


@pytest.mark.parametrize("name", ["flatten_input", "linear_through_mm"])
def test_a_module_under_autocast_keeps_its_dtype_and_its_gradients(apply, name):
    def step():
        torch.manual_seed(0)
        layer, x = torch.nn.Linear(256, 8, bias=name != "flatten_input"), torch.randn(2, 3, 256)
        with torch.autocast("cpu", torch.bfloat16):
            y = layer(x.requires_grad_())
        return y, *torch.autograd.grad(y.sum(), [x, *layer.parameters()])

    stock = step()
    apply(name)
    torch.testing.assert_close(step(), stock, rtol=2**-6, atol=2**-6)


def test_under_autocast_the_kernel_sees_a_flat_input(apply, monkeypatch):
    ranks, real = [], F.linear
    monkeypatch.setattr(F, "linear", lambda x, *rest: ranks.append(x.dim()) or real(x, *rest))
    apply("flatten_input")
    layer = torch.nn.Linear(8, 8, bias=False)
    layer(torch.ones(2, 3, 8))
    with torch.autocast("cpu", torch.bfloat16):
        layer(torch.ones(2, 3, 8))
    assert ranks == [3, 2]


def test_zeroing_gradients_takes_every_form_of_grouped_mm(apply):
    def results():
        torch.manual_seed(0)
        rows, stack = torch.randn(8, 8), torch.randn(3, 8, 8, requires_grad=True)
        ends = torch.tensor([4, 4, 8], dtype=torch.int32)
        found = [
            torch._grouped_mm(rows, stack, ends),
            torch._grouped_mm(rows, stack, ends, None, None),
            F.grouped_mm(stack, rows, offs=ends),
            F.grouped_mm(stack, stack),
        ]
        return found, torch.autograd.grad(sum(y.square().sum() for y in found), stack)

    stock = results()
    apply("zero_empty_expert_gradients")
    torch.testing.assert_close(results(), stock)


def test_the_te_patch_lowers_the_forward_gemm_of_the_real_linear_and_no_other(monkeypatch):
    """TransformerEngine needs a GPU, so its source gives the calls and a stand-in takes them."""
    release, name = Release.installed(), "transformer_engine.pytorch.module.linear"
    signature, asked = release.signature(name, "general_gemm"), []

    def general_gemm(*given, **named):
        asked.append(signature.bind(*given, **named).arguments["out_dtype"])
        return torch.zeros(1, dtype=asked[-1]), None, None, None

    modules = [module_of(name.rsplit(".", depth)[0], __path__=[]) for depth in range(4)]
    for module in modules:
        monkeypatch.setitem(sys.modules, module.__name__, module)
    modules[0].general_gemm = general_gemm
    runpy.run_path(PATCHES["te_bf16_then_upcast"].path)

    storage = "transformer_engine.pytorch.tensor.storage.nvfp4_tensor_storage", "NVFP4TensorStorage"
    quantized = type(release.find(*storage)[1].name, (), {})()
    source = ast.parse(release.path(name).read_text())
    calls = [
        {word.arg: getattr(word.value, "value", None) is True or None for word in node.keywords}
        for node in ast.walk(source)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "general_gemm"
    ]
    forward, dgrad = sorted((c for c in calls if "out_dtype" in c), key=lambda c: "grad" in c)
    for weight, options in ((quantized, forward), (quantized, dgrad), (torch.zeros(1), forward)):
        y, *rest = modules[0].general_gemm(weight, weight, **options | {"out_dtype": torch.float32})
        assert (y.dtype, len(rest)) == (torch.float32, 3)
    assert asked == [torch.bfloat16, torch.float32, torch.float32]
