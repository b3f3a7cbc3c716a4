"""No FP4 hardware runs here: torch's `meta` device judges the calls, and the oracle their data."""

import pytest
import torch
import torch.nn.functional as F
from torchao.prototype.mx_formats.utils import from_blocked, to_blocked

from backends.measuring import backend_on, measured
from backends.scripting import ending, script_for
from command import ROOT
from gemmwatch.backends import torch_kernels
from gemmwatch.backends import torch_scaled_mm as native
from gemmwatch.backends.torch_cpu import TorchCpu
from gemmwatch.checks.caller import Loaded
from gemmwatch.commands.explain.script import WRONG
from gemmwatch.ops.cases import steps_of
from gemmwatch.ops.exact_probes import ExactProbes
from gemmwatch.ops.ids import parse_id
from gemmwatch.oracle.blocks import Quantized, unpack
from gemmwatch.oracle.formats import BLOCK_FORMATS, E2M1
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Scale, Status
from gemmwatch.suite.loading import Suite

ALIGNED = "nvfp4:m=5,n=48,k=96,dtype=bf16,quantized=xw"
NATIVE = [
    ALIGNED,
    "nvfp4:m=vector,n=16,k=32,dtype=fp32,quantized=xw",
    "nvfp4:m=2x67,n=144,k=160,dtype=fp32,quantized=xw,global_scale=1",
    "nvfp4:m=128,n=128,k=64,dtype=fp16,quantized=xw,global_scale=1",
]
GROUPED = [
    "nvfp4:m=5+0+130,n=48,k=96,dtype=bf16,quantized=xw",
    "nvfp4:m=0+128+1+0,n=144,k=32,dtype=bf16,quantized=xw,global_scale=1",
]


@pytest.fixture(params=["F.scaled_mm", "torch._scaled_mm"])
def entry(request, monkeypatch):
    if request.param == "torch._scaled_mm":
        monkeypatch.delattr(F, "scaled_mm")  # as before torch 2.10
    return request.param


class Blackwell(TorchCpu):
    capability = 10


NATIVELY = backend_on(Blackwell(), torch_kernels)


def on_meta(id):
    case = parse_id(id)
    probe = ExactProbes(case, case.dtype.info, Rng(id)).next()
    tensors = Loaded(NATIVELY, probe).tensors
    return case, {name: tensor.to("meta") for name, tensor in tensors.items()}


@pytest.mark.parametrize("id", NATIVE)
def test_torch_accepts_the_call(entry, id):
    case, tensors = on_meta(id)
    assert native.is_native(case, 10, (2, 8))
    y = NATIVELY.forward(case, tensors)()
    assert (y.shape, y.dtype) == (case.shape("y"), getattr(torch, case.dtype.info.name))


def test_meta_device_rejects_scales_without_padding(entry, monkeypatch):
    monkeypatch.setattr(native, "swizzle", torch.flatten)
    with pytest.raises((RuntimeError, ValueError), match="scal"):
        NATIVELY.forward(*on_meta(ALIGNED))()


@pytest.mark.parametrize("shape", [(1, 1), (5, 6), (128, 4), (129, 5), (300, 17)])
def test_swizzle_equals_torchao(shape):
    scales = torch.from_numpy(1 + Rng("scales").below(126, shape)).to(torch.uint8)
    assert torch.equal(native.swizzle(scales).view(torch.uint8), to_blocked(scales).flatten())


def decoded(codes, scales):
    rows, pairs = codes.shape
    blocks = from_blocked(scales.view(torch.uint8), rows, pairs // 8).contiguous().numpy()
    values = unpack(codes.view(torch.uint8).numpy(), E2M1)
    return torch.from_numpy(Quantized(BLOCK_FORMATS["nvfp4"], values, blocks).decode())


@pytest.mark.parametrize("id", NATIVE)
def test_the_arguments_mean_the_product_of_the_case(entry, id, monkeypatch):
    def old(a, b, scale_a, scale_b, out_dtype):
        return (decoded(a, scale_a) @ decoded(b.t(), scale_b).t()).to(out_dtype)

    def new(a, b, scale_a, recipe_a, scale_b, recipe_b, swizzle_a, swizzle_b, output_dtype):
        y = old(a, b, scale_a[0], scale_b[0], torch.float32)
        for factor in (*scale_a[1:], *scale_b[1:]):
            y *= factor
        return y.to(output_dtype)

    monkeypatch.setattr(
        entry.replace("F.", "torch.nn.functional."), new if entry[0] == "F" else old
    )
    record = measured(NATIVELY, id)
    assert (record.status, record.emulated) == (Status.OK, False), record
    assert ending(script := script_for(NATIVELY, id, "y")) is None, script
    assert "scaled_mm(x, w.t()" in script


@pytest.mark.parametrize(("capability", "version"), [(9, (2, 13)), (0, (2, 13)), (10, (2, 7))])
def test_hopper_rocm_and_old_torch_are_not_native(capability, version):
    assert not native.is_native(parse_id(ALIGNED), capability, version)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("k=96", "k=48"),
        ("n=48", "n=40"),
        ("m=5", "m=0"),
        ("=xw", "=w"),
        ("=xw", "=xw,w=transposed"),
        ("=xw", "=xw,x=offset"),
    ],
)
def test_cases_that_the_kernel_cannot_take_are_not_native(old, new):
    assert not native.is_native(parse_id(ALIGNED.replace(old, new)), 10, (2, 13))


def grouped_kernel(a, b, a_scales, a_recipe, a_order, b_scales, b_recipe, b_order, ends, *rest):
    """The op has no meta kernel, so this makes the checks of torch's GroupedBlas.cpp.

    It then finds each group's codes and scales by the offsets that MSLK's kernel computes.
    """
    (rows, pairs), (groups, _, n) = a.shape, b.shape
    columns, padded_n = -(-pairs // 32) * 4, -(-n // 128) * 128
    assert a.dtype == b.dtype == torch.float4_e2m1fn_x2 and pairs == b.shape[1]
    assert a.is_contiguous() and b.transpose(1, 2).is_contiguous() and not (pairs % 16 or n % 16)
    assert (ends.dtype, ends.shape) == (torch.int32, (groups,)) and groups <= 1024
    levels = [F.ScalingType.BlockWise1x16.value, F.ScalingType.TensorWise.value]
    assert a_recipe == b_recipe == levels and rest[:2] == (None, torch.bfloat16)
    assert a_order == b_order == [F.SwizzleType.SWIZZLE_32_4_4.value]
    for blocks, factors in (a_scales, b_scales):
        assert blocks.dtype == torch.float8_e4m3fn and blocks.is_contiguous() and blocks.dim() == 2
        assert (factors.dtype, factors.shape) == (torch.float32, (groups,))
    assert len(a_scales[0]) >= rows and b_scales[0].shape == (groups, padded_n * columns)
    y, start, place = torch.empty(rows, n, dtype=torch.bfloat16), 0, 0
    for group, end in enumerate(ends.tolist()):
        if length := -(-(end - start) // 128) * 128 * columns:
            x = decoded(a[start:end], a_scales[0].flatten()[place : place + length])
            w = decoded(b[group].t(), b_scales[0][group])
            y[start:end] = x @ w.t() * (a_scales[1] * b_scales[1])[group]
        start, place = end, place + length
    return y


@pytest.fixture
def grouped(monkeypatch):
    """Beneath the real F.scaled_grouped_mm."""
    monkeypatch.setattr(torch, "_scaled_grouped_mm_v2", grouped_kernel)


@pytest.mark.parametrize("id", GROUPED)
def test_the_grouped_arguments_mean_the_product_of_the_case(grouped, id):
    record = measured(NATIVELY, id)
    assert (record.status, record.emulated) == (Status.OK, False), record
    assert ending(script := script_for(NATIVELY, id, "y")) is None, script
    assert "F.scaled_grouped_mm(" in script


def test_torchs_schema_takes_the_grouped_call():
    with pytest.raises(NotImplementedError, match="_scaled_grouped_mm_v2"):
        NATIVELY.forward(*on_meta(GROUPED[0]))()


def test_a_grouped_kernel_that_reads_another_groups_scales_is_caught(monkeypatch):
    def shifted(a, b, a_scales, *rest):
        blocks = a_scales[0].view(torch.uint8).roll(128, 0).view(torch.float8_e4m3fn)
        return grouped_kernel(a, b, [blocks, a_scales[1]], *rest)

    monkeypatch.setattr(torch, "_scaled_grouped_mm_v2", shifted)
    assert measured(NATIVELY, GROUPED[0]).status is Status.WRONG
    assert ending(script_for(NATIVELY, GROUPED[0], "y")).startswith(WRONG)


@pytest.mark.parametrize(
    ("old", "new", "capability", "version"),
    [
        ("", "", 12, (2, 13)),
        ("", "", 10, (2, 9)),
        ("bf16", "fp32", 10, (2, 13)),
        ("5+0+130", "1025of1", 10, (2, 13)),
        ("5+0+130", "0+0", 10, (2, 13)),
    ],
)
def test_groups_that_the_kernel_cannot_take_are_not_native(old, new, capability, version):
    assert not native.is_native(parse_id(GROUPED[0].replace(old, new)), capability, version)


def test_most_of_a_servers_nvfp4_cases_reach_a_native_kernel():
    suite = Suite(ROOT, ("nvfp4",))
    for jobs in (suite.checked(Scale.SERVER), suite.benchmarks(Scale.SERVER)):
        # MLX's ways of indexing are not torch's, which neither runs nor emulates them.
        cases = [steps_of(job.subject)[-1] for job in jobs]
        kernels = [NATIVELY.kernel(case) for case in cases if not case.rare_options]
        assert 2 * sum(kernel.emulated for kernel in kernels) < len(kernels)
        assert {native.scaled_mm, native.scaled_grouped_mm} < {each.function for each in kernels}


@pytest.mark.slow
def test_every_native_grouped_case_of_the_sweep_is_right(grouped):
    for job in Suite(ROOT, ("nvfp4",)).checked(Scale.SERVER):
        case = steps_of(job.subject)[-1]
        if NATIVELY.kernel(case).function is native.scaled_grouped_mm and not case.rare_options:
            assert (record := measured(NATIVELY, job.id)).status is Status.OK, record
