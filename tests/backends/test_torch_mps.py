"""The adapter's decisions, on the CPU under a Metal device's name and with its error messages."""

import json

import pytest
import torch

from backends.measuring import backend_on, measured
from gemmwatch.backends import torch_kernels
from gemmwatch.backends.torch_mps import TorchMps
from gemmwatch.devices import gpus
from gemmwatch.errors import Unsupported
from gemmwatch.ops.ids import parse_id
from gemmwatch.records.record import Status

BF16 = "linear:m=2,n=8,k=8,dtype=bf16"
FP32 = "linear:m=2,n=8,k=8,dtype=fp32"
GROUPED = "grouped_mm:m=2+2,n=8,k=8,dtype=fp32"
MISSING = "The operator 'aten::{}' is not currently implemented for the MPS device."


class OnCpu(TorchMps):
    type = "cpu"

    def synchronize(self):
        pass


@pytest.fixture
def backend(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "get_name", lambda: "Apple M5 Max")
    return backend_on(OnCpu(), torch_kernels)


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
    assert not backend.contracts(parse_id(FP32))["y"].truncates


def test_new_torch_names_the_device_itself(backend):
    assert backend.device.describe().device == "Apple M5 Max"
    assert backend.contracts(parse_id(FP32))["y"].truncates
