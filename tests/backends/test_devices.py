"""On real Metal, Blackwell and TransformerEngine. Each test skips where its device is absent."""

import pkgutil

import numpy as np
import pytest
import torch

from backends.measuring import measured
from gemmwatch.backends.opening import open_backend
from gemmwatch.errors import CannotRun
from gemmwatch.records.record import Kind, Scale, Status

LINEAR = "linear:m=32,n=64,k=128,dtype=fp32,bias=1"
GROUPED = "grouped_mm:m=16+8+24,n=64,k=128,dtype=fp32"
WEIGHTS = "nvfp4:m=4,n=64,k=128,dtype=bf16,quantized=w"
BOTH = "nvfp4:m=144,n=48,k=96,dtype=bf16,quantized=xw,global_scale=1"
QUANTIZE = "nvfp4_quantize:m=32,k=64,dtype=bf16,global_scale=1"
RECIPE = "linear:m=128,n=128,k=128,dtype=bf16,bias=1,recipe=nvfp4"

CALLS = {
    "torch-mps": "torch.nn.functional.linear",
    "mlx": "mlx.core.addmm",
    "te": "transformer_engine.pytorch.Linear.forward",
}


def on_gpu(name):
    try:
        backend = open_backend(name)
    except CannotRun as absent:
        pytest.skip(str(absent))
    if backend.device.scale is Scale.CPU:
        pytest.skip(f"{name} finds no GPU")
    return backend


@pytest.mark.parametrize(
    ("name", "id"),
    [
        *(("torch-mps", id) for id in (LINEAR, GROUPED, WEIGHTS)),
        *(("mlx", id) for id in (LINEAR, GROUPED, WEIGHTS, BOTH, QUANTIZE)),
        ("mlx", "nvfp4:m=5+0+9,n=64,k=128,dtype=bf16,quantized=w,global_scale=1"),
        ("mlx", "nvfp4:m=5+0+9,n=64,k=128,dtype=bf16,quantized=xw"),
        *(("te", id) for id in (LINEAR, GROUPED, BOTH, QUANTIZE, RECIPE, f"{RECIPE}_default")),
        ("te", f"{LINEAR},time=backward"),
    ],
)
def test_a_plain_case_is_right_and_has_a_time(name, id):
    record = measured(on_gpu(name), id, timed=True)
    if record.status is Status.UNSUPPORTED:
        pytest.skip(record.reason)
    assert record.status is Status.OK, record
    assert record.timing.median > 0


@pytest.mark.parametrize("name", CALLS)
def test_a_planted_fault_is_caught(name, monkeypatch):
    backend, real = on_gpu(name), pkgutil.resolve_name(CALLS[name])
    monkeypatch.setattr(CALLS[name], lambda *given: real(*given) + 1)
    assert measured(backend, LINEAR).faults[0].kind is Kind.STRUCTURE


@pytest.mark.parametrize("size", [256, 1 << 22])
def test_unwritten_memory_is_nan_on_mps(size):
    device = on_gpu("torch-mps").device
    device.poison([4 * size])
    assert np.isnan(device.download(torch.empty(size, device="mps"))).all()


def test_blackwell_runs_nvfp4_natively():
    backend = on_gpu("torch-cuda")
    if torch.version.hip or torch.cuda.get_device_capability() < (10, 0):
        pytest.skip("needs a Blackwell GPU")
    for dtype in ("fp32", "bf16", "fp16"):
        record = measured(backend, BOTH.replace("bf16", dtype))
        assert (record.status, record.emulated) == (Status.OK, False), record
