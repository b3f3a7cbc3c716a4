"""TransformerEngine's FP8 and MXFP8, against the double and the source of real releases."""

import ast
import math
from types import SimpleNamespace

import pytest
import torch

from backends.measuring import measured
from backends.scripting import ending, script_for
from backends.te_double import B200, H100, MI300, ROOT
from backends.te_fp8_double import (
    E4M3,
    E5M2,
    MX,
    QUANTIZERS,
    ROW_BLOCK,
    TILE,
    Fp8Double,
    Operand,
    stored_shape,
)
from backends.te_release import Release
from backends.test_te import release  # noqa: F401
from command import ROOT as CHECKOUT
from gemmwatch.backends.te_limits import format_of
from gemmwatch.commands.explain.script import WRONG
from gemmwatch.ops.cases import steps_of
from gemmwatch.records.record import Scale, Status
from gemmwatch.suite.loading import Suite

NEWEST = Release.installed()
LAYER = "linear:m=32,n=64,k=288,dtype=bf16,bias=1,recipe="
RECIPES = ["fp8", "fp8_delayed", "fp8_block", "mxfp8"]
CODES = "m=2x16,n=160,k=288,dtype=bf16,quantized=xw"
ON_HOPPER = [
    f"fp8:{CODES},scales=tensor,x_type=e5m2",
    f"fp8:{CODES},scales=block",
    "fp8_quantize:m=2x16,k=48,dtype=bf16,scales=tensor",
    "fp8_quantize:m=144,k=272,dtype=fp32,scales=block",
    "fp8_quantize:m=144,k=272,dtype=fp16,scales=tile,x_type=e5m2",
]
ON_BLACKWELL = [f"mxfp8:{CODES}", "mxfp8_quantize:m=2x16,k=96,dtype=bf16"]


@pytest.fixture
def check(monkeypatch):
    return lambda id, kind=Fp8Double, gpu=B200: measured(kind(NEWEST, gpu).install(monkeypatch), id)


def test_each_op_is_right_with_the_names_and_signatures_of_a_release(release, monkeypatch):  # noqa: F811
    for gpu, ids in ((H100, ON_HOPPER), (B200, ON_BLACKWELL + [LAYER + each for each in RECIPES])):
        backend = Fp8Double(release, gpu).install(monkeypatch)
        records = [measured(backend, id) for id in ids]
        assert [record for record in records if record.status is not Status.OK] == []


def test_the_double_stores_scales_in_the_shapes_of_the_real_quantisers():
    scope = {
        "math": math,
        "ceil_div": lambda size, step: -(-size // step),
        "round_up_to_nearest_multiple": lambda size, step: size + -size % step,
        "MXFP8_BLOCK_SCALING_SIZE": 32,
    }
    for kind, block, dimensions in (
        ("MXFP8Quantizer", MX, 0),
        ("Float8BlockQuantizer", ROW_BLOCK, 1),
        ("Float8BlockQuantizer", TILE, 2),
    ):
        members = NEWEST.find(f"{ROOT}.tensor.{QUANTIZERS[kind]}", kind)[1].body
        [real] = (node for node in members if getattr(node, "name", "") == "get_scale_shape")
        exec(f"from __future__ import annotations\n{ast.unparse(real)}", scope)
        quantizer = SimpleNamespace(block_len=128, block_scaling_dim=dimensions)
        for shape in ((34, 96), (130, 672)):
            assert scope[real.name](quantizer, shape, False) == stored_shape(block, *shape)


@pytest.mark.parametrize(
    ("gpu", "id", "reason"),
    [
        (H100, f"{LAYER}mxfp8", "no mxfp8"),
        (MI300, f"{LAYER}fp8", "gfx942"),
        (MI300, ON_HOPPER[0], "FNUZ"),
        (B200, ON_HOPPER[1], "only Hopper"),
        (H100, f"fp8:{CODES},scales=row", "by row"),
        (H100, f"{LAYER}fp8".replace("m=32", "m=8"), "multiples of 16"),
        (H100, f"{LAYER}fp8_delayed,mode=graph", "state"),
        (B200, f"mxfp4:{CODES}", "no kernel"),
    ],
)
def test_known_limits_are_unsupported(check, gpu, id, reason):
    record = check(id, gpu=gpu)
    assert record.status is Status.UNSUPPORTED
    assert reason in record.reason


def test_an_mi300_multiplies_fnuz_codes(check):
    record = check(f"fp8:{CODES},scales=tensor,x_type=e5m2fnuz,w_type=e4m3fnuz", gpu=MI300)
    assert record.status is Status.OK, record


class Truncates(Fp8Double):
    def cast(self, values, type):
        kept = -1 << (20 if type is E4M3 else 21)
        return (values.view(torch.int32) & kept).view(torch.float32).to(type)


class NeverQuantizes(Fp8Double):
    def cast(self, values, type):
        return values


class ForwardInE5m2(Fp8Double):
    def cast(self, values, type):
        return values.to(E5M2).to(type)


class KeepsFirstWeight(Fp8Double):
    def weight(self, parameter):
        old = vars(parameter).setdefault("first", parameter.detach().clone())
        return parameter + (old - parameter.detach())


class ScalesOfTheFirstBlock(Fp8Double):
    def multiplied(self, a, b, fast):
        first = Operand(b.codes, b.scales[:, :1].expand_as(b.scales), b.block)
        return super().multiplied(a, first, fast)


class ScalesInBf16(Fp8Double):
    def multiplied(self, a, b, fast):
        return super().multiplied(Operand(a.codes, a.scales.bfloat16().float(), a.block), b, fast)


@pytest.mark.parametrize(
    ("kind", "recipes"),
    [
        (Truncates, RECIPES),
        (NeverQuantizes, RECIPES),
        (ForwardInE5m2, RECIPES),
        (KeepsFirstWeight, RECIPES),
        (ScalesOfTheFirstBlock, RECIPES[2:]),
        (ScalesInBf16, RECIPES[:2]),
    ],
)
def test_a_wrong_layer_is_caught(check, kind, recipes):
    for recipe in recipes:
        assert check(LAYER.replace("bf16", "fp32") + recipe, kind).status is Status.WRONG, recipe


@pytest.mark.parametrize("id", [f"{LAYER}fp8_block", ON_HOPPER[1]])
def test_a_script_passes_on_a_right_library_and_fails_on_a_wrong_one(id, monkeypatch):
    script = script_for(Fp8Double(NEWEST, H100).install(monkeypatch), id, "y", {"gaussian": True})
    assert ending(script) is None, script
    ScalesOfTheFirstBlock(NEWEST, H100).install(monkeypatch)
    assert ending(script).startswith(WRONG)


@pytest.mark.slow
@pytest.mark.parametrize("gpu", [H100, B200, MI300], ids=lambda gpu: gpu.name)
def test_the_double_passes_a_servers_sweeps(check, gpu):
    ran = set()
    for job in Suite(CHECKOUT).checked(Scale.SERVER):
        case = steps_of(job.subject)[-1]
        if format_of(case).endswith("fp8") and case.elements < 1 << 16 and not case.calls:
            record = check(job.id, gpu=gpu)
            assert not record.failed, record
            ran |= {case.op} if record.status is Status.OK else set()
    assert {"fp8", "fp8_quantize"} <= ran
    assert gpu is not B200 or {"linear", "mxfp8", "mxfp8_quantize"} <= ran
