"""Keep a Metal GPU busy with MLX's lazy calls, so that none waits for the one before it."""

import mlx.core as mx

from gemmwatch.backends.device import Tensor

_BATCH_ARRAYS = 32  # MLX itself commits a command buffer after 20 to 50 operations
_BATCH_BYTES = 1 << 26  # results stay allocated until their batch is done


class Queue:
    """One batch of results is being built while the GPU computes the one before it."""

    def __init__(self) -> None:
        self._building: list[Tensor] = []
        self._running: list[Tensor] = []
        self._bytes = 0

    def add(self, results: Tensor | list[Tensor]) -> None:
        for array in [results] if isinstance(results, mx.array) else results:
            self._building.append(array)
            self._bytes += array.nbytes
        if len(self._building) >= _BATCH_ARRAYS or self._bytes >= _BATCH_BYTES:
            self._submit()

    def wait(self) -> None:
        self._submit()
        mx.eval(self._running)
        self._running = []

    def _submit(self) -> None:
        mx.async_eval(self._building)
        mx.eval(self._running)
        self._running, self._building, self._bytes = self._building, [], 0
