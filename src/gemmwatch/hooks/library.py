"""What the hooks need of a framework, and the rows that list its products."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from mmap import mmap
from typing import Any, NamedTuple

ALIGNMENT = 16  # bytes, against which addresses are described
LAYERS = ("linear", "_grouped_mm")
"""torch's ops whose case has the gradients too. They are watched before autograd has run."""

Tensor = Any


def dense(given: dict[str, Any], y: Tensor) -> int:
    """Each element of the result sums a row of x."""
    return int(2 * math.prod(y.shape) * given["x"].shape[-1])


def attention(given: dict[str, Any], y: object) -> int:
    """Of both products, without the savings of a mask."""
    q, v = given["q"].shape, given["v"].shape
    return int(2 * math.prod(q[:-1]) * v[-2] * (q[-1] + v[-1]))


def uncounted(given: dict[str, Any], y: object) -> int:
    return 0


class Row(NamedTuple):
    """An entry point of a library."""

    op: str
    family: str
    """The name under which `programs.cases` states it, and `auditing.families` judges it."""
    parameters: str
    """Our names for its first parameters. The result is `x` times `w`, plus `b`."""
    flops: Callable[[dict[str, Any], Any], int] = dense
    hidden: str = ""
    """What to call it among the products that were not seen, if no family fits."""


def unseen(name: str, ops: str, parameters: str = "", flops: Any = uncounted) -> list[Row]:
    return [Row(op, "", parameters, flops, name) for op in ops.split()]


class Opaque(Exception):
    """A call's operands cannot be read. The message names such calls; without one, the call is no
    real product, or is made of other calls that will be seen."""


class Library(ABC):
    name: str
    tensor: type
    module: type
    """The base class of its layers."""

    @abstractmethod
    def signature(self, arguments: Iterable[Any]) -> Hashable:
        """Equal for calls with the same description. It runs at every call, so it must be quick."""

    @abstractmethod
    def describe(self, tensor: Tensor) -> tuple[str, Sequence[int], Sequence[int], int]:
        """Its dtype, shape and strides, and the bytes by which it is past an aligned address."""

    @abstractmethod
    def device(self, given: dict[str, Any]) -> str:
        """The method of `backends.arithmetic.Arithmetic` that has the call's contract."""

    @abstractmethod
    def facts(self, given: dict[str, Any]) -> dict[str, Any]:
        """The fields of that class as they are now, and what else only this process can tell."""

    @abstractmethod
    def address(self, weight: Tensor) -> int:
        """Equal for the views and casts that a layer makes of one weight at each step."""

    @abstractmethod
    def owner(self, weight: Tensor) -> object:
        """An object that lives for as long as that address means this weight."""

    @abstractmethod
    def wait(self, result: Tensor) -> None:
        """Until it is computed."""

    @abstractmethod
    def copy(self, parts: list[tuple[Tensor, list[Any], int]], window: mmap) -> None:
        """Take each tensor through its steps, and write what is left at its offset, row by row.

        A step is ["reshape", shape], ["expand", shape], ["take", indices] along the first axis,
        ["swap", None] of the last two axes, or ["slice", bounds of each axis].
        """

    @abstractmethod
    def values(self, indices: Tensor) -> list[int]:
        """Of a tensor of integers, in one list."""

    @abstractmethod
    def layers(self, module: Any) -> Iterable[tuple[str, Any, Iterable[Tensor]]]:
        """Each layer inside a module, with its dotted name and its own weights."""

    @abstractmethod
    def save(self, tensors: dict[str, Tensor], path: str) -> dict[str, str]:
        """Write them to `path`, with a suffix. The answer has source code for a script beside that
        file: its `imports` and settings, and the expression to `load` them."""

    @abstractmethod
    def spell(self, op: str, given: dict[str, str], names: Sequence[str]) -> str:
        """The source code of a call, from that of its arguments. `names` are the parameters."""

    def is_parameter(self, tensor: Tensor) -> bool:
        return False

    def in_backward(self) -> bool:
        return False

    def trained_weights(self) -> list[Tensor]:
        """Those whose gradients the running step of a backward pass leads to."""
        return []

    def before_call(self, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments, with a copy of any that the call will overwrite."""
        return given

    def versions(self, given: dict[str, Any]) -> object:
        """A value that changes if something writes to an operand."""
        return None
