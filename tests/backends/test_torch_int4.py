"""The contracts of packed int4 on GPUs, against each kernel's arithmetic imitated on the CPU."""

import pytest
import torch

from backends.apple import mps_on_cpu
from backends.measuring import measured
from backends.te_double import H100
from gemmwatch.records.record import Status
from mutation.eight_bit.hunt import backend_of

IDS = [f"affine:m=40,n=16,k={k},dtype=DTYPE,quantized=w,bits=4,group=32" for k in (32, 256, 4096)]


def flushed(values):
    return values * (values.abs() >= torch.finfo(values.dtype).tiny)


def by_code(scales_and_zeros, group):
    return (part.t().repeat_interleave(group, 1) for part in scales_and_zeros.unbind(2))


def tinygemm(x, codes, group, scales_and_zeros):
    """int4mm.cu: one fused multiply-add in bf16 decodes each weight."""
    scales, zeros = by_code(scales_and_zeros.double(), group)
    w = ((codes - 8) * scales + zeros).bfloat16()
    return (x.float() @ w.float().t()).bfloat16()


def metal(x, codes, group, scales_and_zeros):
    """Quantized.metal: x is divided so that codes need no shift, and biases are added apart."""
    scales, zeros = by_code(flushed(scales_and_zeros), group)
    shifts = 16.0 ** (torch.arange(x.shape[1]) % 4)
    biases, values = flushed(zeros - scales * 8).float(), flushed(x).float()
    terms = flushed(values / shifts)[:, None] * (scales.float() * (codes * shifts))
    return flushed((flushed(terms).sum(2) + values @ biases.t()).to(x.dtype))


@pytest.fixture
def imitate(monkeypatch):
    def imitate(kernel):
        monkeypatch.setattr(torch, "_convert_weight_to_int4pack_for_cpu", lambda codes, _: codes)
        monkeypatch.setattr(torch, "_weight_int4pack_mm_for_cpu", kernel)

    return imitate


@pytest.mark.parametrize("id", IDS)
def test_cuda_may_decode_in_bf16(imitate, id):
    imitate(tinygemm)
    with backend_of(H100) as backend:
        assert (record := measured(backend, id.replace("DTYPE", "bf16"))).status is Status.OK, (
            record
        )


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("id", IDS[:2])
def test_metal_may_shift_x_and_add_biases_apart(imitate, id, dtype, monkeypatch):
    imitate(metal)
    record = measured(mps_on_cpu(monkeypatch, "Apple M1", 7), id.replace("DTYPE", dtype))
    assert record.status is Status.OK, record.faults
