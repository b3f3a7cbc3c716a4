"""Start torch's GPU, and tell a machine that has none from one whose GPU fails."""

import os
import re
import warnings
from typing import Any

import torch

from gemmwatch.devices import gpus
from gemmwatch.errors import CannotRun, Unsupported

# From c10/cuda/CUDAFunctions.cpp. The stub is the toolkit's, on machines that only build.
_WARNING = re.compile(r"(CUDA|HIP) initialization: ")
_NO_GPU = re.compile(r"No (CUDA|HIP) GPUs are available|Found no NVIDIA driver|is a stub library")
_FIRST_VISIBLE = re.compile(r"\s*(\d|GPU-|MIG-)")  # the list ends at anything else, such as -1


def start_gpu() -> Any:
    """The device's properties.

    Raises `Unsupported` if there is no GPU or it is hidden, and `CannotRun` if it does not start.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    reasons = [str(each.message) for each in caught if _WARNING.match(str(each.message))]
    # torch warns only the first caller in a process, but it raises the same reason every time.
    if available or torch.backends.cuda.is_built():
        try:
            properties = torch.cuda.get_device_properties(torch.cuda.current_device())
        except Exception as error:  # a call that torch deferred has a type of its own
            reasons.append(str(error))
        else:
            if available:
                return properties
    if reasons and not _is_hidden():
        reason = reasons[0].partition(" (Triggered internally")[0].partition("\n")[0]
        # HIP says that there is no GPU even if it only lacks the driver's version or permission.
        if not _NO_GPU.search(reason) or (torch.version.hip and gpus.visible_amd()):
            raise CannotRun(
                f"torch {torch.__version__} cannot start the GPU ({reason}); "
                "to use the CPU instead, give --backend torch-cpu"
            )
    raise Unsupported(f"torch {torch.__version__} finds no CUDA or ROCm GPU; try torch-cpu")


def _is_hidden() -> bool:
    names = ["CUDA", "HIP", "ROCR"] if torch.version.hip else ["CUDA"]
    lists = (os.environ.get(f"{name}_VISIBLE_DEVICES", "0") for name in names)
    return not all(map(_FIRST_VISIBLE.match, lists))
