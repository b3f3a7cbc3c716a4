"""The adapter's decisions, on the CPU under a Metal device's name and with its error messages."""

import ctypes
import json
from types import SimpleNamespace

import pytest
import torch

from backends.apple import mps_on_cpu
from backends.measuring import measured
from gemmwatch.backends.opening import open_backend
from gemmwatch.devices import gpus, metal
from gemmwatch.errors import Unsupported
from gemmwatch.ops.ids import parse_id
from gemmwatch.records.infra import CommandBufferAborted, tells_of_gpu_trouble
from gemmwatch.records.record import Status

BF16 = "linear:m=2,n=8,k=8,dtype=bf16"
FP32 = "linear:m=2,n=8,k=8,dtype=fp32"
GROUPED = "grouped_mm:m=2+2,n=8,k=8,dtype=fp32"
MISSING = "The operator 'aten::{}' is not currently implemented for the MPS device."


@pytest.fixture
def backend(monkeypatch):
    return mps_on_cpu(monkeypatch, "Apple M5 Max", family=10)


@pytest.mark.parametrize(
    ("message", "declined", "crashed"),
    [
        ("BFloat16 is not supported on MPS", BF16, FP32),
        ("BFloat16 is not supported on MPS", "nvfp4:m=2,n=8,k=16,dtype=fp32,quantized=w", GROUPED),
        ("MPS BFloat16 is only supported on MacOS 14 or newer", BF16, FP32),
        ("MPS bfloat16 type is supported on MacOS 14.0 or newer.", BF16, FP32),
        (MISSING.format("_grouped_mm"), GROUPED, FP32),
        (MISSING.format("mm"), None, GROUPED),
        ("Undefined type Float8_e4m3fn", "nvfp4_quantize:m=2,k=16,dtype=fp32", FP32),
        ("MPS backend out of memory (MPS allocated: 9 GB)", None, FP32),
    ],
)
def test_an_error_is_a_refusal_only_where_it_is_expected(backend, message, declined, crashed):
    def upload(array):
        raise TypeError(message)

    backend.device.upload = upload
    assert measured(backend, crashed).status is Status.CRASHED
    assert not declined or measured(backend, declined).status is Status.UNSUPPORTED


def test_a_huge_case_may_be_too_large(backend):
    case = parse_id("linear:m=65539,n=65541,k=8,dtype=fp16")
    with pytest.raises(Unsupported, match="too large"), backend.declining(case):
        raise RuntimeError("MPSGaph does not support tensor dims larger than INT_MAX")


def test_old_torch_on_an_intel_mac_is_named_after_the_amd_gpu(backend, monkeypatch):
    models = ["Intel UHD Graphics 630", "AMD Radeon RX 6800 XT"]
    profile = json.dumps({"SPDisplaysDataType": [{"sppci_model": model} for model in models]})
    monkeypatch.delattr(torch.backends.mps, "get_name")
    monkeypatch.setattr(gpus, "metal", lambda: gpus.discrete(profile))
    assert backend.device.describe().device == "AMD Radeon RX 6800 XT"


@pytest.mark.parametrize(
    ("name", "family", "truncates"),
    [
        ("Apple M5 Max", 10, True),
        ("Apple A19 Pro", 10, True),
        ("Apple M4", 9, False),
        ("Apple M5 (Virtual)", 5, False),
        ("Apple Paravirtual device", 5, False),
        ("AMD Radeon RX 6800 XT", 0, False),
    ],
)
def test_the_family_decides_whether_adders_may_truncate(monkeypatch, name, family, truncates):
    backend = mps_on_cpu(monkeypatch, name, family)
    contracts = backend.contracts(parse_id(f"{FP32},bias=1"))
    assert backend.device.describe().device == name
    assert (contracts["y"].truncates, contracts["db"].truncates) == (truncates, False)


def test_metal_is_asked_with_whole_pointers(monkeypatch):
    """Through C functions, as ctypes cuts an undeclared pointer to 32 bits."""
    device, selector, pointer = 0x7F12_0000_0010, 0x7F34_0000_0020, ctypes.c_void_p
    callbacks = {
        "MTLCreateSystemDefaultDevice": ctypes.CFUNCTYPE(pointer)(lambda: device),
        "sel_registerName": ctypes.CFUNCTYPE(pointer, ctypes.c_char_p)(
            {b"supportsFamily:": selector}.get
        ),
        "objc_msgSend": ctypes.CFUNCTYPE(ctypes.c_bool, pointer, pointer, ctypes.c_long)(
            lambda *given: given[:2] == (device, selector) and 1001 <= given[2] <= 1009
        ),
    }
    undeclared = ctypes.CDLL(None)._FuncPtr
    functions = {name: ctypes.cast(each, undeclared) for name, each in callbacks.items()}
    monkeypatch.setattr(ctypes, "CDLL", lambda path: SimpleNamespace(**functions))
    assert [metal.supports_apple_family(family) for family in (7, 9, 10)] == [True, True, False]


def test_half_precision_subnormals_may_flush(backend, monkeypatch):
    def flushed(tensor):
        return tensor * (tensor.abs() >= torch.finfo(tensor.dtype).smallest_normal)

    real, id = torch.nn.functional.linear, "linear:m=16,n=32,k=8,dtype=fp16,grad=none"
    monkeypatch.setattr(
        torch.nn.functional, "linear", lambda x, w, b: flushed(real(flushed(x), flushed(w)))
    )
    assert measured(backend, id).status is Status.OK
    assert measured(open_backend("torch-cpu"), id).status is Status.WRONG


def test_work_that_metal_drops_gives_neither_a_wrong_result_nor_a_time(backend, monkeypatch):
    monkeypatch.setattr(torch.nn.functional, "linear", lambda x, w, b: x.new_zeros(2, 8))
    monkeypatch.setattr(torch.Tensor, "fill_", lambda tensor, value: tensor)
    record = measured(backend, f"{FP32},grad=none")
    assert record.status is Status.CRASHED and tells_of_gpu_trouble(record.reason)
    with pytest.raises(CommandBufferAborted):
        backend.device.time(lambda: None, 1)
