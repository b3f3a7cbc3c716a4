"""NVFP4's reference quantiser, for finite values: each step is exact, then rounded once."""

import numpy as np

from gemmwatch.oracle.blocks import Quantized, in_blocks


def quantize(values, format, global_scale=None):
    blocks, outer = in_blocks(values, format), global_scale or 1.0
    largest = np.abs(blocks).max(axis=-1).astype(np.float64)
    scales = format.scale.encode(largest / (format.element.largest * outer))
    steps = format.scale.values.take(scales).astype(np.float64) * outer
    ratios = blocks / np.where(steps == 0, np.inf, steps)[..., None]
    return Quantized(
        format, format.element.encode(ratios.reshape(values.shape)), scales, global_scale
    )
