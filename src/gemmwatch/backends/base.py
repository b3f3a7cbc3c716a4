"""What the worker needs of a framework on a device."""

import os
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from gemmwatch.backends.names import switches
from gemmwatch.backends.process_state import user_flushes
from gemmwatch.backends.traits import Traits
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import Case, Gemm, Quantize
from gemmwatch.ops.layouts import View
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Array, Dtype
from gemmwatch.records.record import Platform, Scale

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
    was_reset = False
    """Whether the constructor had to undo modes that the process's start-up code had set."""

    def __init__(self) -> None:
        self._user_flushes = user_flushes(self.package)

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
        contracts = tuple(self.contracts(case).values())
        return Traits(contracts, self.emulates(case), self.is_portable(case), self.was_reset)

    @abstractmethod
    def contract(self, case: Case) -> Contract:
        """What the forward pass may do, at the library's defaults and the user's own settings."""

    def gradient_contract(self, case: Case, output: str) -> Contract:
        """What the backward pass may do to one output."""
        forward = self.contract(case)
        # db is a plain sum, so it passes through no matrix unit.
        return replace(forward, operand_bits=24) if output == "db" else forward

    def contracts(self, case: Case) -> dict[str, Contract]:
        """Of each output."""
        gradients = case.outputs[1:] if isinstance(case, Gemm) else ()
        found = {
            name: self.gradient_contract(case, name) if name in gradients else self.contract(case)
            for name in case.outputs
        }
        # The oracle's own arithmetic then flushes too. fp16's subnormals are normal in fp32.
        if self._user_flushes and case.dtype is not Dtype.FP16:
            return {name: replace(contract, flushes=True) for name, contract in found.items()}
        return found

    def strict(self, case: Case) -> AbstractContextManager[None] | None:
        """The switch that turns reduced-precision reductions off, if there is one."""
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
        if self._user_flushes:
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
