"""Whether the computer runs on its battery, and so at clocks that save power."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def on_battery(root: Path = Path("/")) -> bool:
    if sys.platform == "darwin":
        command = ["/usr/bin/pmset", "-g", "batt"]
        return "'Battery Power'" in subprocess.check_output(command, text=True)
    return any(map(_is_draining, (root / "sys/class/power_supply").glob("*/uevent")))


def _is_draining(uevent: Path) -> bool:
    """The battery of a mouse has the scope Device."""
    facts = []
    with suppress(OSError):  # an empty bay refuses to be read
        facts = uevent.read_text().split()
    return "POWER_SUPPLY_STATUS=Discharging" in facts and "POWER_SUPPLY_SCOPE=Device" not in facts
