"""A script that prints what NVIDIA's driver says of device 0. A sick driver can hang or crash."""

import ctypes
import json

_NO_DEVICE = 100
_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*


def ask() -> dict[str, object]:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {"absent": "no NVIDIA driver"}
    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    status = (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), 0)
        or cuda.cuDeviceGetName(name, len(name), device)
        or cuda.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device)
        or cuda.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
        or cuda.cuDriverGetVersion(ctypes.byref(version))
    )
    if status == _NO_DEVICE:
        return {"absent": "an NVIDIA driver but no visible GPU"}
    if status:
        return {"absent": f"an NVIDIA driver that fails with CUDA error {status}"}
    return {
        "name": name.value.decode(),
        "architecture": f"sm{major.value}{minor.value}",
        "cuda": version.value // 1000,
    }


if __name__ == "__main__":
    print(json.dumps(ask()))
