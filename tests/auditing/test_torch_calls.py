"""Each of torch's entry points: its right result passes, and one wrong element is found."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import randn

import gemmwatch
from gemmwatch.backends.torch_scaled_mm import swizzle
from gemmwatch.oracle.formats import E2M1

FP8, HALF = torch.float8_e4m3fn, torch.bfloat16
ENDS = torch.tensor([8, 8, 40], dtype=torch.int32)


def codes(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def int4():
    packed = torch._convert_weight_to_int4pack_for_cpu(torch.randint(16, (208, 64)).int(), 1)
    x, scales = randn(3, 64).to(HALF), randn(2, 208, 2).to(HALF)
    return torch._weight_int4pack_mm_for_cpu(x, packed, 32, scales)


def fp8(x_scales, w_scales):
    x, w = randn(16, 64).to(FP8), randn(160, 64).to(FP8).t()
    return torch._scaled_mm(x, w, x_scales, w_scales, out_dtype=HALF)


def over_its_addend():
    y = randn(5, 130)
    return torch.addmm(y, randn(5, 9), randn(9, 130), alpha=-2, out=y)


MM = "matmul:m=5,n=130,k=9,dtype=fp32"
CALLS = [
    ("mm", lambda: randn(5, 9) @ randn(9, 130), f"{MM},grad=none"),
    (
        "mm",
        lambda: randn(9, 5).t() @ randn(130, 9).t(),
        f"{MM},grad=none,w=transposed,x=transposed",
    ),
    (
        "mm.out",
        lambda: torch.mm(randn(5, 9), randn(9, 130), out=torch.empty(130, 5).t()),
        f"{MM},grad=none,out=transposed",
    ),
    (
        "addmm",
        lambda: torch.addmm(randn(130), randn(5, 9), randn(9, 130), beta=0.3, alpha=1.7),
        f"{MM},alpha=1.7,beta=0.3,addend=n,grad=none",
    ),
    (
        "addmm",
        lambda: torch.addmm(torch.full((5, 130), torch.nan), randn(5, 9), randn(9, 130), beta=0),
        f"{MM},beta=0,grad=none",
    ),
    (
        "addmm_",
        lambda: randn(5, 130).addmm_(randn(5, 9), randn(9, 130)),
        f"{MM},beta=1,grad=none,inplace=1,out=contiguous",
    ),
    ("dot", lambda: randn(9) @ randn(9), "matmul:m=vector,n=vector,k=9,dtype=fp32,grad=none"),
    ("addmm.out", over_its_addend, f"{MM},alpha=-2,beta=1,grad=none,out=contiguous"),
    (
        "addmm",
        lambda: F.linear(randn(6, 40).to(HALF), randn(200, 40).to(HALF), randn(200).to(HALF)),
        "matmul:m=6,n=200,k=40,dtype=bf16,beta=1,addend=n,grad=none,w=transposed",
    ),
    (
        "addmm",
        torch.inference_mode()(lambda: F.linear(randn(2, 3, 40), randn(200, 40), randn(200))),
        "linear:m=2x3,n=200,k=40,dtype=fp32,bias=1,grad=none",
    ),
    (
        "addmv",
        lambda: torch.addmv(randn(150), randn(150, 9), randn(9)),
        "matmul:m=150,n=vector,k=9,dtype=fp32,beta=1,grad=none",
    ),
    (
        "bmm",
        lambda: torch.einsum("bij,bjk->bik", randn(3, 5, 9), randn(3, 9, 130)),
        f"{MM},batch=3,grad=none",
    ),
    (
        "baddbmm",
        lambda: torch.baddbmm(randn(3, 1, 130), randn(3, 5, 9), randn(9, 130).expand(3, 9, 130)),
        f"{MM},batch=3,beta=1,addend=bx1xn,grad=none,w=expanded",
    ),
    (
        "addbmm",
        lambda: torch.addbmm(randn(5, 130), randn(3, 5, 9), randn(3, 9, 130)),
        f"{MM},batch=3,beta=1,grad=none,reduce=1",
    ),
    (
        "_grouped_mm",
        lambda: F.grouped_mm(randn(40, 8), randn(3, 128, 8).mT, offs=ENDS),
        "grouped_mm:m=8+0+32,n=128,k=8,dtype=fp32,grad=none",
    ),
    (
        "_grouped_mm",
        lambda: F.grouped_mm(randn(40, 16).t(), randn(40, 128), offs=ENDS),
        "grouped_mm:m=8+0+32,n=16,k=128,dtype=fp32,form=wgrad",
    ),
    (
        "_grouped_mm",
        lambda: F.grouped_mm(randn(3, 16, 8), randn(40, 8).t(), offs=ENDS),
        "grouped_mm:m=8+0+32,n=16,k=8,dtype=fp32,entry=transposed,grad=none",
    ),
    (
        "_int_mm",
        lambda: torch._int_mm(codes(17, 64), codes(160, 64).t()),
        "int8:m=17,n=160,k=64,dtype=fp32,quantized=xw",
    ),
    (
        "_weight_int8pack_mm",
        lambda: torch._weight_int8pack_mm(randn(3, 64), codes(160, 64), torch.rand(160) / 64),
        "int8:m=3,n=160,k=64,dtype=fp32,quantized=w",
    ),
    (
        "_weight_int4pack_mm_for_cpu",
        int4,
        "affine:m=3,n=208,k=64,dtype=bf16,quantized=w,bits=4,group=32",
    ),
    (
        "_scaled_mm",
        lambda: fp8(torch.tensor(0.3), torch.tensor(1.7)),
        "fp8:m=16,n=160,k=64,dtype=bf16,quantized=xw,scales=tensor",
    ),
    (
        "_scaled_mm",
        lambda: fp8(torch.rand(16, 1) + 0.5, torch.rand(1, 160) + 0.5),
        "fp8:m=16,n=160,k=64,dtype=bf16,quantized=xw,scales=row",
    ),
]


def spoil_the_last(y, *operands):
    y[(-1,) * y.dim()] += 1 if y.dtype is torch.int32 else y.abs().max()


@pytest.mark.parametrize(("op", "call", "case"), CALLS, ids=[row[2] for row in CALLS])
def test_a_right_call_passes_and_one_wrong_element_is_named(plant, tmp_path, op, call, case):
    torch.manual_seed(0)
    with gemmwatch.audit() as right:
        call()
    assert (right.findings, right.non_finite, right.coverage) == ([], None, 1)
    plant(op, spoil_the_last)
    with gemmwatch.audit(out=tmp_path) as wrong:
        y = call()
    (finding,) = wrong.findings
    assert (finding.case, finding.differences, finding.elements.wrong) == (case, [], 1)
    assert finding.elements.example == tuple(size - 1 for size in y.shape)
    assert finding.elements.got == y[finding.elements.example].item()
    with pytest.raises(SystemExit, match="True"):
        exec(finding.replay.read_text(), {"__file__": str(finding.replay)})


@pytest.mark.slow
def test_a_replay_passes_where_the_kernel_is_right(plant, tmp_path):
    plant("mm", spoil_the_last)
    with gemmwatch.audit(out=tmp_path) as report:
        randn(5, 9) @ randn(9, 130)
    replayed = subprocess.run([sys.executable, report.findings[0].replay], capture_output=True)
    assert (replayed.returncode, replayed.stdout.split()[-1]) == (0, b"right")


@pytest.mark.parametrize("damage", [lambda y: None, spoil_the_last])
def test_swizzled_nvfp4_is_decoded_as_the_adapter_lays_it_out(damage):
    """No CPU has this kernel, so one that multiplies the known values stands in for it."""
    torch.manual_seed(0)
    values, operands, scales = [], [], []
    for rows, second in ((130, 0.5), (160, 3.0)):
        held, steps = torch.randint(16, (rows, 96)), (torch.rand(rows, 6) + 0.5).to(FP8)
        decoded = torch.from_numpy(E2M1.values)[held] * steps.float().repeat_interleave(16, 1)
        values.append(decoded * second)
        operands.append((held[:, ::2] | held[:, 1::2] << 4).byte().view(torch.float4_e2m1fn_x2))
        scales.append([swizzle(steps.view(torch.uint8)).view(FP8), torch.tensor(second)])
    y = (values[0] @ values[1].t()).to(HALF)
    damage(y)
    recipe = [F.ScalingType.BlockWise1x16, F.ScalingType.TensorWise]
    order = [F.SwizzleType.SWIZZLE_32_4_4, F.SwizzleType.NO_SWIZZLE]
    arguments = operands[0], operands[1].t(), scales[0], recipe, scales[1], recipe, order, order
    with torch.library._scoped_library("aten", "IMPL") as library, gemmwatch.audit() as report:
        library.impl("_scaled_mm_v2", lambda *args, **kwargs: y, "CPU")
        F.scaled_mm(*arguments, output_dtype=HALF)
    case = "nvfp4:m=130,n=160,k=96,dtype=bf16,quantized=xw,global_scale=1,grad=none"
    assert report.coverage == 1
    assert [each.case for each in report.findings] == ([case] if damage is spoil_the_last else [])
