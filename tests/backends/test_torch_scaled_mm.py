"""No FP4 hardware runs here: torch's `meta` device judges the calls, and the oracle their data."""

import pytest
import torch
import torch.nn.functional as F
from torchao.prototype.mx_formats.utils import from_blocked, to_blocked

from backends.measuring import backend_on, measured
from backends.scripting import ending, script_for
from gemmwatch.backends import torch_kernels
from gemmwatch.backends import torch_scaled_mm as native
from gemmwatch.backends.torch_cpu import TorchCpu
from gemmwatch.checks.caller import Loaded
from gemmwatch.ops.exact_probes import ExactProbes
from gemmwatch.ops.ids import parse_id
from gemmwatch.oracle.blocks import Quantized, unpack
from gemmwatch.oracle.formats import BLOCK_FORMATS, E2M1
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Status

ALIGNED = "nvfp4:m=5,n=48,k=96,dtype=bf16,quantized=xw"
NATIVE = [
    ALIGNED,
    "nvfp4:m=vector,n=16,k=32,dtype=fp32,quantized=xw",
    "nvfp4:m=2x67,n=144,k=160,dtype=fp32,quantized=xw,global_scale=1",
    "nvfp4:m=128,n=128,k=64,dtype=fp16,quantized=xw,global_scale=1",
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
        ("m=5", "m=5+3"),
        ("=xw", "=w"),
        ("=xw", "=xw,w=transposed"),
        ("=xw", "=xw,x=offset"),
    ],
)
def test_cases_that_the_kernel_cannot_take_are_not_native(old, new):
    assert not native.is_native(parse_id(ALIGNED.replace(old, new)), 10, (2, 13))
