"""Refuse a system's GPU compiler that does not match the wheels that a commit is built on."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass

from gemmwatch.builds.hosts import Host
from gemmwatch.errors import CannotRun


@dataclass(frozen=True)
class _Toolkit:
    name: str
    compiler: str
    variable: str
    """Names its folder. Without it, builds look on PATH and then in `folder`."""
    folder: str
    channel: str
    version: str
    """In the compiler's --version. With `channel`, it captures the part that must be equal."""


_TOOLKITS = (
    _Toolkit(
        "ROCm",
        "hipcc",
        "ROCM_PATH",
        "/opt/rocm",
        r"rocm(\d+\.\d+)[.\d]*",
        r"HIP version: (\d+\.\d+)",
    ),
    # CUDA's libraries are compatible within a major version.
    _Toolkit("CUDA", "nvcc", "CUDA_HOME", "/usr/local/cuda", r"cu(\d+)\d", r"release (\d+)"),
)


def require_toolkit(host: Host) -> None:
    """For a commit that is compiled beside the pins. A mismatch would show only at its import."""
    for toolkit in _TOOLKITS if host.build_requires else ():
        for channel in host.channels:
            if wanted := re.fullmatch(toolkit.channel, channel):
                version, found = _installed(toolkit, os.environ | host.build_variables)
                if version != wanted[1]:
                    raise CannotRun(
                        f"{host.name} needs {toolkit.name} {wanted[1]} to compile against wheels "
                        f"from {channel}, and found {found}; set {toolkit.variable} to such a "
                        "toolkit, choose the channel of this one, or give --python an environment "
                        "that has the package"
                    )


def _installed(toolkit: _Toolkit, variables: dict[str, str]) -> tuple[str, str]:
    """The version of the compiler that a build would use, and a description of it."""
    chosen = variables.get(toolkit.variable)
    compiler = f"{chosen or toolkit.folder}/bin/{toolkit.compiler}"
    if not chosen:
        compiler = shutil.which(toolkit.compiler) or compiler
    if not shutil.which(compiler):
        return "", f"no {compiler}"
    said = subprocess.run([compiler, "--version"], capture_output=True, text=True, check=False)
    if version := re.search(toolkit.version, said.stdout):
        return version[1], f"{toolkit.name} {version[1]} at {compiler}"
    return "", f"{compiler}, which does not give its version"
