"""TransformerEngine's own layers, over the imitation of its kernels in te_on_cpu.py."""

import json
import os
import subprocess
import sys
from pathlib import Path

RECIPES = {
    "plain": "",
    "fp8": ",recipe=fp8",
    "fp8 on Hopper": ",recipe=fp8",
    "fp8_block": ",recipe=fp8_block",
    "mxfp8": ",recipe=mxfp8",
    "mxfp8 not swizzled": ",recipe=mxfp8",
    "nvfp4": ",recipe=nvfp4",
    "nvfp4 not swizzled": ",recipe=nvfp4",
}
PASSES = {"TN": "bias=1,grad=none", "NN": "grad=x", "NT": "grad=w"}


def test_each_pass_of_each_layer_is_judged_in_each_recipe(tmp_path):
    program = Path(__file__).with_name("te_layers.py")
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, program, tmp_path], env=variables, check=True)
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    for name, recipe in RECIPES.items():
        for layer in ("Linear", "GroupedLinear"):
            assert outcomes[f"{name}, {layer}, "] == {"coverage": 1, "not seen": []}
            for layout, fields in PASSES.items():
                found = outcomes[f"{name}, {layer}, {layout}"]
                m = "2x96" if name == "plain" and layout == "TN" else 192
                m = m if layer == "Linear" else 64
                assert found["case"] == f"linear:m={m},n=160,k=288,dtype=bf16,{fields}{recipe}"
                assert found["example"][-2:] == [3, 5]
                assert found["replays"] == [1, 0], "with the fault, and without it"
    by_row = outcomes["by row"]
    assert 0 < by_row["coverage"] < 1 and "case" not in by_row
    assert by_row["not seen"] == ["TransformerEngine's fused products and rarer formats"]
    # Two groups have y and dx, and all three have dw. Only one dw may be copied at first.
    flops = 3 * 2 * 192 * 160 * 288
    assert [outcomes["copying 0"], outcomes[f"copying {1 << 30}"]] == [[5, flops], [7, flops]]
    assert outcomes["compiled"] == [["linear:m=8,n=16,k=32,dtype=fp32,grad=none"], []]
