"""Messages between the controller and its worker: each is a pickle, as one line of Base64.

Records thus arrive as they were sent, with no loader. Both ends run this same source.
"""

import io
import pickle
from binascii import a2b_base64, b2a_base64
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from gemmwatch.ops.limits import Limits
from gemmwatch.records.record import Platform, Record

SHOWN_FRAMES = 3  # the library's end of a traceback; the rest is ours
_PROTOCOL = 5  # the newest that Python 3.10 reads


@dataclass(frozen=True)
class Start:
    """What a worker is told on its command line."""

    backend: str | None = None
    kernels: tuple[tuple[str, str, str], ...] = ()
    """For each of a user's kernels, the arguments of `load_kernel`."""
    package: tuple[str, str] | None = None
    """The tracked package's module and distribution, unless it is the framework."""


@dataclass(frozen=True)
class Greeting:
    """What a worker says once it has started."""

    platform: Platform
    unchecked: list[str]
    """A backend for each other framework that is installed."""
    first_product: Record
    """The verdict on the product with which it tried the device."""
    kernels: list[tuple[str, Limits]] = field(default_factory=list)
    """The name and the limits of each of a user's kernels."""


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """The other end has another NumPy and no framework, so it gets none of their classes."""
        if isinstance(value, np.generic):
            return type(value.item()), (value.item(),)
        if isinstance(value, str) and not isinstance(value, Enum):  # as torch.__version__ is
            return str, (str(value),)
        return NotImplemented


def encode(message: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    _PlainPickler(buffer, _PROTOCOL).dump(message)
    return b2a_base64(buffer.getvalue())


def decode(line: bytes) -> dict[str, Any]:
    message: dict[str, Any] = pickle.loads(a2b_base64(line))
    return message
