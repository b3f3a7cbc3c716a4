"""A tensor of the audited program as a stack of matrices, of which any box can be read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from gemmwatch.auditing.remote import Part, Remote
from gemmwatch.oracle.formats import Array
from gemmwatch.programs.strides import Strided

Box = tuple[range, range, range]
"""Entries, rows and columns."""
Shape = tuple[int, ...]
ALL = slice(None)


class Values(NamedTuple):
    values: Array
    reach: Callable[[], Array] | None = None
    """Of affine weights: the magnitudes of the parts that each value is the sum of."""

    @property
    def T(self) -> "Values":
        reach = self.reach
        return Values(self.values.swapaxes(1, 2), reach and (lambda: reach().swapaxes(1, 2)))


class Source(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def shape(self) -> Shape: ...

    def parts(self, box: Box) -> list[Part]: ...

    def decode(self, box: Box, arrays: list[Array]) -> Values: ...


@dataclass(frozen=True)
class Plain:
    """A tensor whose elements are read as they are."""

    name: str
    tensor: Strided
    shape: Shape
    steps: list[Any] = field(default_factory=list)
    """They lead from the tensor to `shape`, or to its last two axes if there is one entry."""
    rank: int = 3
    by_columns: bool = False
    """Whether columns lie together in memory, so that the transpose is quicker to copy."""
    taken: Array | None = None
    """The row of the flattened tensor that each row is, if they are not in order."""

    def parts(self, box: Box) -> list[Part]:
        steps, box_shape = [*self.steps], tuple(map(len, box))
        if box_shape != self.shape:
            steps.append(("slice", [(axis.start, axis.stop) for axis in box[-self.rank :]]))
        if self.by_columns:
            steps.append(("swap", None))
            box_shape = box_shape[0], box_shape[2], box_shape[1]
        return [Part(self.name, steps, box_shape, self.tensor.storage)]

    def decode(self, box: Box, arrays: list[Array]) -> Values:
        return Values(arrays[0].swapaxes(1, 2) if self.by_columns else arrays[0])

    def rows_in_tensor(self, entry: int, rows: Array) -> Array:
        found: Array = entry * self.shape[1] + rows if self.taken is None else self.taken[rows]
        return found


def plain(
    name: str, tensor: Strided, shape: Shape, own: Shape | None = None, whole: Shape | None = None
) -> Plain:
    """`tensor` is reshaped to `own`, broadcast to `whole`, and reshaped to `shape`."""
    final = shape[1:] if shape[0] == 1 else shape
    steps, now = [], tensor.shape
    for step, then in (("reshape", own), ("expand", whole), ("reshape", final)):
        if then is not None and then != now:
            steps.append((step, now := then))
    keeps_matrices = tensor.shape[-2:] == shape[1:] and min(shape[1:]) > 1
    by_columns = keeps_matrices and tensor.strides[-2] < tensor.strides[-1]
    return Plain(name, tensor, shape, steps, len(final), by_columns)


def as_stored(name: str, tensor: Strided) -> Plain:
    """With its leading dimensions as the entries."""
    *batch, height, width = tensor.shape
    return plain(name, tensor, (math.prod(batch), height, width))


def gathered(name: str, tensor: Strided, indices: Array) -> Plain:
    """The matrices of `tensor` that have these flat indices, one below another."""
    *batch, height, width = tensor.shape
    shape = 1, len(indices) * height, width
    steps = [("reshape", (math.prod(batch), height, width)), ("take", indices.tolist())]
    taken = (indices[:, None] * height + np.arange(height)).reshape(-1)
    return Plain(name, tensor, shape, [*steps, ("reshape", shape)], taken=taken)


@dataclass(frozen=True)
class Stack:
    source: Source
    box: Box
    """In the source's own orientation."""
    transposed: bool = False

    @classmethod
    def of(cls, source: Source) -> "Stack":
        entries, rows, columns = map(range, source.shape)
        return cls(source, (entries, rows, columns))

    @property
    def shape(self) -> Shape:
        entries, rows, columns = map(len, self.box)
        return (entries, columns, rows) if self.transposed else (entries, rows, columns)

    @property
    def T(self) -> "Stack":
        return replace(self, transposed=not self.transposed)

    def part(self, entries: slice = ALL, rows: slice = ALL, columns: slice = ALL) -> "Stack":
        rows, columns = (columns, rows) if self.transposed else (rows, columns)
        box = self.box[0][entries], self.box[1][rows], self.box[2][columns]
        return Stack(self.source, box, self.transposed)


def read(remote: Remote, stacks: Sequence[Stack]) -> list[Values]:
    """In one exchange. The next overwrites them."""
    parts = [stack.source.parts(stack.box) for stack in stacks]
    arrays, found = iter(remote.read([part for each in parts for part in each])), []
    for stack, own in zip(stacks, parts, strict=True):
        values = stack.source.decode(stack.box, [next(arrays) for _ in own])
        found.append(values.T if stack.transposed else values)
    return found
