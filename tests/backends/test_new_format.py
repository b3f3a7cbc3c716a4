"""A block format is a row of data and a kernel. Nothing else has to know of it."""

import pytest
import torch

from backends.measuring import measured
from backends.scripting import ending, script_for
from gemmwatch.backends.backend import Backend
from gemmwatch.backends.kernel import Kernel
from gemmwatch.backends.torch_cpu import TorchCpu
from gemmwatch.commands.explain.script import WRONG
from gemmwatch.ops import op_table
from gemmwatch.oracle.formats import E2M1, E4M3, BlockFormat
from gemmwatch.records.record import Kind, Status

FORMATS = [BlockFormat("fp4b32", E2M1, E4M3, block=32), BlockFormat("fp8b64", E4M3, E4M3, block=64)]


def decoded(codes, scales, values):
    octets = codes.view(torch.uint8).long()
    codes = octets if len(values) == 256 else torch.stack([octets % 16, octets // 16], -1)
    steps = scales.view(torch.float8_e4m3fn).float()
    return (values[codes].view(*scales.shape, -1) * steps[..., None]).flatten(-2)


def right(x, w_codes, w_scales, values):
    return (x.float() @ decoded(w_codes, w_scales, values).T).to(x.dtype)


def one_scale_a_row(x, w_codes, w_scales, values):
    return right(x, w_codes, w_scales[:, :1].expand_as(w_scales).contiguous(), values)


def narrow(x, w_codes, w_scales, values):
    return right(x.half().to(x.dtype), w_codes, w_scales, values)


@pytest.fixture(params=FORMATS, ids=lambda format: format.name)
def format(request, monkeypatch):
    for name, op in op_table.ops_of(request.param).items():
        monkeypatch.setitem(op_table.OPS, name, op)
    return request.param


def backend_with(function):
    kernel = Kernel(
        function,
        lambda case: bool(case.quantized),
        constants=lambda case: {"values": case.block_format.element.values},
    )
    return Backend(TorchCpu(), [kernel], torch.mm)


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_a_right_kernel_passes(format, dtype):
    record = measured(
        backend_with(right), f"{format.name}:m=5,n=24,k=256,dtype={dtype},quantized=w"
    )
    assert record.status is Status.OK, record


@pytest.mark.parametrize(
    ("function", "kind"), [(one_scale_a_row, Kind.STRUCTURE), (narrow, Kind.PRECISION)]
)
def test_a_wrong_kernel_is_caught_and_gets_a_script(format, function, kind):
    backend = backend_with(function)
    id = f"{format.name}:m=5,n=24,k=256,dtype=fp32,quantized=w,grad=none"
    [fault] = measured(backend, id).faults
    assert fault.kind is kind
    script = script_for(backend, id, "y", {"failing": fault.probe})
    assert ending(script).startswith(WRONG)
