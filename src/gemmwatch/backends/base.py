"""What the worker needs of a framework on a device."""

import os
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gemmwatch.backends.names import switches
from gemmwatch.backends.traits import Traits
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import Case, Gemm, Quantize
from gemmwatch.ops.layouts import View
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Array
from gemmwatch.results.records import Platform, Scale

Tensor = Any
Tensors = Mapping[str, Tensor]
Call = Callable[[], Tensors]
"""Launches kernels and gives their outputs by name; a missing gradient is None."""


@dataclass(frozen=True)
class OneOutput:
    """A call whose kernel can be timed bare: naming its result would add 4% to one of 5 µs."""

    name: str
    kernel: Callable[[], Tensor]

    def __call__(self) -> Tensors:
        return {self.name: self.kernel()}


class Backend(ABC):
    """Tensors are named as `Probe.feed` names them."""

    name: ClassVar[str]
    package: ClassVar[str]
    scale: Scale
    cache: ClassVar[str] = "warm"
    """The state of the caches during a timed call."""

    @abstractmethod
    def describe(self) -> Platform: ...

    @abstractmethod
    def require(self, case: Case) -> None:
        """Raise `Unsupported` if the build is known, before any call, to lack what `case` needs."""

    def refusals(self, case: Case) -> dict[str, str]:
        """The errors with which the library may decline `case`, each with what it means.

        Any other error is a crash.
        """
        return {}

    def survives_errors(self) -> bool:
        """Whether the worker can go on, now that an exception has passed through the library."""
        return False

    def emulates(self, case: Case) -> bool:
        return False

    def is_portable(self, case: Case) -> bool:
        """Whether no right build may refuse `case` for its alignment, whatever this one does."""
        return True

    def traits(self, case: Case) -> Traits:
        strict = self.strict(case)
        tight = strict[0] if strict else None
        return Traits(self.contract(case), tight, self.emulates(case), self.is_portable(case))

    @abstractmethod
    def contract(self, case: Case) -> Contract:
        """What the library may do at its default settings."""

    def strict(self, case: Case) -> tuple[Contract, AbstractContextManager[None]] | None:
        """A tighter contract, and the switch that puts it in force, if there is one."""
        return None

    @abstractmethod
    def upload(self, array: Array) -> Tensor:
        """A copy in memory that the library allocates."""

    @abstractmethod
    def view(self, memory: Tensor, view: View) -> Tensor: ...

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
    def forward(self, case: Gemm, tensors: Tensors) -> Call:
        """The call that inference makes."""

    @abstractmethod
    def backward(self, case: Gemm, tensors: Tensors) -> tuple[Tensor, Call]:
        """y as training computes it, and the call that gives the gradients."""

    @abstractmethod
    def quantize(self, case: Quantize, tensors: Tensors) -> Call:
        """The call that gives packed `codes` and unswizzled `scales`."""

    @abstractmethod
    def synchronize(self) -> None: ...

    def time(self, call: Call, number: int) -> float:
        """Mean seconds per call."""
        launch = call.kernel if isinstance(call, OneOutput) else call
        self.synchronize()
        start = time.perf_counter()
        for _ in range(number):
            launch()
        self.synchronize()
        return (time.perf_counter() - start) / number

    def kernels(self, call: Call) -> tuple[str, ...]:
        """The names of the kernels that `call` launches, if the library can tell."""
        return ()

    def _platform(self, flags: dict[str, str], **found: Any) -> Platform:
        return Platform(
            backend=self.name,
            package=self.package,
            scale=self.scale,
            os=platform.platform(),
            python=platform.python_version(),
            numpy=np.__version__,
            switches=switches(os.environ) | flags,
            **found,
        )


@contextmanager
def declining(backend: Backend, case: Case) -> Iterator[None]:
    """Turn the library's known refusals of `case` into `Unsupported`."""
    try:
        yield
    except Exception as error:
        for message, meaning in backend.refusals(case).items():
            if message in str(error):
                raise Unsupported(meaning) from error
        raise
