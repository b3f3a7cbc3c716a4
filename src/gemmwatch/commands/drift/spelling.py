"""Tokens as bytes, and other people's text as a short quotation."""

import re
from collections.abc import Callable, Iterable, Sequence

from gemmwatch.privacy import scrub
from gemmwatch.words import printable

# Byte-level BPE writes the visible Latin-1 bytes as themselves, and the others from U+0100 up.
_VISIBLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_BYTES = {chr(byte): byte for byte in _VISIBLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*_VISIBLE}))
}
_ONE_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


def speller(pieces: Iterable[str]) -> Callable[[str], bytes]:
    """What turns a vocabulary's pieces into bytes. Its mark for a space gives its kind away."""
    marks = [piece[:1] for piece in pieces]
    return _sentencepiece if marks.count("▁") > marks.count("Ġ") else _byte_level


def _byte_level(piece: str) -> bytes:
    if all(letter in _BYTES for letter in piece):
        return bytes(_BYTES[letter] for letter in piece)
    return piece.encode()  # an added token


def _sentencepiece(piece: str) -> bytes:
    byte = _ONE_BYTE.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the start that the two have in common."""
    unlike = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(unlike, min(len(first), len(second)))


def quoted(text: str | bytes) -> str:
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    return f'"{printable(text)}"'


def one_line(message: str, secrets: Iterable[str] = ()) -> str:
    """Another program's complaint, short and scrubbed."""
    return printable(" ".join(scrub(message, secrets).split())[:300])
