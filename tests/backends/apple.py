"""The adapters for Apple's GPUs, and MLX's for CUDA, with their kernels on the CPU."""

from unittest import mock

import mlx.core as mx
import torch

from backends.measuring import backend_on
from gemmwatch.backends import torch_kernels
from gemmwatch.backends.opening import open_backend
from gemmwatch.backends.torch_mps import TorchMps
from gemmwatch.devices import metal


def mps_on_cpu(monkeypatch, name, family):
    monkeypatch.setattr(TorchMps, "type", "cpu")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "get_name", lambda: name)
    monkeypatch.setattr(torch.mps, "synchronize", lambda: None)
    monkeypatch.setattr(metal, "supports_apple_family", lambda asked: asked <= family)
    return backend_on(TorchMps(), torch_kernels)


def mlx_on(info):
    """`info` is what `mx.device_info` gives."""
    with (
        mock.patch.object(mx, "default_device", lambda: mx.gpu),
        mock.patch.object(mx.metal, "is_available", lambda: "sm_" not in info["architecture"]),
        mock.patch.object(mx, "device_info", lambda: info),
    ):
        return open_backend("mlx")
