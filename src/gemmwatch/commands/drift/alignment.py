"""The positions at which two recordings had read the same text, and can be compared."""

from dataclasses import dataclass

import numpy as np

from gemmwatch.commands.drift.following import drops_spaces, is_legible
from gemmwatch.commands.drift.recording import NOBODY, Recording, Steps, Token
from gemmwatch.commands.drift.spelling import shared_length
from gemmwatch.oracle.formats import Array

NAMELESS = -2
_LONGEST_CHARACTER = 4  # bytes, in UTF-8


@dataclass(frozen=True, eq=False)
class AlignedScores:
    """One recording at the shared positions."""

    positions: Array
    keys: Array
    """The candidates, numbered alike on both sides; NAMELESS if unknown, NOBODY if absent."""
    scores: Array


@dataclass(frozen=True)
class Alignment:
    a: AlignedScores
    b: AlignedScores
    whole: bool
    """The tokens are known to be the same until one recording ends."""


def forks(a: AlignedScores, b: AlignedScores) -> Array:
    """The rows at which the two are known to choose differently."""
    first, second = a.keys[:, 0], b.keys[:, 0]
    return np.flatnonzero((first != second) & (first != NAMELESS) & (second != NAMELESS))


def align(a: Recording, b: Recording) -> Alignment:
    """Past a fork, two free runs read different texts, so only a forced run goes on there."""
    keys = _keys(a.steps, b.steps, trim=b" " if drops_spaces(a) or drops_spaces(b) else b"")
    pairs, whole = _walk(a, b, *keys)
    sides = []
    for steps, key, positions in zip((a.steps, b.steps), keys, pairs.T, strict=True):
        top = key[steps.top[positions]]
        # Two tokens with one spelling cannot be told apart on the other side.
        repeated = (top[:, :, None] == top[:, None, :]).sum(axis=2) > 1
        repeated[:, 0] = False
        top[repeated & (top != NOBODY)] = NAMELESS
        sides.append(AlignedScores(positions, top, steps.scores[positions]))
    return Alignment(sides[0], sides[1], whole)


def _keys(*sides: Steps, trim: bytes) -> list[Array]:
    """A number for each place in each vocabulary, by id if both have ids, else by bytes."""
    by_id = all(steps.has_ids for steps in sides)

    def name(token: Token) -> int | bytes | None:
        if by_id:
            return token.id
        return (token.data.lstrip(trim) or None) if is_legible(token) else None

    numbers: dict[int | bytes, int] = {}
    keys = []
    for steps in sides:
        names = [name(token) for token in steps.vocabulary]
        known = [NAMELESS if n is None else numbers.setdefault(n, len(numbers)) for n in names]
        keys.append(np.array([*known, NOBODY]))  # NOBODY is -1, so it finds itself here
    return keys


def _walk(a: Recording, b: Recording, keys_a: Array, keys_b: Array) -> tuple[Array, bool]:
    left, right = _Cursor(a.steps, keys_a), _Cursor(b.steps, keys_b)
    texts = [side.text.encode(errors="replace") for side in (a, b)]
    agreed = shared_length(*texts)
    texts_part = agreed < min(map(len, texts))
    pairs: list[tuple[int, int]] = []
    offset, same, certain = 0, True, True
    while same and left.more and right.more:
        if left.scored[left.at] and right.scored[right.at]:
            pairs.append((left.at, right.at))
        keys = left.keys[left.at], right.keys[right.at]
        withheld = not (left.scored[left.at] and right.scored[right.at])
        ours, theirs = left.take(), right.take()
        if NAMELESS not in keys:
            same = keys[0] == keys[1]
        elif withheld and (ours.startswith(theirs) or theirs.startswith(ours)):
            # One entry may stand for several tokens of the other side.
            while len(ours) < len(theirs) and left.more:
                ours += left.take()
            while len(theirs) < len(ours) and right.more:
                theirs += right.take()
            same = ours == theirs
        else:
            # Such tokens could hide a fork, which only the texts would show.
            same, certain = not texts_part or offset + _LONGEST_CHARACTER <= agreed, False
        offset += len(ours)
    return np.array(pairs, int).reshape(-1, 2), same and certain


class _Cursor:
    def __init__(self, steps: Steps, keys: Array) -> None:
        self.at = 0
        self.keys: list[int] = keys[steps.tokens].tolist()
        self.scored: list[bool] = steps.scored.tolist()
        self._data: list[bytes] = [steps.vocabulary[place].data for place in steps.tokens.tolist()]

    @property
    def more(self) -> bool:
        return self.at < len(self.keys)

    def take(self) -> bytes:
        self.at += 1
        return self._data[self.at - 1]
