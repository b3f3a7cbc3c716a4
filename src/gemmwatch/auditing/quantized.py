"""Read a library's quantised operands, and decode them on the host."""

from dataclasses import dataclass

import numpy as np

from gemmwatch.auditing.remote import Part
from gemmwatch.auditing.stacks import Box, Plain, Shape, Source, Values
from gemmwatch.oracle.blocks import Quantized, unpack
from gemmwatch.oracle.formats import Array, BlockFormat, CodeType


def _covering(span: range, size: int) -> range:
    """The blocks of this size that a span touches. With a size of 0, there is one for all."""
    return range(span.start // size, -(-span.stop // size)) if size else range(1)


def _within(span: range, first: int) -> slice:
    return slice(span.start - first, span.stop - first)


@dataclass(frozen=True)
class Scaled:
    """One code to a byte, and a scale for each tile of them, as FP8 and int8 have."""

    codes: Plain
    element: CodeType
    scales: Plain
    tile: tuple[int, int]
    """Rows and columns, with 0 for all."""

    @property
    def name(self) -> str:
        return self.codes.name

    @property
    def shape(self) -> Shape:
        return self.codes.shape

    def _tiles(self, box: Box) -> Box:
        return box[0], _covering(box[1], self.tile[0]), _covering(box[2], self.tile[1])

    def parts(self, box: Box) -> list[Part]:
        return self.codes.parts(box) + self.scales.parts(self._tiles(box))

    def decode(self, box: Box, arrays: list[Array]) -> Values:
        tiles = self._tiles(box)
        scales = self.scales.decode(tiles, arrays[1:]).values.astype(np.float64)
        for axis, size in enumerate(self.tile, start=1):
            if size > 1:
                scales = scales.take(np.array(box[axis]) // size - tiles[axis].start, axis)
        codes = self.codes.decode(box, [self.element.decode(arrays[0].view(np.uint8))])
        return Values(codes.values * scales)


@dataclass(frozen=True)
class Blocks:
    """Packed codes, with a scale and perhaps a bias for each block of a row."""

    format: BlockFormat
    words: Plain
    scales: Source
    biases: Source | None = None
    global_scale: Plain | None = None
    """One for each entry."""
    divisor: float = 1
    """Of the global scale."""

    @property
    def name(self) -> str:
        return self.words.name

    @property
    def shape(self) -> Shape:
        return *self.words.shape[:2], self.words.shape[
            2
        ] * self._word_bits // self.format.element.bits

    @property
    def _word_bits(self) -> int:
        return 8 * self.words.tensor.storage.itemsize

    def _boxes(self, box: Box) -> list[tuple[Source, Box]]:
        blocks = _covering(box[2], self.format.block)
        words = self.format.block * self.format.element.bits // self._word_bits
        found: list[tuple[Source, Box]] = [
            (self.words, (*box[:2], range(blocks.start * words, blocks.stop * words)))
        ]
        found += [(each, (*box[:2], blocks)) for each in (self.scales, self.biases) if each]
        if self.global_scale:
            found.append((self.global_scale, (box[0], range(1), range(1))))
        return found

    def parts(self, box: Box) -> list[Part]:
        return [part for source, own in self._boxes(box) for part in source.parts(own)]

    def decode(self, box: Box, arrays: list[Array]) -> Values:
        pairs = zip(self._boxes(box), arrays, strict=True)
        words, scales, *rest = (
            source.decode(own, [array]).values for (source, own), array in pairs
        )
        scales = scales if self.format.microscaled else scales.astype(np.float32)
        biases = rest[0].astype(np.float32) if self.biases else None
        held = Quantized(self.format, unpack(words, self.format.element), scales, biases=biases)
        wanted = _within(box[2], box[2].start // self.format.block * self.format.block)
        values = held.decode()[..., wanted]
        if self.global_scale:
            values = values * (rest[-1].astype(np.float64) / self.divisor)
        return Values(values, (lambda: held.reach()[..., wanted]) if self.biases else None)


@dataclass(frozen=True)
class Swizzled:
    """Block scales in tiles of 128 by 4, in the order that cuBLAS reads."""

    tiles: Plain
    """One row for each 128 of the scales."""
    shape: Shape

    @property
    def name(self) -> str:
        return self.tiles.name

    def _rows(self, box: Box) -> Box:
        return box[0], _covering(box[1], 128), range(self.tiles.shape[2])

    def parts(self, box: Box) -> list[Part]:
        return self.tiles.parts(self._rows(box))

    def decode(self, box: Box, arrays: list[Array]) -> Values:
        bands = arrays[0].shape[1]
        matrix = arrays[0].reshape(bands, -1, 32, 4, 4).transpose(0, 3, 2, 1, 4)
        rows = _within(box[1], box[1].start // 128 * 128)
        return Values(matrix.reshape(1, bands * 128, -1)[:, rows, _within(box[2], 0)])


@dataclass(frozen=True)
class PackedInt4:
    """torch's int4 weights on a CPU. Rows are packed in bands, each of which goes term by term.

    A byte holds two neighbouring rows. In a whole band of a build that uses AVX, it instead holds
    two rows that are half a band apart.
    """

    format: BlockFormat
    octets: Plain
    scales_and_zeros: Plain
    """Of shape (groups, n, 2)."""
    band: int
    in_halves: bool
    name = "w"

    @property
    def shape(self) -> Shape:
        return *self.octets.shape[:2], 2 * self.octets.shape[2]

    def _rows(self, box: Box) -> range:
        bands = _covering(box[1], self.band)
        return range(bands.start * self.band, min(bands.stop * self.band, self.shape[1]))

    def parts(self, box: Box) -> list[Part]:
        rows, groups = self._rows(box), range(self.scales_and_zeros.shape[0])
        codes = self.octets.parts((box[0], rows, range(self.octets.shape[2])))
        return codes + self.scales_and_zeros.parts((groups, rows, range(2)))

    def decode(self, box: Box, arrays: list[Array]) -> Values:
        octets, k = arrays[0][0], self.shape[2]
        bands = []
        for start in range(0, len(octets), self.band):
            terms = octets[start : start + self.band].reshape(k, -1)
            halves = self.in_halves and 2 * terms.shape[1] == self.band
            bands.append(
                np.stack([terms & 15, terms >> 4], axis=1 if halves else 2).reshape(k, -1).T
            )
        scales, zeros = arrays[1].astype(np.float32).T[:, None]
        held = Quantized(
            self.format, np.concatenate(bands)[None], scales, biases=zeros - 8 * scales
        )
        wanted = slice(None), _within(box[1], self._rows(box).start), _within(box[2], 0)
        return Values(held.decode()[wanted], lambda: held.reach()[wanted])
