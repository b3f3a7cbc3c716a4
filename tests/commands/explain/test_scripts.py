"""Scripts of every form, run in this process: a right library passes and a damaged one does not."""

import ast
import contextlib
import io
import warnings
from dataclasses import replace
from unittest import mock

import mlx.core as mx
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from backends.te_double import Double
from backends.te_release import Release
from gemmwatch.backends.opening import open_backend
from gemmwatch.commands.explain.script.plan import WRONG, Claim, Inputs, Plan, Route, Way
from gemmwatch.commands.explain.script.tolerance import Tolerance
from gemmwatch.commands.explain.script.writing import has_matmul_neighbour, write
from gemmwatch.commands.explain.symptom import Symptom
from gemmwatch.ops.cases import steps_of
from gemmwatch.ops.ids import parse_id
from gemmwatch.oracle.contract import Bound, Contract
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import Kind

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


def plan_for(backend, id, output, **changes):
    steps = steps_of(parse_id(id))
    traits = tuple(map(backend.traits, steps))
    plan = Plan(backend.name, steps, traits, Symptom(output, Kind.STRUCTURE), calls=4)
    return replace(plan, **changes)


def plans(backend, id):
    case = parse_id(id)
    for output in case.outputs:
        base = plan_for(backend, id, output)
        for inputs in Inputs:
            yield replace(base, inputs=inputs, calls=12)
        yield from (replace(base, way=way) for way in Way)
        if has_matmul_neighbour(base):
            yield replace(base, route=Route.MATMUL)
        if not case.quantizes:
            yield from (replace(base, claim=claim) for claim in (Claim.FORM, Claim.KEPT))
    yield replace(base, route=Route.ROUND_TRIP)
    yield replace(base, claim=Claim.RETURNS, symptom=Symptom(crash="hung"))
    yield replace(base, claim=Claim.UNCHANGED, symptom=Symptom("x"), way=Way.GUARDED)


def ending(script):
    """What it exits with: None if it runs to its end."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(), np.errstate():
        warnings.simplefilter("ignore")
        try:
            exec(script, {})
        except SystemExit as stop:
            return stop.code
        except Exception as error:
            pytest.fail(f"{error!r} in\n{script}")
    return None


@pytest.mark.parametrize(("name", "id"), CASES)
def test_every_form_of_script_passes_on_a_right_library(name, id):
    for plan in plans(open_backend(name), id):
        assert ending(write(plan)) is None, write(plan)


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
    scripts = [write(plan_for(backend, id, output)) for output in parse_id(id).outputs]
    with contextlib.ExitStack() as patches:
        for owner, entry in entries:
            patches.enter_context(mock.patch.object(owner, entry, damaged(getattr(owner, entry))))
        for script in scripts:
            assert str(ending(script)).startswith(WRONG), script


@pytest.mark.parametrize(("name", "id"), CASES)
def test_a_script_is_short_and_imports_only_its_framework_and_numpy(name, id):
    script = write(plan_for(open_backend(name), id, parse_id(id).outputs[-1]))
    imports = [n for n in ast.walk(ast.parse(script)) if isinstance(n, ast.Import | ast.ImportFrom)]
    packages = {(getattr(n, "module", "") or n.names[0].name).split(".")[0] for n in imports}
    assert packages <= {"sys", "numpy", "torch", "torchao", "mlx"}
    assert len(script.splitlines()) <= 42, script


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
    outputs = steps_of(parse_id(id))[-1].outputs
    scripts = [
        write(plan_for(backend, id, output)).replace('"cuda"', '"cpu"') for output in outputs
    ]
    for script in scripts:
        assert ending(script) is None, script
        assert len(script.splitlines()) <= 50, script
    if id.startswith(("linear", "grouped")):
        monkeypatch.setattr(double, "product", damaged(double.product))
        assert str(ending(scripts[0])).startswith(WRONG)


def test_a_script_for_fp4_hardware_hands_over_what_the_adapter_does(monkeypatch):
    from gemmwatch.backends.torch_scaled_mm import swizzle

    id = "nvfp4:m=3,n=16,k=32,dtype=bf16,quantized=xw,global_scale=1"
    plan = plan_for(open_backend("torch-cpu"), id, "y", claim=Claim.RETURNS, calls=1)
    script = write(replace(plan, traits=(replace(plan.traits[0], emulated=False),)))
    kernel, variables = mock.Mock(return_value=torch.zeros(3, 16)), {}
    monkeypatch.setattr(F, "scaled_mm", kernel)
    exec(script, variables)
    x, w, x_scales, _, w_scales, *_ = kernel.call_args.args
    assert (x.shape, w.shape, x.dtype) == ((3, 16), (16, 16), torch.float4_e2m1fn_x2)
    assert torch.equal(w_scales[0].view(torch.uint8), swizzle(variables["w_scales"]))
    assert x_scales[1].item() == variables["x_global"]


@given(
    st.sampled_from(Dtype),
    st.builds(
        Contract,
        st.sampled_from([8, 11, 24]),
        st.booleans(),
        st.booleans(),
        st.sampled_from([0, 64, 512]),
    ),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.sampled_from([0, 1, 2, 16, 300, 8192, 1 << 20]),
)
def test_the_tolerance_is_never_below_the_judges_bound(dtype, contract, late, equal, biased, terms):
    chance, bound = np.random.default_rng(0), Bound(dtype.info, contract, late, equal)
    mass = 2.0 ** chance.uniform(-150, 120, 4000)
    product = mass * chance.choice([0, 1, -1, 0.5, 1e-3], 4000)
    bias = product * chance.choice([0, -1, 1, 50], 4000) * biased
    limit = Tolerance.of(bound, terms, biased)
    ours = limit.per_result * (abs(product + bias) + abs(bias)) + limit.floor
    ours += limit.per_mass * (mass + abs(bias))
    assert (ours >= bound.allowed(product, mass, bias if biased else None, terms)).all()
