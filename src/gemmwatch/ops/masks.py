"""Masks that keep sums short however long the contraction is."""

import numpy as np

from gemmwatch.ops.probe import Operand
from gemmwatch.oracle.blocks import Quantized, spread


def period_for(length: int, terms: int) -> int:
    """The period of a mask that leaves at most `terms` of `length`."""
    return max(-(-length // terms), 1)


def mask(operand: Operand, period: int, phase: int) -> None:
    """Zero all but the diagonals where (row + column) % period == phase, in place.

    Each row and each column keeps one element in `period`, so one mask shortens the sums along
    either axis, and its `period` phases together keep every element once. In an affine
    operand, some code of each block must stand for zero.
    """
    array = operand.codes if isinstance(operand, Quantized) else operand
    height, width = array.shape[-2:]
    if period == 1 or not array.size:
        return
    line = np.zeros(height + width, array.dtype)
    if isinstance(operand, Quantized):
        line[...] = operand.format.element.code(-0.0)
        line[phase % period :: period] = 0xFF
        kept = np.lib.stride_tricks.as_strided(line, (height, width), line.strides * 2)
        array &= kept
        if operand.biases is not None:
            zeros = (-operand.biases / operand.scales).astype(np.uint8)
            array |= spread(zeros, operand.format, array.shape) & ~kept
    else:
        line[phase % period :: period] = 1
        array *= np.lib.stride_tricks.as_strided(line, (height, width), line.strides * 2)
