"""Plant a fault in every Python that explain starts: its workers, and the scripts that it runs."""

import os
import subprocess
import sys
import textwrap

from command import ROOT

_LAYER = "linear:m=32,n={},k=128,dtype=fp32,bias=1,{}".format
# The mutant, the case, what explain must say of it, and of its workaround.
REPORTS = [
    (
        "linear-rdna2_long_k",
        "linear:m=1,n=1280,k=320,dtype=fp32",
        "linear: y is wrong, with K ≥ 256; fp32 or fp16",
        "linear_through_mm fixes it",
    ),
    (
        "linear-m5_input_gradient",
        "linear:m=2x13,n=1024,k=1024,dtype=bf16",
        "linear: dx is wrong, with rank above 2; bf16 or fp16; no bias",
        "flatten_input fixes it",
    ),
    (
        "grouped_mm-b200_empty_experts",
        "grouped_mm:m=10+0+161+28+0+5,n=48,k=128,dtype=bf16",
        "grouped_mm: dw of an empty group is wrong, with bf16",
        "zero_empty_expert_gradients fixes it",
    ),
    (
        "linear-rocm_forward_after_backward",
        "/".join([_LAYER(128, "grad=none"), _LAYER(128, "dy=scalar"), _LAYER(32, "grad=none")]),
        "linear: the fp32 forward pass is wrong after a backward pass, "
        "with M a multiple of 32; N ≥ 4; K a multiple of 128",
        "bf16_then_upcast avoids it, but gives wrong precision",
    ),
]

_MUTANT = """
sys.path.append({tests!r})
from importlib import import_module
kernels = import_module("mutation.wrong.{module}").mutants
mutant = next(each for each in kernels if str(each) == {name!r})
planted = import_module(f"mutation.{{mutant.package}}_patches").installed(mutant)
planted.__enter__()
"""


def mutant(module, name):
    return _MUTANT.format(tests=str(ROOT / "tests"), module=module, name=name)


def plant(folder, source):
    """The variables under which `source` runs first."""
    planted = folder / "planted"
    planted.mkdir(parents=True, exist_ok=True)
    guard = "import sys\nif sys.argv[0].endswith(('bootstrap.py', 'repro.py')):\n"
    body = textwrap.indent(textwrap.dedent(source), "    ")
    (planted / "sitecustomize.py").write_text(guard + body)
    return {"PYTHONPATH": f"{ROOT / 'src'}{os.pathsep}{planted}"}


def run_script(path, python=sys.executable, **variables):
    """Without variables, gemmwatch is not on the script's path."""
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run([python, path], env=plain | variables, capture_output=True, text=True)
