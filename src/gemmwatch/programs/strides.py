"""The layout that equals a tensor's strides, or else the nearest one."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gemmwatch.hooks.library import ALIGNMENT
from gemmwatch.ops.layouts import Layout, view_of
from gemmwatch.oracle.formats import Dtype


@dataclass(frozen=True)
class Strided:
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misaligned: int
    """Bytes past an aligned address."""

    @classmethod
    def of(cls, described: list[Any]) -> "Strided":
        dtype, shape, strides, misaligned = described
        return cls(dtype, tuple(shape), tuple(strides), misaligned)

    @property
    def storage(self) -> np.dtype[Any]:
        """The type in which it is read. Floats of 8 bits or fewer are read as their codes."""
        if self.dtype == "bfloat16":
            return Dtype.BF16.info.storage
        return np.dtype("uint8" if self.dtype.startswith(("float8", "float4")) else self.dtype)

    @property
    def is_dense(self) -> bool:
        return layout_of("", self)[0] is Layout.CONTIGUOUS

    def transposed(self) -> "Strided":
        shape, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)


def layout_of(name: str, tensor: Strided) -> tuple[Layout, str]:
    """The nearest layout of the operand `name`, and how the tensor differs from it, if it does."""
    if not math.prod(tensor.shape):
        return Layout.CONTIGUOUS, ""
    # An axis of one element is never stepped along, so its stride means nothing.
    axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
    aligned_otherwise, itemsize = None, tensor.storage.itemsize
    for layout in Layout:
        if layout is Layout.SCALAR and name != "dy":
            continue
        view = view_of(layout, tensor.shape, repeats_rows=name != "b")
        if all(view.strides[axis] == tensor.strides[axis] for axis in axes):
            if view.offset * itemsize % ALIGNMENT == tensor.misaligned:
                return layout, ""
            aligned_otherwise = aligned_otherwise or layout
    start = f"starts {tensor.misaligned} bytes past an aligned address"
    if aligned_otherwise:
        dense = aligned_otherwise is Layout.CONTIGUOUS
        return Layout.OFFSET if dense else aligned_otherwise, f"{name} {start}"
    how = f"{name} has strides {tensor.strides}"
    if tensor.misaligned:
        how += f" and {start}"
    return _nearest(tensor, axes, itemsize), how


def _nearest(tensor: Strided, axes: list[int], itemsize: int) -> Layout:
    steps = [tensor.strides[axis] for axis in axes]
    if 0 in steps:
        return Layout.BROADCAST
    if tensor.shape[-1] > 1 and steps[-1] != 1:
        return Layout.TRANSPOSED if 1 in steps else Layout.STRIDED
    if len(steps) > 2 and steps[0] < steps[1]:
        return Layout.PERMUTED
    gaps = (step * itemsize % ALIGNMENT for step in steps if step != 1)
    return Layout.SLICED if tensor.misaligned or any(gaps) else Layout.PADDED
