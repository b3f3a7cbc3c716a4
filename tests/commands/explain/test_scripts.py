"""Scripts of every form, run in this process: a right library passes and a damaged one does not."""

import ast
import contextlib
from unittest import mock

import mlx.core as mx
import pytest
import torch
import torch.nn.functional as F

from backends.scripting import ending, script_for
from backends.te_double import Double
from backends.te_release import Release
from gemmwatch.backends.opening import open_backend
from gemmwatch.commands.explain.script import WRONG, Loop
from gemmwatch.ops.ids import last_case, parse_id
from gemmwatch.records.record import Claim

BOTH = [
    "linear:m=2x3,n=5,k=40,dtype=bf16,bias=1,x=permuted,w=transposed,b=strided,dy=padded",
    "linear:m=vector,n=3,k=3000,dtype=fp16,x=offset",
    "linear:m=300,n=4,k=2,dtype=bf16,bias=1,x=broadcast,dy=scalar",
    "linear:m=4,n=4,k=70,dtype=fp32,bias=1,w=sliced,b=broadcast",
    "grouped_mm:m=3+0+2+2+2+2+2,n=8,k=16,dtype=fp32",
    "grouped_mm:m=0+9,n=8,k=8,dtype=bf16,form=wgrad,x=padded",
    "nvfp4:m=2x2,n=8,k=64,dtype=bf16,quantized=w,w=padded",
    "nvfp4:m=3+2,n=8,k=32,dtype=fp32,quantized=w",
    "nvfp4:m=1,n=8,k=64,dtype=fp32,quantized=xw,global_scale=1",
    "nvfp4_quantize:m=2x3,k=32,dtype=bf16",
    "nvfp4_quantize:m=4,k=32,dtype=fp32,global_scale=1",
]
CASES = [
    *((backend, id) for backend in ("torch-cpu", "mlx") for id in BOTH),
    ("torch-cpu", "grouped_mm:m=3+4,n=8,k=8,dtype=fp16,spare=2"),
    ("mlx", "grouped_mm:m=3+4,n=5,k=8,dtype=fp32,shuffled=1"),
]


def scripts(backend, id):
    case = parse_id(id)
    for output in case.outputs:
        yield from (script_for(backend, id, output, loop=loop) for loop in Loop)
        for option in ("gaussian", "periodic", "guarded", "strict"):
            yield script_for(backend, id, output, {option: True})
        if not case.quantizes:
            for claim in (Claim.FORM, Claim.KEPT):
                yield script_for(backend, id, output, claim=claim)
    yield script_for(backend, id, "")
    if "quantized=xw" not in id:
        yield script_for(backend, id, "x", {"guarded": True}, claim=Claim.UNCHANGED)


@pytest.mark.parametrize(("name", "id"), CASES)
def test_every_form_of_script_passes_on_a_right_library(name, id):
    for script in scripts(open_backend(name), id):
        assert ending(script) is None, script


def damaged(real):
    def call(*given, **named):
        result = real(*given, **named)
        return (result[0], result[1] + 1) if isinstance(result, tuple | list) else 2 * result

    return call


@pytest.mark.parametrize(("name", "id"), [pair for pair in CASES if "quantize:" not in pair[1]])
def test_a_script_sees_a_wrong_result_in_each_output(name, id):
    entries = [(F, "linear"), (torch, "_grouped_mm")]
    names = "matmul addmm gather_mm segmented_mm quantized_matmul qqmm gather_qmm"
    entries += [(mx, entry) for entry in names.split()]
    backend = open_backend(name)
    scripts = [script_for(backend, id, output) for output in parse_id(id).outputs]
    with contextlib.ExitStack() as patches:
        for owner, entry in entries:
            patches.enter_context(mock.patch.object(owner, entry, damaged(getattr(owner, entry))))
        for script in scripts:
            assert str(ending(script)).startswith(WRONG), script


@pytest.mark.parametrize(("name", "id"), CASES)
def test_a_script_is_short_and_imports_only_its_framework_and_numpy(name, id):
    script = script_for(open_backend(name), id, parse_id(id).outputs[-1])
    imports = [n for n in ast.walk(ast.parse(script)) if isinstance(n, ast.Import | ast.ImportFrom)]
    packages = {
        (getattr(n, "module", "") or each.name).split(".")[0] for n in imports for each in n.names
    }
    assert packages <= {"base64", "lzma", "sys", "numpy", "torch", "torchao", "mlx"}
    assert is_short(script), script


def is_short(script):
    """It may quote as much of its kernel as it needs."""
    lines = script.splitlines()
    return len(lines) <= 100 and len(lines) - script.count("\n", 0, script.rindex("\n\n")) <= 25


@pytest.mark.parametrize("name", ["torch-cpu", "mlx"])
def test_a_script_for_a_shrunk_layer_fits_on_a_page_and_shows_its_numbers(name):
    script = script_for(open_backend(name), "linear:m=2,n=3,k=16,dtype=bf16,dy=scalar", "dw")
    assert len(script.splitlines()) <= 42 and "unpacked" not in script, script


@pytest.mark.parametrize(
    "id",
    [
        "linear:m=2x8,n=16,k=32,dtype=bf16,bias=1",
        "linear:m=32,n=32,k=32,dtype=fp32,bias=1,recipe=nvfp4",
        "linear:m=32,n=32,k=32,dtype=bf16,recipe=nvfp4_default",
        "linear:m=32,n=32,k=32,dtype=fp32,dy=scalar,recipe=nvfp4"
        "/linear:m=32,n=16,k=32,dtype=fp32,grad=none,recipe=nvfp4",
        "grouped_mm:m=5+0+9,n=16,k=24,dtype=fp16",
        "nvfp4:m=2x8,n=16,k=64,dtype=fp32,quantized=xw,global_scale=1",
        "nvfp4_quantize:m=2x8,k=48,dtype=bf16,global_scale=1",
    ],
)
def test_a_transformer_engine_script_runs_against_the_signatures_of_a_release(id, monkeypatch):
    double = Double(Release.installed())
    backend = double.install(monkeypatch)
    scripts = [script_for(backend, id, output) for output in last_case(id).outputs]
    for script in scripts:
        assert ending(script) is None, script
        assert is_short(script), script
    if id.startswith(("linear", "grouped")):
        monkeypatch.setattr(double, "product", damaged(double.product))
        assert str(ending(scripts[0])).startswith(WRONG)
