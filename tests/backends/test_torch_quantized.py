"""torch's FP8, MX and integer kernels: on the CPU where it has them, and else on `meta`."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torchao.prototype.mx_formats.utils import from_blocked

from backends.measuring import measured
from backends.scripting import ending, script_for
from backends.te_double import B200, H100, MI300, MI355
from command import ROOT
from gemmwatch.checks.caller import Caller, Loaded
from gemmwatch.checks.checking import check_of
from gemmwatch.ops.ids import parse_id
from gemmwatch.oracle.blocks import unpack
from gemmwatch.oracle.formats import E2M1
from gemmwatch.records.record import Scale, Status
from gemmwatch.suite.loading import Suite
from mutation.eight_bit.hunt import backend_of

FP8 = "fp8:m=2x6,n=144,k=272,dtype=bf16,quantized=xw,scales="
MX = "m=2x16,n=160,k=128,dtype=bf16,quantized=xw"
EXPERTS = "m=5+0+130,n=48,k=96,dtype=bf16,quantized=xw"
INT4 = "affine:m=2x3,n=32,k=192,dtype=bf16,quantized=w,bits=4,group=64"
INT8 = "int8:m=2x9,n=32,k=64,dtype=fp16,quantized="
ON_THE_CPU = [
    f"{FP8}tensor,w_type=e5m2fnuz",
    f"{FP8}row,x=transposed",
    f"{INT8}xw",
    f"{INT8}xw,scales=row",
    f"{INT8}w",
    INT4,
]


@pytest.mark.parametrize("id", ON_THE_CPU)
def test_the_cpus_kernel_and_its_script_are_right(id):
    with backend_of(None) as backend:
        assert (record := measured(backend, id)).status is Status.OK, record
        assert ending(script := script_for(backend, id, "y", {"gaussian": True})) is None, script


def tensors_of(backend, case):
    return Loaded(backend, check_of(Caller(backend, lambda: None), case).exact_probe()).tensors


@pytest.mark.parametrize(
    ("gpu", "id"),
    [
        (H100, f"{FP8}tensor,x_type=e5m2,fast_accum=1"),
        (H100, f"{FP8}row,x=padded"),
        (H100, "fp8:m=12,n=256,k=640,dtype=bf16,quantized=xw,scales=block"),
        (H100, f"fp8:{EXPERTS},scales=row"),
        (H100, INT4),
        (B200, f"mxfp8:{MX}"),
        (B200, f"mxfp4:{MX}"),
    ],
)
def test_torch_accepts_the_call_of_a_gpu(gpu, id):
    case = parse_id(id)
    with backend_of(gpu) as backend:
        backend.require(case)
        real = {name: each.to("meta") for name, each in tensors_of(backend, case).items()}
        with FakeTensorMode() as mode:
            tensors = {name: mode.from_tensor(each) for name, each in real.items()}
            y = backend.forward(case, tensors)()
    assert (y.shape, y.dtype) == (case.shape("y"), torch.bfloat16)


def decoded(codes, scales, swizzle):
    if codes.dtype is torch.float4_e2m1fn_x2:
        codes = torch.from_numpy(E2M1.decode(unpack(codes.view(torch.uint8).numpy(), E2M1)))
    assert scales.dtype is torch.float8_e8m0fnu and scales.is_contiguous()
    if swizzle == F.SwizzleType.SWIZZLE_32_4_4.value:
        blocked = from_blocked(scales.view(torch.uint8), len(codes), codes.shape[1] // 32)
        scales = blocked.view(scales.dtype)
    return codes.double() * scales.double().repeat_interleave(32, dim=1)


def mx_kernel(a, b, a_scales, a_recipe, a_order, b_scales, b_recipe, b_order, bias, dtype, *rest):
    assert a_recipe == b_recipe == [F.ScalingType.BlockWise1x32.value]
    return (decoded(a, *a_scales, *a_order) @ decoded(b.t(), *b_scales, *b_order).t()).to(dtype)


def grouped_mx_kernel(a, b, a_scales, a_recipe, a_order, b_scales, b_recipe, b_order, ends, *rest):
    """Each group's rows have their scales padded to 128 rows, as MSLK reads them."""
    parts, start, place = [], 0, 0
    for group, end in enumerate(ends.tolist()):
        if length := (end - start) + -(end - start) % 128:
            x = a[start:end], b[group], [a_scales[0][place : place + length]], a_recipe, a_order
            parts.append(mx_kernel(*x, [b_scales[0][group]], b_recipe, b_order, *rest))
        start, place = end, place + length
    return torch.cat(parts)


@pytest.mark.parametrize(
    ("gpu", "id"),
    [
        (B200, f"mxfp8:{MX},x_type=e5m2"),
        (B200, f"mxfp4:{MX}"),
        (B200, f"mxfp8:{EXPERTS}"),
        (B200, f"mxfp4:{EXPERTS}"),
        (MI355, f"mxfp4:{MX}"),
    ],
)
def test_the_mx_arguments_mean_the_product_of_the_case(gpu, id, monkeypatch):
    monkeypatch.setattr(torch, "_scaled_mm_v2", mx_kernel)
    monkeypatch.setattr(torch, "_scaled_grouped_mm_v2", grouped_mx_kernel)
    with backend_of(gpu) as backend:
        assert (record := measured(backend, id)).status is Status.OK, record
        assert ending(script := script_for(backend, id, "y")) is None, script


@pytest.mark.slow
def test_a_b200_has_mx_cases_of_each_kind_in_its_sweep(monkeypatch):
    monkeypatch.setattr(torch, "_scaled_mm_v2", mx_kernel)
    monkeypatch.setattr(torch, "_scaled_grouped_mm_v2", grouped_mx_kernel)
    ran = set()
    with backend_of(B200) as backend:
        for job in Suite(ROOT, ("mxfp4", "mxfp8")).checked(Scale.SERVER):
            if job.elements < 1 << 17:
                record = measured(backend, job.id)
                assert not record.failed, record
                ran |= {(job.subject.op, job.subject.grouped)} if record.calls else set()
    assert len(ran) == 4, ran


def test_a_gpu_gets_int4_codes_as_torchs_own_tests_pack_them(monkeypatch):
    """Those put the earlier code in the high half of a byte."""
    case, given = parse_id(INT4), []
    monkeypatch.setattr(torch, "_convert_weight_to_int4pack", lambda *both: given.extend(both))
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    with backend_of(H100) as backend:
        tensors = tensors_of(backend, case)
        backend.forward(case, tensors)
    codes = torch.from_numpy(unpack(tensors["w_codes"].numpy(), case.block_format.element))
    assert torch.equal(given[0], codes[:, ::2] << 4 | codes[:, 1::2])
    assert case.k % (16 * given[1]) == 0


@pytest.mark.parametrize(
    ("gpu", "id", "reason"),
    [
        (None, f"{FP8}block", "on the CPU"),
        (None, f"mxfp4:{MX}", "Blackwell"),
        (None, f"mxfp8:{MX}".replace("=xw", "=w"), "both operands"),
        (None, INT4.replace("bits=4", "bits=8"), "4 bits"),
        (None, f"{INT4},grad=all", "no gradient"),
        (H100, f"{FP8}tensor,x_type=e4m3fnuz,w_type=e4m3fnuz", "only an MI300"),
        (MI300, f"{FP8}tensor", "only FNUZ"),
        (B200, f"{FP8}block", "only on Hopper"),
        (H100, f"{INT8}xw".replace("2x9", "16"), "more than 16 rows"),
    ],
)
def test_what_torch_has_no_kernel_for_is_unsupported(gpu, id, reason):
    with backend_of(gpu) as backend:
        record = measured(backend, id)
    assert record.status is Status.UNSUPPORTED
    assert reason in record.reason


def test_an_int8_case_keeps_its_kernel_on_the_way_to_a_worker():
    case = parse_id(f"{INT8}xw")
    with backend_of(None) as backend:
        kernel = backend.kernel(case)
        assert backend.kernel(pickle.loads(pickle.dumps(case))) is kernel
