"""Each GPU's matrix instructions, as mmasim models them bit for bit.

A format joins by a row in the table of each GPU that has an instruction for it. mmasim 2.1.1 has
no model of CDNA4, so there is no MI355.
"""

import os
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from backends import te_double

# The import compiles one C++ function. In a shared folder, a killed run would leave it locked.
with TemporaryDirectory() as _folder:
    _path = os.pathsep.join([pytest.importorskip("ninja").BIN_DIR, os.environ["PATH"]])
    with mock.patch.dict(os.environ, TORCH_EXTENSIONS_DIR=_folder, PATH=_path):
        pytest.importorskip("mmasim", reason="mmasim is a test dependency only on Linux")
        from mmasim.amd import MFMA
        from mmasim.arithmetic.fma import MMA_FMA
        from mmasim.nv_ptx import WGMMA, TCGen05MMA, TCGen05MMABlockScale


class Fma:
    """A chain of IEEE fused multiply-adds: NVIDIA's fp32, and AMD's fp32 matrix instructions."""

    k, a_type, c_type = 1, torch.float32, torch.float32

    def dpa(self, a, b, c):
        return MMA_FMA().dpa(*torch.broadcast_tensors(a, b), c)


@dataclass(frozen=True, eq=False)
class Gpu:
    name: str
    properties: SimpleNamespace
    instructions: dict
    """By the name of a dtype, a block format, or a lossy mode that the user may turn on.

    An 8-bit format has a row for each pair of types, such as ("fp8", E5M2, E4M3).
    """

    def __str__(self):
        return self.name


def _of_each_pair(prefix, make, names):
    """A row for each two types of 8-bit codes, which `names` gives as the ISA does."""
    return {(prefix, a, b): make(names[a], names[b]) for a in names for b in names}


_OCP = {torch.float8_e4m3fn: "e4m3", torch.float8_e5m2: "e5m2"}
_FNUZ = {torch.float8_e4m3fnuz: "fp8", torch.float8_e5m2fnuz: "bf8"}

H100 = Gpu(
    "H100",
    te_double.H100,
    {
        "fp32": Fma(),
        "tf32": WGMMA("Hopper", "m64n8k8.f32.tf32.tf32"),
        "bf16": WGMMA("Hopper", "m64n8k16.f32.bf16.bf16"),
        "fp16": WGMMA("Hopper", "m64n8k16.f32.f16.f16"),
        "fp16 totals": WGMMA("Hopper", "m64n8k16.f16.f16.f16"),
        **_of_each_pair("fp8", lambda a, b: WGMMA("Hopper", f"m64n8k32.f32.{a}.{b}"), _OCP),
    },
)
B200 = Gpu(
    "B200",
    te_double.B200,
    {
        "fp32": Fma(),
        "tf32": TCGen05MMA("Blackwell", "m64n8k8.kind::tf32.f32.tf32.tf32"),
        "bf16": TCGen05MMA("Blackwell", "m64n8k16.kind::f16.f32.bf16.bf16"),
        "fp16": TCGen05MMA("Blackwell", "m64n8k16.kind::f16.f32.f16.f16"),
        "fp16 totals": TCGen05MMA("Blackwell", "m64n8k16.kind::f16.f16.f16.f16"),
        "nvfp4": TCGen05MMABlockScale(
            "Blackwell", "m128n8k64.kind::mxf4nvf4.block16.f32.e2m1.e2m1.ue4m3"
        ),
        "mxfp4": TCGen05MMABlockScale(
            "Blackwell", "m128n8k64.kind::mxf4.block32.f32.e2m1.e2m1.ue8m0"
        ),
        **_of_each_pair(
            "fp8",
            lambda a, b: TCGen05MMA("Blackwell", f"m64n8k32.kind::f8f6f4.f32.{a}.{b}"),
            _OCP,
        ),
        **_of_each_pair(
            "mxfp8",
            lambda a, b: TCGen05MMABlockScale(
                "Blackwell", f"m128n8k32.kind::mxf8f6f4.block32.f32.{a}.{b}.ue8m0"
            ),
            _OCP,
        ),
    },
)
MI250 = Gpu(
    "MI250",
    SimpleNamespace(**vars(te_double.MI300) | {"name": "AMD MI250X", "gcnArchName": "gfx90a"}),
    {
        "fp32": Fma(),
        "bf16": MFMA("CDNA2", "f32_16x16x16bf16_1k"),
        "fp16": MFMA("CDNA2", "f32_16x16x16f16"),
    },
)
MI300 = Gpu(
    "MI300",
    te_double.MI300,
    {
        "fp32": Fma(),
        "tf32": MFMA("CDNA3", "f32_16x16x8_xf32"),
        "bf16": MFMA("CDNA3", "f32_16x16x16_bf16"),
        "fp16": MFMA("CDNA3", "f32_16x16x16_f16"),
        **_of_each_pair("fp8", lambda a, b: MFMA("CDNA3", f"f32_16x16x32_{a}_{b}"), _FNUZ),
    },
)
GPUS = [H100, B200, MI250, MI300]


def multiply(instruction, a, b):
    """a·bᵀ in fp32, by one instruction after another along rows that are padded with zeros."""
    a, b = (_padded(each, instruction.k) for each in (a, b))
    total = torch.zeros(len(a), len(b), dtype=instruction.c_type)
    return instruction.dpa(a[:, None], b[None], total).float()


def multiply_blocks(instruction, a, b):
    """The same for operands that are each a pair: packed codes and scales, both as bytes."""
    width, blocks = instruction.k // instruction.packing, instruction.k // instruction.block_size
    (a, a_scales), (b, b_scales) = (
        (_padded(codes, width), _padded(scales, blocks).view(instruction.s_type))
        for codes, scales in (a, b)
    )
    a, b = a.view(instruction.a_type), b.view(instruction.b_type)
    total = torch.zeros(len(a), len(b))
    for step in range(a.shape[1] // width):
        codes = slice(step * width, (step + 1) * width)
        scales = slice(step * blocks, (step + 1) * blocks)
        total = instruction.dpa(
            a[:, None, codes],
            b[None, :, codes],
            total,
            a_scales[:, None, scales],
            b_scales[None, :, scales],
        )
    return total


def _padded(matrix, step):
    bits = matrix.detach().view(torch.uint8) if matrix.itemsize == 1 else matrix.detach()
    return F.pad(bits, (0, -matrix.shape[1] % step)).contiguous().view(matrix.dtype)
