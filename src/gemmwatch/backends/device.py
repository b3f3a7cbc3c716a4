"""What the worker needs of a framework on a device. A device knows nothing of ops."""

import os
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from gemmwatch.backends.names import switches
from gemmwatch.backends.process_state import user_flushes
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import View
from gemmwatch.ops.options import ModeName
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Array, Dtype
from gemmwatch.records.record import CallPattern, Platform, Scale

Tensor = Any
Tensors = Mapping[str, Tensor]
Function = Callable[..., Any]
Launch = Callable[[], Any]
"""Launches kernels, and gives one tensor or a sequence of them."""


@dataclass(frozen=True)
class Mode:
    """A wrapper round a function: `wrap(function, **arguments)`. A repro script quotes it."""

    wrap: Function
    arguments: dict[str, Any]

    def __call__(self, function: Function) -> Function:
        wrapped: Function = self.wrap(function, **self.arguments)
        return wrapped


@dataclass(frozen=True)
class ModeSupport:
    """How a library runs any kernel in one of the modes that a case can name."""

    mode: Callable[[Case, CallPattern], Mode]
    """For a case, and the variant of it that is being checked."""
    require: Callable[[Case], None]
    """Raises `Unsupported` if the mode is known, before any call, not to take the case."""
    refusal: Callable[[Exception], str] = lambda error: ""
    """What an error means, if the mode declines a kernel with it."""
    contract: Callable[[Case, Contract], Contract] = lambda case, usual: usual
    forget: Callable[[], None] = lambda: None
    """Drops what earlier cases have had compiled."""


class Device(ABC):
    name: ClassVar[str]
    """That of its backend."""
    package: ClassVar[str]
    tensors: ModuleType
    """The functions that a repro script quotes: tensor, host, strided, assign and backward."""
    type: str = ""
    """As the framework names it, if `tensors.tensor` must be told."""
    word: ClassVar[str]
    """The NumPy type in which the framework takes packed codes."""
    scale: Scale
    cache: ClassVar[str] = "warm"
    """The state of the caches during a timed call."""
    memory: int | None = None
    """In bytes, if it has memory of its own."""
    inference: Mode | None = None
    """The mode of a call that needs no gradient."""
    reset: "partial[Any] | None" = None
    """The call with which the constructor undid modes that the process's start-up code had set."""

    def __init__(self) -> None:
        self.user_flushes = user_flushes(self.package)

    @abstractmethod
    def describe(self) -> Platform: ...

    @abstractmethod
    def contract(self, dtype: Dtype, gradient: str = "") -> Contract:
        """What its products may do in the forward pass, or to one gradient such as dx.

        That is at the library's defaults, with the settings that the user has chosen.
        """

    @property
    def modes(self) -> Mapping[ModeName, ModeSupport]:
        """Those that a case can name, besides eager."""
        return {}

    def strict(self, dtype: Dtype) -> Mode | None:
        """The mode that turns reduced-precision reductions off, if there is one."""
        return None

    def refusals(self, dtype: Dtype, elements: int) -> dict[str, str]:
        """The errors with which it may decline such tensors, each with what it means."""
        return {}

    def require_ranks(self, ranks: int) -> None:
        """Raise `Unsupported` unless this many processes can each have a device."""
        raise Unsupported(f"{self.name} is not run on several ranks")

    def survives_errors(self) -> bool:
        """Whether the worker can go on, now that an exception has passed through the library."""
        return False

    @abstractmethod
    def upload(self, array: Array) -> Tensor:
        """A copy in memory that the library allocates."""

    def view(self, memory: Tensor, view: View) -> Tensor:
        return self.tensors.strided(memory, view.shape, view.strides, view.offset)

    @abstractmethod
    def overwrite(self, memory: Tensor, array: Array) -> None:
        """Update in place, as an optimiser does."""

    @abstractmethod
    def download(self, tensor: Tensor) -> Array:
        """In the tensor's own dtype; it may share the tensor's memory."""

    @abstractmethod
    def poison(self, sizes: list[int]) -> None:
        """Leave NaN where the next allocations of these many bytes will land."""

    @abstractmethod
    def forward(self, function: Function, arguments: Tensors) -> Launch:
        """The call that inference makes."""

    def backward(
        self, function: Function, arguments: Tensors, names: Sequence[str], dy: Tensor
    ) -> tuple[Tensor, Launch]:
        """y as training computes it, and the call that gives the gradients of `names`."""
        y, gradients = self.tensors.backward(function, arguments, names, dy)
        return y, gradients

    @abstractmethod
    def synchronize(self) -> None: ...

    def time(self, launch: Launch, number: int) -> float:
        """Mean seconds per call."""
        self.synchronize()
        start = time.perf_counter()
        for _ in range(number):
            launch()
        self.synchronize()
        return (time.perf_counter() - start) / number

    def profile(self, launch: Launch) -> tuple[str, ...]:
        """The names of the GPU kernels that one call runs, if the library can tell."""
        return ()

    def _platform(self, flags: dict[str, str], **found: Any) -> Platform:
        if self.user_flushes:
            flags = flags | {"flush_denormal": "True"}
        return Platform(
            backend=self.name,
            package=self.package,
            scale=self.scale,
            os=platform.platform(),
            python=platform.python_version(),
            numpy=np.__version__,
            switches=switches(os.environ, self.name) | flags,
            **found,
        )
