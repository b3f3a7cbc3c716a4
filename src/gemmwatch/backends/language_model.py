"""What an adapter for language models takes, and what it gives."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from gemmwatch.oracle.formats import Array, Dtype


class Weights(Protocol):
    name: str
    folder: Path

    @property
    def dtype(self) -> Dtype: ...


class Feed(Protocol):
    def __call__(self, ids: Sequence[int], keep: int) -> Iterator[Array]:
        """Extend the text by `ids` in one pass, and give the logits after the last `keep`."""
