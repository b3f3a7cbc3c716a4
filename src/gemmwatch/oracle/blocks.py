"""Arrays in a block format: decoding, packing, and the reference quantiser."""

from dataclasses import dataclass

import numpy as np

from gemmwatch.oracle.formats import Array, BlockFormat, CodeType


@dataclass(frozen=True)
class Quantized:
    """One code and one scale per byte. The global scale multiplies the decoded values."""

    format: BlockFormat
    codes: Array
    scales: Array
    global_scale: float | None = None

    def decode(self) -> Array:
        """As float32: exact, but for one rounding if there is a global scale."""
        values = in_blocks(self.format.element.values.take(self.codes), self.format)
        values *= self.format.scale.values.take(self.scales)[..., None]
        if self.global_scale is not None:
            values *= np.float32(self.global_scale)
        return values.reshape(self.codes.shape)


def in_blocks(values: Array, format: BlockFormat) -> Array:
    """A view with the last axis split into blocks."""
    return values.reshape(*values.shape[:-1], values.shape[-1] // format.block, format.block)


def pack(codes: Array, element: CodeType) -> Array:
    """As uint32 words. Within a byte, the earlier code takes the lower bits."""
    share = 8 // element.bits
    packed = codes[..., ::share].copy()
    for place in range(1, share):
        packed |= codes[..., place::share] << np.uint8(place * element.bits)
    words: Array = packed.reshape(-1).view(np.uint32)
    return words.reshape(*codes.shape[:-1], codes.shape[-1] * element.bits // 32)


def unpack(packed: Array, element: CodeType) -> Array:
    """The codes in packed words of any width."""
    octets = np.ascontiguousarray(packed).reshape(-1).view(np.uint8)
    mask = np.uint8((1 << element.bits) - 1)
    codes = np.stack([octets >> np.uint8(at) & mask for at in range(0, 8, element.bits)], axis=-1)
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * packed.itemsize * 8 // element.bits)


def quantize(values: Array, format: BlockFormat, global_scale: float | None = None) -> Quantized:
    """The reference quantiser, for finite values: each step is exact, then rounded once."""
    scales = format.scale.encode(ideal_scales(values, format, global_scale))
    codes = format.element.encode(ideal_codes(values, format, steps(format, scales, global_scale)))
    return Quantized(format, codes, scales, global_scale)


def ideal_scales(values: Array, format: BlockFormat, global_scale: float | None) -> Array:
    """The unrounded scales that map each block's largest magnitude to the largest code."""
    largest: Array = np.abs(in_blocks(values, format)).max(axis=-1).astype(np.float64)
    return largest / (format.element.largest * (global_scale or 1.0))


def steps(format: BlockFormat, scales: Array, global_scale: float | None) -> Array:
    """What a code of 1 stands for in each block, as float64."""
    return format.scale.values.take(scales).astype(np.float64) * (global_scale or 1.0)


def ideal_codes(values: Array, format: BlockFormat, steps: Array) -> Array:
    """The unrounded codes under these steps; zero where a step is zero."""
    ratios: Array = in_blocks(values, format) / np.where(steps == 0, np.inf, steps)[..., None]
    return ratios.reshape(values.shape)
