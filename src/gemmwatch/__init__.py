"""Track the speed and the correctness of GEMM kernels across builds of their libraries.

The names of public.py can be imported from here. They load on first use, so that a worker, a traced
program and `gemmwatch --help` do not pay for them.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gemmwatch.public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name.startswith("_") or find_spec(f"gemmwatch.{name}"):  # a submodule, not yet imported
        raise AttributeError(name)
    return getattr(import_module("gemmwatch.public"), name)
