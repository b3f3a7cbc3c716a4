"""Ask NVML or AMD SMI whether the first visible GPU is being held below its speed.

A large GEMM reaches the power limit on a healthy GPU, and loses up to a third of its clock there.
So that limit counts only when it takes far more.
"""

import ctypes
import os
from collections.abc import Callable

from gemmwatch.devices.gpus import visible_amd

_CAPPED_SHARE = 0.5  # of the highest clock

# From nvml.h.
_NVML_SM_CLOCK = 1
_NVML_POWER_CAP = 0x4
_NVML_SLOWDOWNS = 0x8 | 0x20 | 0x40 | 0x80  # hardware, heat in software and hardware, power brake

# From amdsmi.h. Its structures have grown between releases, so only their first fields are read.
_AMD_GPUS = 2
_AMD_GFX_CLOCK = 0
_AMD_ROOM = 1 << 16  # bytes, more than any release's structures take
_AMD_COUNTS = slice(3, 8)  # running counts: processor hot, power limit, and three more of heat

IsThrottled = Callable[[], bool]


def open_monitor() -> IsThrottled | None:
    """None without such a GPU, or without the library that watches it."""
    try:
        return _amd() if visible_amd() else _nvidia()
    except (OSError, AttributeError):  # the library is absent, or too old to have a function
        return None


def _nvidia() -> IsThrottled | None:
    """NVML ignores CUDA_VISIBLE_DEVICES, so the GPU is found by its address on the bus."""
    cuda, nvml = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnvidia-ml.so.1")
    device, handle, address = ctypes.c_int(), ctypes.c_void_p(), ctypes.create_string_buffer(32)
    if (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), 0)
        or cuda.cuDeviceGetPCIBusId(address, len(address), device)
        or nvml.nvmlInit_v2()
        or nvml.nvmlDeviceGetHandleByPciBusId_v2(address, ctypes.byref(handle))
    ):
        return None

    def is_throttled() -> bool:
        """A query that the GPU does not support leaves its zero."""
        reasons, clock, highest = ctypes.c_ulonglong(), ctypes.c_uint(), ctypes.c_uint()
        nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle, ctypes.byref(reasons))
        nvml.nvmlDeviceGetClockInfo(handle, _NVML_SM_CLOCK, ctypes.byref(clock))
        nvml.nvmlDeviceGetMaxClockInfo(handle, _NVML_SM_CLOCK, ctypes.byref(highest))
        capped = reasons.value & _NVML_POWER_CAP and _is_low(clock.value, highest.value)
        return bool(reasons.value & _NVML_SLOWDOWNS or capped)

    return is_throttled


def _amd() -> IsThrottled | None:
    smi = ctypes.CDLL(f"{os.environ.get('ROCM_PATH', '/opt/rocm')}/lib/libamd_smi.so")
    handle, address = ctypes.c_void_p(), ctypes.c_uint64(visible_amd()[0].address)
    clock_of, violations_of = smi.amdsmi_get_clock_info, smi.amdsmi_get_violation_status
    if smi.amdsmi_init(ctypes.c_uint64(_AMD_GPUS)) or smi.amdsmi_get_processor_handle_from_bdf(
        address, ctypes.byref(handle)
    ):
        return None

    def violations() -> list[int]:
        """A count that the GPU does not support never changes."""
        status = (ctypes.c_uint64 * (_AMD_ROOM // 8))()
        violations_of(handle, status)
        return list(status[_AMD_COUNTS])

    counts = violations()

    def is_throttled() -> bool:
        """Since it was last asked. Counting takes 0.1 s, in which the GPU's clock would fall."""
        nonlocal counts
        clocks = (ctypes.c_uint32 * (_AMD_ROOM // 4))()
        clock_of(handle, _AMD_GFX_CLOCK, clocks)
        before, counts = counts, violations()
        hot, power, *heat = (now > was for was, now in zip(before, counts, strict=True))
        return hot or any(heat) or (power and _is_low(clocks[0], clocks[2]))

    return is_throttled


def _is_low(clock: int, highest: int) -> bool:
    return 0 < clock < _CAPPED_SHARE * highest
