"""The judge's end of the connection that `hooks.client` describes."""

import json
import math
import os
import secrets
from collections.abc import Sequence
from importlib import import_module
from mmap import mmap
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from gemmwatch.oracle.formats import Array

_LEAST_WINDOW = 8 << 20  # bytes; twice a usual tile, so that it seldom has to grow
_CACHE_LINE = 64


class Part(NamedTuple):
    """What is left of a tensor after some of the steps that `Library.copy` lists."""

    name: str
    steps: list[Any]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Remote:
    """One process of the audited program."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._window: mmap | bytes = b""

    def send(self, message: object) -> None:
        self._connection.send_bytes(json.dumps(message).encode())

    def receive(self) -> Any:
        return json.loads(self._connection.recv_bytes())

    def ask(self, question: str, **details: object) -> Any:
        self.send({"ask": question, **details})
        return self.receive()

    def read(self, parts: Sequence[Part]) -> list[Array]:
        """The arrays are views of shared memory, which the next read overwrites."""
        offsets, end = [], 0
        for part in parts:
            offsets.append(end)
            end += -(-math.prod(part.shape) * part.dtype.itemsize // _CACHE_LINE) * _CACHE_LINE
        placed = list(zip(parts, offsets, strict=True))
        request = {"read": [(it.name, it.steps, at) for it, at in placed if 0 not in it.shape]}
        if end <= len(self._window):
            self.send(request)
        else:
            size = max(2 * end, _LEAST_WINDOW)
            with open(_anonymous_memory(), "r+b") as memory:
                os.ftruncate(memory.fileno(), size)
                self._window = mmap(memory.fileno(), size)
                self.send({"window": size, **request})
                reduction.send_handle(self._connection, memory.fileno(), 0)
        self.receive()
        return [np.ndarray(part.shape, part.dtype, self._window, at) for part, at in placed]


def _anonymous_memory() -> int:
    """Linux's named shared memory has 64 MB in a container, and macOS has no other kind."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("gemmwatch")
    posix, name = import_module("_posixshmem"), f"/gw{secrets.token_hex(8)}"
    descriptor: int = posix.shm_open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode=0o600)
    posix.shm_unlink(name)
    return descriptor
