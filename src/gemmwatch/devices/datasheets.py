"""What makers promise of their server GPUs, which no build can make look slow."""

from typing import NamedTuple


class Datasheet(NamedTuple):
    """The peaks are in TFLOP/s, without sparsity, and fp32's without TF32."""

    fp32: float
    half: float
    gb_per_s: float


# By a part of the device's name. The figures are those of torch/_inductor/analysis/device_info.py.
_DATASHEETS = {
    "H100 80GB HBM3": Datasheet(67, 989.5, 3350),
    "A100-SXM4-80GB": Datasheet(19.5, 312.5, 2039),
    "MI300X": Datasheet(163.4, 1307.4, 5300),
}


def datasheet(device: str) -> Datasheet:
    """All zeros for a device that is not listed."""
    listed = (sheet for name, sheet in _DATASHEETS.items() if name in device)
    return next(listed, Datasheet(0, 0, 0))
