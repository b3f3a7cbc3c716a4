"""How an operand lies in memory. Whatever surrounds it is NaN."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gemmwatch.oracle.formats import Array, same_bits
from gemmwatch.words import Word

GUARD_BYTES = 1024  # a multiple of 512, so that a guarded operand keeps its alignment


class Layout(Word):
    CONTIGUOUS = "contiguous"
    TRANSPOSED = "transposed"
    """The last two axes are swapped in memory."""
    PERMUTED = "permuted"
    """The first two axes are swapped in memory."""
    PADDED = "padded"
    """Rows have a gap between them, and each starts at a multiple of 16 elements."""
    SLICED = "sliced"
    """Columns 1 to k of rows that are three elements longer."""
    STRIDED = "strided"
    """Every second element."""
    OFFSET = "offset"
    """Contiguous, one element past an aligned address."""
    BROADCAST = "broadcast"
    """One row, repeated with stride 0."""
    SCALAR = "scalar"
    """One element, repeated with stride 0, as `y.sum().backward()` passes it."""
    CHANNELS_LAST = "channels_last"
    """The second axis is the innermost in memory."""
    EXPANDED = "expanded"
    """One entry of the first axis, repeated with stride 0."""
    SPACED = "spaced"
    """Every second entry of the first axis."""


BATCH_LAYOUTS = (Layout.CHANNELS_LAST, Layout.EXPANDED, Layout.SPACED)
"""Those that add nothing on an operand of two axes."""
MATRIX_LAYOUTS = tuple(layout for layout in Layout if layout not in BATCH_LAYOUTS)
REPEATING = (Layout.BROADCAST, Layout.SCALAR, Layout.EXPANDED)


@dataclass(frozen=True)
class View:
    """Strides and offset count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


@dataclass(frozen=True)
class Placed:
    """The memory to upload, and the view of it that is the operand, if that is not all of it."""

    memory: Array
    view: View | None = None
    written: bool = False
    """Whether the kernel stores its result in the operand."""


def repeat_as(layout: Layout, values: Array, repeats_rows: bool = True) -> Array:
    """`values` as a stride-0 layout can hold them; other layouts hold anything."""
    if layout not in REPEATING or not values.size:
        return values
    strides = view_of(layout, values.shape, repeats_rows).strides
    kept = values[tuple(slice(None if stride else 1) for stride in strides)]
    return np.broadcast_to(kept, values.shape).copy()


def view_of(layout: Layout, shape: tuple[int, ...], repeats_rows: bool = True) -> View:
    """`repeats_rows` is false for a bias: if it has only one axis, that is the one to broadcast."""
    rank = len(shape)
    if not rank:
        return View((), (), int(layout in (Layout.SLICED, Layout.OFFSET)))
    if layout is Layout.SCALAR or (layout in REPEATING and rank == 1 and not repeats_rows):
        return View(shape, (0,) * rank, 0)
    if layout is Layout.BROADCAST:
        return View(shape, (0,) * (rank - 1) + (1,), 0)
    order = list(range(rank))
    if layout is Layout.TRANSPOSED:
        order[-2:] = reversed(order[-2:])
    elif layout is Layout.PERMUTED:
        order[:2] = reversed(order[:2])
    elif layout is Layout.CHANNELS_LAST:
        order[1:] = order[2:] + order[1:2]
    extents = list(shape)
    if layout is Layout.PADDED:
        extents[-1] = (shape[-1] // 16 + 1) * 16
    elif layout is Layout.SLICED:
        extents[-1] += 3
    strides, stride = [0] * rank, 2 if layout is Layout.STRIDED else 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= max(extents[axis], 1)
    if layout is Layout.SPACED:
        strides[0] *= 2
    elif layout is Layout.EXPANDED and rank > 1:
        strides[0] = 0
    return View(shape, tuple(strides), int(layout in (Layout.SLICED, Layout.OFFSET)))


def place(values: Array, view: View | None, guarded: bool) -> Placed:
    """Lay `values` out as `view` says, or contiguously; between guard bands if `guarded`."""
    if view is None and not guarded:
        return Placed(values)
    placed = allot(values.dtype, view or view_of(Layout.CONTIGUOUS, values.shape), guarded)
    window(placed)[...] = values
    return placed


def allot(dtype: np.dtype[Any], view: View, guarded: bool) -> Placed:
    """Memory for an operand that is still to be written through its `window`."""
    guard = GUARD_BYTES // dtype.itemsize if guarded else 0
    reach = sum((extent - 1) * step for extent, step in zip(view.shape, view.strides, strict=True))
    count, start = math.prod(view.shape), guard + view.offset
    end = start + (reach + 1 if count else 0)
    memory = np.empty(end + guard, dtype)
    # All bits set is NaN in every format here, E4M3 scales included.
    for unused in (memory[:start], memory[end:]) if end - start <= count else (memory,):
        unused.view(np.uint8)[...] = 0xFF
    return Placed(memory, View(view.shape, view.strides, start))


def window(placed: Placed) -> Array:
    """The operand itself, as a view of its memory."""
    memory, view = placed.memory, placed.view
    if view is None:
        return memory
    strides = [step * memory.itemsize for step in view.strides]
    offset = min(view.offset, memory.size) * memory.itemsize
    return np.ndarray(view.shape, memory.dtype, memory.view(np.uint8).data, offset, strides)


def is_intact(placed: Placed, memory: Array) -> bool:
    """Whether `memory` is what was uploaded, wherever the kernel may not write."""
    if placed.written:
        memory = memory.copy()
        window(Placed(memory, placed.view))[...] = window(placed)
    return same_bits(memory, placed.memory)
