"""Arrays in a block format: decoding, packing, and the reference quantiser."""

from dataclasses import dataclass, replace

import numpy as np

from gemmwatch.oracle.formats import Array, BlockFormat, CodeType


@dataclass(frozen=True)
class Quantized:
    """One code to a byte, and scales as their type holds them. A global scale multiplies all."""

    format: BlockFormat
    codes: Array
    scales: Array
    global_scale: float | None = None
    biases: Array | None = None

    def decode(self) -> Array:
        """As float32: exact where that holds a code times its scale, and the sum with its bias."""
        format = self.format
        values, steps = format.element.decode(self.codes), format.scale.decode(self.scales)
        if format.packed:  # whole blocks, so the scales need not be repeated
            blocks = in_blocks(values, format)
            blocks *= steps[..., None]
            if self.biases is not None:
                blocks += self.biases[..., None]
        else:
            values *= spread(steps, format, values.shape)
        if self.global_scale is not None:
            values *= np.float32(self.global_scale)
        return values

    def reach(self) -> Array:
        """For each value of a biased format, the magnitudes of the parts that it is the sum of.

        A kernel may multiply by the codes and by the biases apart, and may count codes from the
        middle of their range, which moves half of that range into the bias.
        """
        assert self.biases is not None
        parts = np.abs(self.scales) * (1 << self.format.element.bits) + np.abs(self.biases)
        return spread(parts, self.format, self.codes.shape)

    def rows(self, part: slice) -> "Quantized":
        """A part of the first axis: some groups of w, or some rows of x."""
        scales = self.scales
        if self.codes.ndim > 2 or self.format.rows == 1:
            scales = scales[part]
        elif self.format.rows:
            first, stop, _ = part.indices(len(self.codes))
            scales = scales[first // self.format.rows :][: -((first - stop) // self.format.rows)]
        biases = None if self.biases is None else self.biases[part]
        return replace(self, codes=self.codes[part], scales=scales, biases=biases)


def spread(by_block: Array, format: BlockFormat, shape: tuple[int, ...]) -> Array:
    """One number for each block, repeated so that it broadcasts over values of this shape."""
    if format.block:
        by_block = by_block.repeat(format.block, axis=-1)[..., : shape[-1]]
    if format.rows > 1:
        by_block = by_block.repeat(format.rows, axis=-2)[..., : shape[-2], :]
    return by_block


def in_blocks(values: Array, format: BlockFormat) -> Array:
    """A view with the last axis split into blocks."""
    return values.reshape(*values.shape[:-1], values.shape[-1] // format.block, format.block)


def pack(codes: Array, element: CodeType) -> Array:
    """As uint32 words, which are one stream of bits. The earlier code takes the lower bits."""
    share, spare = divmod(8, element.bits)
    if spare:  # eight codes fill as many bytes as one has bits
        eights = codes.reshape(-1, 8)
        joined = eights[:, 0].astype("<u8")
        for place in range(1, 8):
            joined |= eights[:, place].astype("<u8") << np.uint64(place * element.bits)
        packed = joined[:, None].view(np.uint8)[:, : element.bits].copy()
    else:
        packed = codes[..., ::share].copy()
        for place in range(1, share):
            packed |= codes[..., place::share] << np.uint8(place * element.bits)
    words: Array = packed.reshape(-1).view(np.uint32)
    return words.reshape(*codes.shape[:-1], codes.shape[-1] * element.bits // 32)


def unpack(packed: Array, element: CodeType) -> Array:
    """The codes in packed words of any width."""
    if not packed.ndim or packed.shape[-1] * packed.itemsize * 8 % element.bits:
        return packed  # no row of codes is so long, and its caller judges the shape
    octets = np.ascontiguousarray(packed).reshape(-1).view(np.uint8)
    bits, mask = element.bits, np.uint8((1 << element.bits) - 1)
    if 8 % bits:
        stream = np.unpackbits(octets, bitorder="little")
        codes = np.packbits(stream.reshape(-1, bits), axis=1, bitorder="little")
    else:
        codes = np.stack([octets >> np.uint8(at) & mask for at in range(0, 8, bits)], axis=-1)
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * packed.itemsize * 8 // bits)
