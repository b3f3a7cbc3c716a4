"""The judge of recipes: quiet on TransformerEngine's own quantiser, and loud on planted faults."""

import runpy

import pytest
import torch

from backends.measuring import measured
from backends.te_double import B200, GRID, MI300, Double
from backends.te_release import Release
from command import ROOT
from gemmwatch.ops.ids import format_id
from gemmwatch.records.record import Kind, Scale, Status
from gemmwatch.suite.loading import Suite

RELEASE = Release.installed()
PLAIN = "linear:m=32,n=64,k=32,dtype=bf16,bias=1,recipe=nvfp4"
FP32 = PLAIN.replace("bf16", "fp32")
DEFAULT = "linear:m=128,n=128,k=32,dtype=bf16,bias=1,recipe=nvfp4_default"


@pytest.fixture
def check(monkeypatch):
    return lambda id, kind=Double, gpu=B200: measured(kind(RELEASE, gpu).install(monkeypatch), id)


def faults(record):
    assert record.status is Status.WRONG, record
    return {fault.output: fault.kind for fault in record.faults}


@pytest.mark.parametrize("gpu", [B200, MI300], ids=["scales to 448", "scales to 240"])
@pytest.mark.parametrize(
    "id",
    [
        PLAIN,
        FP32,
        f"{FP32},dy=scalar",
        f"{PLAIN},x=broadcast,dy=broadcast",
        "linear:m=2x16,n=32,k=2080,dtype=fp32,recipe=nvfp4,x=permuted",
        "linear:m=1056,n=32,k=32,dtype=bf16,recipe=nvfp4",
        DEFAULT,
        "linear:m=32,n=32,k=32,dtype=bf16,recipe=nvfp4_default,dy=scalar",
    ],
)
def test_the_reference_raises_no_alarm(check, id, gpu):
    record = check(id, gpu=gpu)
    assert record.status is Status.OK, record
    assert record.repeatable is ("default" not in id)


@pytest.mark.slow
@pytest.mark.parametrize("gpu", [B200, MI300], ids=["scales to 448", "scales to 240"])
def test_the_reference_passes_the_sweeps(check, gpu):
    """`nvfp4_tiles` also has torch's cases: groups, fp16, and rows that fill no block."""
    for name in ("linear_recipes", "nvfp4_tiles"):
        for case in runpy.run_path(ROOT / "correctness" / f"{name}.py")["cases"](Scale.SERVER):
            if case.elements < 1 << 16 and not case.calls and (gpu is B200 or case.op == "linear"):
                record = check(id := format_id(case), gpu=gpu)
                torchs = case.op == "nvfp4" and (case.grouped or "fp16" in id or case.rows % 16)
                assert record.status is (Status.UNSUPPORTED if torchs else Status.OK), record


class ForwardAfterBackward(Double):
    """As reported on ROCm: after a backward pass, a new fp32 layer has huge columns at times."""

    def product(self, output, a, b, recipe, bias=None):
        y = super().product(output, a, b, recipe, bias)
        if output != "y":
            self.last_trained = self.layers
        stale = self.backwards and self.layers > self.last_trained and self.forwards % 50 == 0
        if stale and recipe and y.dtype is torch.float32:
            y[:, 5] = 3e33
        return y


def test_the_rocm_report_shows_its_fault(check):
    report = next(report for report in Suite(ROOT).reports if report.name.endswith("#580"))
    sequence = report.cases[0]
    record = check(format_id(sequence), ForwardAfterBackward, MI300)
    assert faults(record) == {"y": Kind.STRUCTURE}
    assert {fault.step for fault in record.faults} >= {2, 3}
    assert all(report.describes(sequence.steps[fault.step], fault) for fault in record.faults)


def test_the_rocm_workaround_turns_it_into_lost_precision(check):
    class ThroughBf16(Double):
        def product(self, output, *arguments):
            y = super().product(output, *arguments)
            return y.bfloat16().float() if output == "y" else y

    assert faults(check(FP32, ThroughBf16, MI300)) == {"y": Kind.PRECISION}


@pytest.mark.parametrize("id", [PLAIN, f"{PLAIN}_default"])
@pytest.mark.parametrize("broken", ["y", "dx", "dw"])
def test_terms_dropped_in_one_tile_are_found(check, id, broken):
    class Dropping(Double):
        def product(self, output, a, b, recipe, bias=None):
            y = super().product(output, a, b, recipe, bias)
            if output == broken:
                y[:16, :16] -= a[:16, -4:] @ b[:16, -4:].t()
            return y

    assert faults(check(id, Dropping)) == {broken: Kind.STRUCTURE}


def test_a_layer_that_ignores_its_recipe_is_found(check):
    class Unquantised(Double):
        def product(self, output, a, b, recipe, bias=None):
            return super().product(output, a, b, None, bias)

    assert faults(check(PLAIN, Unquantised)) == dict.fromkeys(("y", "dx", "dw"), Kind.PRECISION)


def test_a_stale_copy_of_the_weight_is_found(check):
    class Caching(Double):
        def weight(self, parameter):
            kept = vars(parameter).setdefault("kept", parameter.detach().clone())
            return parameter + (kept - parameter).detach()

    record = check(PLAIN, Caching)
    assert faults(record) == {"y": Kind.STRUCTURE, "dx": Kind.STRUCTURE}
    assert record.faults[0].way == "after an in-place update"


class RotatingOneOperand(Double):
    def operand(self, matrix, tile=1, rotated=False, stochastic=False):
        return super().operand(matrix, tile, rotated and stochastic, stochastic)


class RoundingToNearest(Double):
    def round_randomly(self, values):
        return values


class RoundingUpTooRarely(Double):
    def round_randomly(self, values):
        down = GRID[torch.bucketize(values.abs() + 1e-3, GRID) - 1] * values.sign()
        often = torch.rand(values.shape, generator=self.random) < 0.9
        return torch.where(often, down, super().round_randomly(values))


class NeverAdvancingItsSeed(Double):
    def round_randomly(self, values):
        self.random.manual_seed(0)
        return super().round_randomly(values)


@pytest.mark.parametrize(
    ("kind", "wanted"),
    [
        (RotatingOneOperand, {"dw": Kind.STRUCTURE}),
        (RoundingToNearest, {"dx": Kind.PRECISION, "dw": Kind.PRECISION}),
        (RoundingUpTooRarely, {"dx": Kind.PRECISION, "dw": Kind.PRECISION}),
        (NeverAdvancingItsSeed, {"dx": Kind.PRECISION, "dw": Kind.PRECISION}),
    ],
)
def test_faults_of_the_random_backward_pass_are_found(check, kind, wanted):
    assert faults(check(DEFAULT, kind)) == wanted
