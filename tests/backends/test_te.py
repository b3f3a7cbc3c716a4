"""The adapter, against a double that has the names and signatures of real releases."""

import ast
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from backends.measuring import measured
from backends.te_double import B200, H100, MI300, MI355, ROOT, Double, pretend
from backends.te_release import Release
from gemmwatch.backends.opening import open_backend
from gemmwatch.backends.torch_cuda import TorchCuda
from gemmwatch.errors import CannotRun
from gemmwatch.ops.ids import parse_id
from gemmwatch.records.record import Status
from gemmwatch.worker.timing import timed_call, timed_probe

NEWEST = Release.installed()
LINEAR = "linear:m=2x5,n=24,k=40,dtype=bf16,bias=1"
RECIPE = "linear:m=32,n=32,k=64,dtype=bf16,recipe=nvfp4"
GEMM = "nvfp4:m=2x8,n=48,k=96,dtype=fp32,quantized=xw,global_scale=1"
QUANTIZE = "nvfp4_quantize:m=2x8,k=48,dtype=bf16,global_scale=1"


@pytest.fixture(scope="module", params=["2.8.0", "2.9.0", NEWEST.version])
def release(request, tmp_path_factory):
    if request.param == NEWEST.version:
        return NEWEST
    return Release.fetched(request.param, tmp_path_factory.mktemp("te"))


@pytest.mark.parametrize(
    "id", [LINEAR, "grouped_mm:m=5+0+9,n=16,k=24,dtype=fp16", RECIPE, GEMM, QUANTIZE]
)
def test_each_op_is_right_with_the_names_and_signatures_of_a_release(release, id, monkeypatch):
    record = measured(Double(release).install(monkeypatch), id)
    assert record.status is Status.OK, record


def test_a_release_has_the_attributes_that_are_used(release):
    def source(module, name):
        return "".join(map(ast.unparse, release.lineage(module, name)))

    assert "self.weight_names = ['weight']" in source(ROOT, "Linear")
    assert "self.bias_names = ['bias']" in source(ROOT, "Linear")
    assert "self.register_parameter(f'weight{i}'" in source(ROOT, "GroupedLinear")
    for name in ("rowwise_data", "rowwise_scale_inv", "amax_rowwise"):
        assert f"instance._{name} = {name}" in source(f"{ROOT}.tensor.nvfp4_tensor", "NVFP4Tensor")
    assert "__version__ =" in release.path("transformer_engine").read_text()


def test_a_release_from_before_nvfp4_runs_only_plain_layers(tmp_path, monkeypatch):
    backend = Double(Release.fetched("2.7.0", tmp_path)).install(monkeypatch)
    assert measured(backend, LINEAR).status is Status.OK
    for id in (RECIPE, GEMM, QUANTIZE):
        assert measured(backend, id).reason == "TransformerEngine has NVFP4 from 2.8"


@pytest.mark.parametrize(
    "id",
    [
        f"{LINEAR},grad=x,x=permuted",
        f"{LINEAR},grad=w,dy=scalar",
        "linear:m=0,n=8,k=8,dtype=fp32,bias=1",
        "grouped_mm:m=7,n=8,k=8,dtype=fp32,grad=w",
        "grouped_mm:m=0+3,n=8,k=8,dtype=bf16,grad=x",
        "nvfp4:m=144,n=16,k=32,dtype=bf16,quantized=xw",
        "nvfp4_quantize:m=16,k=32,dtype=fp16,global_scale=1,x=transposed",
    ],
)
def test_options_reach_the_library(id, monkeypatch):
    record = measured(Double(NEWEST).install(monkeypatch), id)
    assert record.status is Status.OK, record


@pytest.mark.parametrize(
    ("gpu", "id", "reason"),
    [
        (H100, RECIPE, "needs Blackwell"),
        (MI300, GEMM, "FNUZ"),
        (MI300, QUANTIZE, "FNUZ"),
        (B200, f"{LINEAR},w=transposed", "contiguous"),
        (B200, "linear:m=vector,n=8,k=8,dtype=bf16", "two or more dimensions"),
        (B200, "grouped_mm:m=4+4,n=8,k=8,dtype=bf16,spare=1", "every row"),
        (B200, RECIPE.replace("m=32", "m=16"), "multiple of 32"),
        (B200, RECIPE.replace("m=32", "m=8"), "blocks of 16"),
        (B200, RECIPE.replace("bf16", "fp16"), "no fp16"),
        (B200, RECIPE.replace("bf16", "fp32") + "_default", "only bf16"),
        (B200, f"{RECIPE},dy=offset", "aligned"),
        (B200, f"{RECIPE}_default,x=broadcast", "Hadamard"),
        (B200, GEMM.replace("=xw", "=w"), "both operands"),
        (B200, QUANTIZE.replace("scale=1", "scale=0"), "global scale"),
    ],
)
def test_known_limits_are_unsupported(gpu, id, reason, monkeypatch):
    record = measured(Double(NEWEST, gpu).install(monkeypatch), id)
    assert record.status is Status.UNSUPPORTED
    assert reason in record.reason


def test_an_old_release_cannot_round_stochastically_on_consumer_blackwell(monkeypatch):
    monkeypatch.setattr(NEWEST, "version", "2.18.0")
    backend = Double(NEWEST, SimpleNamespace(**vars(B200) | {"major": 12})).install(monkeypatch)
    assert "capability 10" in measured(backend, f"{RECIPE}_default").reason
    assert measured(backend, f"{RECIPE}_default,grad=none").status is Status.OK


def test_a_variable_that_changes_the_recipe_is_named(monkeypatch):
    monkeypatch.setenv("NVTE_NVFP4_4OVER6", "all")
    assert "NVTE_NVFP4_4OVER6" in measured(Double(NEWEST).install(monkeypatch), RECIPE).reason


@pytest.mark.parametrize("half_step", [0, 1 << 12], ids=["truncated", "rounded"])
def test_tf32_raises_no_alarm_on_nvidia(half_step, monkeypatch):
    class Tf32(Double):
        def product(self, output, a, b, *rest):
            a, b = (
                (t.contiguous().view(torch.int32) + half_step * t.isfinite() & -(1 << 13)).int()
                for t in (a, b)
            )
            return super().product(output, a.view(torch.float32), b.view(torch.float32), *rest)

    record = measured(Tf32(NEWEST).install(monkeypatch), "linear:m=128,n=4,k=256,dtype=fp32")
    assert record.status is Status.OK, record.faults


def test_a_missing_kernel_is_a_crash_unless_rows_are_misaligned(monkeypatch):
    class Refusing(Double):
        def product(self, *arguments):
            raise RuntimeError("Unable to find suitable cuBLAS GEMM algorithm")

    backend = Refusing(NEWEST).install(monkeypatch)
    assert measured(backend, LINEAR).status is Status.CRASHED
    assert measured(backend, LINEAR.replace("k=40", "k=7")).status is Status.UNSUPPORTED


def test_fresh_tensors_get_a_new_module_and_others_keep_theirs(monkeypatch):
    double = Double(NEWEST)
    backend, case = double.install(monkeypatch), parse_id("linear:m=2,n=2,k=2,dtype=fp32")
    backend.forward(case, tensors := {name: backend.device.upload(ones()) for name in "xw"})
    backend.forward(case, tensors)
    assert double.layers == 1
    backend.forward(case, tensors := {name: backend.device.upload(ones()) for name in "xw"})
    assert double.layers == 2
    layer = weakref.ref(tensors.pop("w").layer)
    gc.collect()
    assert layer() is None


def ones():
    return np.ones((2, 2), np.float32)


def test_timing_a_backward_pass_leaves_its_forward_passes_out(monkeypatch):
    double, during = Double(NEWEST), []

    def time(self, call, number):
        before = double.forwards, double.backwards
        for _ in range(number):
            call()
        during.append((double.forwards - before[0], double.backwards - before[1]))

    monkeypatch.setattr(TorchCuda, "time", time)
    backend = double.install(monkeypatch)
    call = timed_call(backend, timed_probe(backend, parse_id(f"{LINEAR},time=backward")))
    backend.device.time(call, 3)
    backend.device.time(call, 5)
    assert during == [(0, 3), (0, 5)]


@pytest.mark.parametrize(
    ("version", "commit"),
    [
        ("2.22.0", ""),
        ("2.19.0.dev0+d0067d0d", "d0067d0d"),
        ("2.15.0.dev0+rocm7.15.0a20260716.a07e607", "a07e607"),
        ("2.8.0+rocm7.2.0", ""),
    ],
)
def test_the_platform_is_that_of_transformer_engine(version, commit, monkeypatch):
    monkeypatch.setattr(NEWEST, "version", version)
    found = Double(NEWEST).install(monkeypatch).device.describe()
    assert (found.package, found.version, found.commit) == ("transformer_engine", version, commit)


def test_only_rocm_is_labelled_emulated_and_only_nvidia_may_use_tf32(monkeypatch):
    fp32 = parse_id("linear:m=2,n=2,k=2,dtype=fp32")
    for gpu, emulated, bits in ((B200, False, 11), (MI355, True, 24)):
        backend = Double(NEWEST, gpu).install(monkeypatch)
        assert backend.kernel(parse_id(RECIPE)).emulated is emulated
        assert backend.contracts(fp32)["y"].operand_bits == bits


def test_the_wheel_without_its_core_cannot_run(monkeypatch):
    pretend(monkeypatch, B200)
    with pytest.raises(CannotRun, match=r"te cannot run: transformer_engine\.pytorch does not"):
        open_backend("te")


def test_it_is_never_opened_unless_named(monkeypatch):
    monkeypatch.setattr("gemmwatch.backends.opening.find_spec", "transformer_engine".__eq__)
    with pytest.raises(CannotRun, match="neither torch nor mlx"):
        open_backend(None)
