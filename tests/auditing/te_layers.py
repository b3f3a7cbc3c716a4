"""`python te_layers.py DIR` audits TransformerEngine's layers, and writes DIR/outcomes.json."""

import json
import os
import runpy
import sys
from pathlib import Path

import te_on_cpu
import torch
import transformer_engine.pytorch as te
from transformer_engine.common import recipe
from transformer_engine.pytorch import utils

import gemmwatch
from gemmwatch.hooks import te_hooks

RECIPES = {
    "plain": lambda: None,
    "fp8": recipe.Float8CurrentScaling,
    "fp8 on Hopper": recipe.Float8CurrentScaling,
    "fp8_block": recipe.Float8BlockScaling,
    "mxfp8": recipe.MXFP8BlockScaling,
    "mxfp8 not swizzled": recipe.MXFP8BlockScaling,
    "nvfp4": recipe.NVFP4BlockScaling,
    "nvfp4 not swizzled": recipe.NVFP4BlockScaling,
}


def train(name, layer):
    """One step. A grouped layer has an empty group, and adds its dw to what it finds."""
    torch.manual_seed(0)
    te_on_cpu.GPU.major, te_on_cpu.GPU.swizzles = 9 if "Hopper" in name else 10, "not" not in name
    for cached in (utils.is_non_tn_fp8_gemm_supported, utils._get_device_compute_capability):
        getattr(cached, "cache_clear", lambda: None)()
    options = {"device": "cpu", "params_dtype": torch.bfloat16}
    x = torch.randn(2, 96, 288, dtype=torch.bfloat16, requires_grad=True)
    if layer == "Linear":
        model, given = te.Linear(288, 160, **options), [x]
    else:
        model = te.GroupedLinear(3, 288, 160, fuse_wgrad_accumulation=True, **options)
        given = [x.flatten(0, 1), [64, 0, 128]]
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
        parameter.main_grad = torch.randn(parameter.shape)
    with te.autocast(enabled=name != "plain", recipe=RECIPES[name]()):
        y = model(*given)
    y.square().sum().backward()


def exit_code(script, wrong):
    os.environ[te_on_cpu.WRONG_LAYOUT] = wrong
    try:
        runpy.run_path(str(script))
    except SystemExit as end:
        return int(end.code)


def outcome(name, layer, wrong, folder):
    os.environ[te_on_cpu.WRONG_LAYOUT] = wrong
    with gemmwatch.audit(out=folder) as report:
        train(name, layer)
    found = {"coverage": report.coverage, "not seen": [*report.seen.unseen]}
    for finding in report.findings[:1]:
        found["case"], found["example"] = finding.case, finding.elements.example
        found["replays"] = [exit_code(finding.replay, each) for each in (wrong, "")]
    return found


outcomes = {}
for name in RECIPES:
    for layer in ("Linear", "GroupedLinear"):
        for wrong in ("", "TN", "NN", "NT"):
            folder = Path(sys.argv[1], str(len(outcomes)))
            outcomes[f"{name}, {layer}, {wrong}"] = outcome(name, layer, wrong, folder)
RECIPES["by row"] = lambda: recipe.NVFP4BlockScaling(row_scaled_activation=True)
outcomes["by row"] = outcome("by row", "GroupedLinear", "", None)

os.environ[te_on_cpu.WRONG_LAYOUT] = ""
for copied in (0, 1 << 30):
    te_hooks._MOST_COPIED = 1 + copied
    with gemmwatch.audit(every_call=True) as report:
        train("plain", "GroupedLinear")
    outcomes[f"copying {copied}"] = report.judged_calls, report.seen.covered

os.environ[te_on_cpu.WRONG_LAYOUT] = "TN"
torch.cuda.current_device, torch.cuda.is_available = lambda: 0, lambda: False  # as each wants them
with gemmwatch.audit() as report:
    layer = te.ops.Sequential(te.ops.Linear(32, 16, device="cpu"))
    torch.compile(layer, backend="eager")(torch.randn(8, 32))
outcomes["compiled"] = [it.case for it in report.findings], [*report.seen.unseen]
Path(sys.argv[1], "outcomes.json").write_text(json.dumps(outcomes))
