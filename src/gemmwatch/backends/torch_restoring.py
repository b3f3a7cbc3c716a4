"""Bring back all that `torch_state.reset` sets, and the generator that a kernel may draw from."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch

_DEVICES = ("cpu", "cuda", "mps")


@contextmanager
def restored() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        anomaly = torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()
        stack.callback(torch.set_anomaly_enabled, *anomaly)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        # Unlike `get_default_device`, this tells a default that was never set from the CPU.
        if chosen := getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None):
            stack.callback(torch.set_default_device, chosen.device)
        if torch.__version__ >= (2, 5):
            for device in _DEVICES:
                stack.callback(
                    torch.set_autocast_enabled, device, torch.is_autocast_enabled(device)
                )
        else:
            stack.callback(torch.set_autocast_enabled, torch.is_autocast_enabled())
            stack.callback(torch.set_autocast_cpu_enabled, torch.is_autocast_cpu_enabled())
        if torch.are_deterministic_algorithms_enabled():
            warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
            stack.callback(partial(torch.use_deterministic_algorithms, True, warn_only=warn_only))
        stack.callback(torch.set_flush_denormal, sys.float_info.min / 2 == 0)
        yield
