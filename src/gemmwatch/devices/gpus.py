"""Find the GPU that a framework would use, without installing one."""

import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from gemmwatch.devices import machine
from gemmwatch.errors import Unsupported

_SECONDS = 60  # a driver without persistence mode wakes every GPU first


@dataclass(frozen=True)
class Hardware:
    name: str
    architecture: str = ""
    """Such as sm100 or gfx942."""
    cuda: int = 0
    """The newest major version of CUDA that the driver runs."""
    address: int = field(default=0, compare=False)
    """An AMD GPU's domain, bus, device and function, packed as AMD SMI takes them."""

    def __str__(self) -> str:
        shown = self.architecture and self.architecture not in self.name
        return f"{self.name} ({self.architecture})" if shown else self.name


def nvidia() -> Hardware:
    """From the driver's library: unlike nvidia-smi, it numbers and names devices as torch does."""
    script = Path(__file__).with_name("ask_cuda.py")
    answer = json.loads(_output(sys.executable, "-I", "-S", str(script)))
    if "absent" in answer:
        raise Unsupported(answer["absent"])
    return Hardware(**answer)


def amd(root: Path = Path("/")) -> Hardware:
    found = _amd_devices(root)
    if not found:
        raise Unsupported("no AMD GPU")
    if not os.access(root / "dev/kfd", os.R_OK | os.W_OK):
        raise Unsupported(f"{found[0]}, but no access to /dev/kfd (join the render group)")
    return _visible(found)[0]


def visible_amd(root: Path = Path("/")) -> list[Hardware]:
    """The AMD GPUs that are not hidden, whether or not this user may open them."""
    try:
        return _visible(_amd_devices(root))
    except Unsupported:
        return []


def amd_as_probed(opened: Hardware, root: Path = Path("/")) -> Hardware:
    """A GPU that a framework has opened, under the name that the preflight gives it.

    The framework's own name comes from a table in its wheel, and may be generic or empty.
    """
    alike = (each for each in visible_amd(root) if each.architecture == opened.architecture)
    return next(alike, replace(opened, name=opened.name or f"AMD {opened.architecture}"))


def _amd_devices(root: Path) -> list[Hardware]:
    """From the kernel's topology: ROCm's own tools may only come with the wheels."""
    found = []
    nodes = (root / "sys/class/kfd/kfd/topology/nodes").glob("[0-9]*")
    for node in sorted(nodes, key=lambda node: int(node.name)):
        values = dict(re.findall(r"(\w+) (\d+)", _text(node / "properties")))
        render = f"renderD{values.get('drm_render_minor')}"
        target = int(values.get("gfx_target_version", 0))  # 0 for a CPU
        if target and (root / "dev/dri" / render).exists():  # a container has only its own
            own = _gfx(target // 10000, target // 100 % 100, target % 100)
            name = _text(root / "sys/class/drm" / render / "device/product_name")
            address = int(values.get("domain", 0)) << 16 | int(values.get("location_id", 0))
            architecture = _override(node.name) or own
            found.append(Hardware(name or f"AMD {own}", architecture, address=address))
    return found


def _override(node: str) -> str:
    """The architecture that the user tells ROCm to take a node for, if any."""
    variable = "HSA_OVERRIDE_GFX_VERSION"
    given = os.environ.get(f"{variable}_{node}", os.environ.get(variable, ""))
    version = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", given)
    return _gfx(*map(int, version.groups())) if version else ""


def _gfx(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def _visible(found: list[Hardware]) -> list[Hardware]:
    hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    for variable in ("ROCR_VISIBLE_DEVICES", hip):  # the second picks from what the first leaves
        places = os.environ.get(variable, "all").split(",")
        if all(re.fullmatch(r"-?\d*", place) for place in places):
            by_place = {str(place): device for place, device in enumerate(found)}
            if not (found := [by_place[place] for place in places if place in by_place]):
                raise Unsupported(f"no AMD GPU that {variable} leaves visible")
    return found


def metal() -> Hardware:
    if sys.platform != "darwin":
        raise Unsupported("no Metal device")
    if platform.machine() == "arm64":
        return Hardware(machine.processor())
    return discrete(_output("/usr/sbin/system_profiler", "-json", "SPDisplaysDataType"))


def discrete(profile: str) -> Hardware:
    """Of an Intel Mac's GPUs, torch passes over the low-power one that is built in."""
    names = [gpu.get("sppci_model", "") for gpu in json.loads(profile)["SPDisplaysDataType"]]
    for name in names:
        if name and "Intel" not in name:
            return Hardware(name)
    raise Unsupported(f"only {', '.join(names) or 'a processor'}")


PROBES: dict[str, Callable[[], Hardware]] = {"nvidia": nvidia, "amd": amd, "metal": metal}


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # the kernel refuses the nodes of other containers
        return ""


def _output(*command: str) -> str:
    try:
        return subprocess.check_output(command, text=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise Unsupported(f"a GPU driver that gave no answer in {_SECONDS} s") from None
    except subprocess.CalledProcessError as error:
        raise Unsupported(f"a GPU driver that failed with status {error.returncode}") from None
