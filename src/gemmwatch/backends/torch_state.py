"""torch's process-wide state. A second interpreter runs this file, so it imports only torch."""

import sys
from contextlib import ExitStack

import torch

_EXACT = ("none", "ieee", "False")
# Before 2.9 there is one setting for all devices, which each takes in its own way.
_OLD_PRECISIONS = {"cuda": {"high": "tf32", "medium": "tf32"}, "cpu": {"medium": "bf16"}}


def modes(device: str) -> tuple[object, ...]:
    """The state that `reset` sets."""
    if torch.__version__ >= (2, 5):
        autocast = torch.is_autocast_enabled(device)
    else:
        autocast = torch.is_autocast_enabled() or torch.is_autocast_cpu_enabled()
    default = torch.empty(0)
    return (
        torch.is_inference_mode_enabled(),
        torch.is_grad_enabled(),
        torch.is_anomaly_enabled(),
        (default.dtype, default.device, autocast),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        sys.float_info.min / 2,  # zero if subnormals are flushed
    )


def reset(device: str) -> ExitStack:
    """Undo the modes that would change a case's dtype or device, or stop its backward pass.

    Inference mode stays off only for as long as the result is kept.
    """
    scopes = ExitStack()
    if torch.is_inference_mode_enabled():
        scopes.enter_context(torch.inference_mode(False))
    torch.set_grad_enabled(True)
    torch.set_anomaly_enabled(False)  # it raises at the NaN that probes feed
    torch.set_default_dtype(torch.float32)
    torch.set_default_device(None)
    if torch.__version__ >= (2, 5):
        torch.set_autocast_enabled(device, False)
    else:
        torch.set_autocast_enabled(False)
        torch.set_autocast_cpu_enabled(False)
    if torch.are_deterministic_algorithms_enabled():
        # The same kernels, but no error from cuBLAS if its workspace is not configured.
        torch.use_deterministic_algorithms(True, warn_only=True)
    if device != "cpu":
        torch.set_flush_denormal(False)  # it would reach the oracle's arithmetic, but no kernel's
    return scopes


def lossy_settings(device: str) -> dict[str, str]:
    """The settings now in force that trade the precision of products for speed."""
    if device not in _OLD_PRECISIONS:
        return {}
    library = torch.backends.cuda if device == "cuda" else torch.backends.mkldnn
    matmul = getattr(library, "matmul", None)
    precision = getattr(matmul, "fp32_precision", None) or _OLD_PRECISIONS[device].get(
        torch.get_float32_matmul_precision(), "ieee"
    )
    found = {"fp32_precision": precision}
    if device == "cuda":
        found["allow_fp16_accumulation"] = str(getattr(matmul, "allow_fp16_accumulation", False))
    return {name: value for name, value in found.items() if value not in _EXACT}
