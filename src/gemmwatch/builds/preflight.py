"""Refuse the wrong machine before anything is downloaded."""

import platform
import re
import shutil
import sys

from gemmwatch.builds.hosts import Host
from gemmwatch.devices import machine
from gemmwatch.devices.gpus import PROBES, Hardware
from gemmwatch.errors import CannotRun, Unsupported

_GPUS = {"nvidia": "an NVIDIA GPU", "amd": "an AMD GPU", "metal": "a Metal GPU"}
_ADVICE = "run it on such a machine, or use a host that fits this one, such as cpu"


def find_device(host: Host) -> Hardware:
    """The device that the host will measure on: its GPU, or else the processor."""
    here = f"{'macos' if sys.platform == 'darwin' else sys.platform}-{platform.machine()}"
    needs = _GPUS.get(host.gpu, "a processor")
    if host.device:
        needs += f" matching {host.device}"
    if host.platform:
        needs += f" on {host.platform}"
    try:
        device = PROBES[host.gpu]() if host.gpu else Hardware(machine.processor())
    except Unsupported as absent:
        found = f"{absent} ({machine.processor()}, {here})"
    else:
        if here.startswith(host.platform) and re.search(host.device, str(device), re.IGNORECASE):
            return device
        found = f"{device} on {here}"
    raise CannotRun(f"{host.name} needs {needs}, and found {found}; {_ADVICE}")


def require_installable(host: Host, device: Hardware) -> None:
    """What the host's own wheels need. An environment that already exists has others."""
    for channel in host.channels:
        wanted = re.fullmatch(r"cu(\d+)\d", channel)
        if wanted and 0 < device.cuda < int(wanted[1]):
            raise CannotRun(
                f"{host.name} needs a driver for CUDA {wanted[1]}, as its wheels are {channel}, "
                f"and found one for CUDA {device.cuda}; update the driver, or choose an older "
                f"channel in {host.file}"
            )


def require_programs(host: Host) -> None:
    """Or a missing compiler would show only after gigabytes of downloads."""
    for entry in host.build_programs:
        choices = entry.split("|")
        if not any(map(shutil.which, choices)):
            raise CannotRun(
                f"{host.name} compiles {host.package} with {' or '.join(choices)}, which is not "
                "here; install it, or give --python an environment that has the package"
            )


def agrees(probed: Hardware, reported: str) -> bool:
    """Whether a worker's device can be the probed one.

    An AMD GPU is told by its architecture. Of any other only model numbers are compared, since
    drivers and frameworks word one device differently, and torch before 2.9 knows a Mac's GPU only
    by its processor.
    """
    if architectures := re.findall(r"gfx\w+", reported):
        return bool(architectures[-1] == probed.architecture)
    ours, theirs = (
        {word for word in machine.machine_name(name).split("-") if re.search(r"\d", word)}
        for name in (probed.name, reported)
    )
    unnamed = not probed.architecture and reported == machine.processor()
    return unnamed or ours <= theirs or theirs <= ours
