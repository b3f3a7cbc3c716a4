"""Which runs took their times alike, whatever judged their results."""

import re

from gemmwatch.backends.names import switches
from gemmwatch.records.record import Scale

# Timer 4 changed how Metal and MLX on CUDA are timed. Timer 3 ran both at a laptop's scale.
_UNCHANGED = {(3, Scale.CPU): 4, (3, Scale.SERVER): 4}
# What hosts install and set for the judge's sake.
_JUDGES_PACKAGES = re.compile(r"(numpy|ml_dtypes|torchao)\b")
_JUDGES_VARIABLE = "TORCHAO_FORCE_SKIP_LOADING_SO_FILES"
_NO_VARIABLES = ("4f53cda18c", "9228838086")  # the digests of none, and of that one alone


def timer_of(timer: int, scale: Scale) -> int:
    """The newest version of the timer that times such a device as this one did."""
    return _UNCHANGED.get((timer, scale), timer)


def timing_pins(pins: dict[str, str], backend: str) -> dict[str, str]:
    """Those that can move a time. Version 0.1 recorded every library's switches for each host."""
    found = {name: value for name, value in pins.items() if name.islower()}
    found |= switches({name: pins[name] for name in pins.keys() - found.keys()}, backend)
    found.pop(_JUDGES_VARIABLE, None)
    required = found.get("requires", "").split()
    found["requires"] = " ".join(each for each in required if not _JUDGES_PACKAGES.match(each))
    if found.get("variables") in _NO_VARIABLES:
        del found["variables"]
    return found
