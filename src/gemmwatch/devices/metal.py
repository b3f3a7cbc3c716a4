"""Ask Metal itself what its GPU is. A name does not say: a virtual machine's has no chip in it."""

import ctypes

_FRAMEWORK = "/System/Library/Frameworks/{0}.framework/{0}"
_APPLE_FAMILIES = 1000  # MTLGPUFamilyApple1 is 1001


def supports_apple_family(family: int) -> bool:
    """The M1 is in family 7, and the M5 and the A19 in 10. Each supports the earlier ones too."""
    ctypes.CDLL(_FRAMEWORK.format("CoreGraphics"))  # without it, Metal has no default device
    create = ctypes.CDLL(_FRAMEWORK.format("Metal")).MTLCreateSystemDefaultDevice
    objc = ctypes.CDLL("/usr/lib/libobjc.A.dylib")
    select, send = objc.sel_registerName, objc.objc_msgSend
    create.restype = select.restype = ctypes.c_void_p
    send.argtypes, send.restype = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long), ctypes.c_bool
    return bool(send(create(), select(b"supportsFamily:"), _APPLE_FAMILIES + family))
