"""The positions at which two recordings had read the same text, and can be compared."""

from dataclasses import dataclass

import numpy as np

from gemmwatch.drift.following import is_legible
from gemmwatch.drift.recording import NOBODY, Recording, Steps
from gemmwatch.drift.spelling import shared_length
from gemmwatch.oracle.formats import Array

NAMELESS = -2
_LONGEST_CHARACTER = 4


@dataclass(frozen=True, eq=False)
class Side:
    """One recording at the shared positions."""

    positions: Array
    keys: Array
    """The candidates, numbered alike on both sides; NAMELESS if unknown, NOBODY if absent."""
    scores: Array


@dataclass(frozen=True)
class Alignment:
    a: Side
    b: Side
    whole: bool
    """The tokens are known to be the same until one recording ends."""


def align(a: Recording, b: Recording) -> Alignment:
    """Past a fork, two free runs read different texts, so only a forced run goes on there."""
    keys = _keys(a.steps, b.steps)
    pairs, whole = _walk(a, b, *keys)
    sides = []
    for steps, key, positions in zip((a.steps, b.steps), keys, pairs.T, strict=True):
        top = key[steps.top[positions]]
        # Two tokens with one spelling cannot be told apart on the other side.
        repeated = (top[:, :, None] == top[:, None, :]).sum(axis=2) > 1
        repeated[:, 0] = False
        top[repeated & (top != NOBODY)] = NAMELESS
        sides.append(Side(positions, top, steps.scores[positions]))
    return Alignment(sides[0], sides[1], whole)


def _keys(*sides: Steps) -> list[Array]:
    """A number for each place in each vocabulary, by id if both have ids, else by bytes."""
    by_id = all(
        steps.vocabulary[place].id is not None
        for steps in sides
        for place in steps.top[:1].flat
        if place != NOBODY
    )
    numbers: dict[int | bytes, int] = {}
    keys = []
    for steps in sides:
        names = [t.id if by_id else t.data if is_legible(t) else None for t in steps.vocabulary]
        known = [NAMELESS if n is None else numbers.setdefault(n, len(numbers)) for n in names]
        keys.append(np.array([*known, NOBODY]))  # NOBODY is -1, so it finds itself here
    return keys


def _walk(a: Recording, b: Recording, keys_a: Array, keys_b: Array) -> tuple[Array, bool]:
    left, right = keys_a[a.steps.tokens].tolist(), keys_b[b.steps.tokens].tolist()
    data_a, data_b = (
        [side.steps.vocabulary[place].data for place in side.steps.tokens.tolist()]
        for side in (a, b)
    )
    usable_a, usable_b = (
        (keys[side.steps.top[:, 0]] >= 0).tolist() for side, keys in ((a, keys_a), (b, keys_b))
    )
    texts = [side.text.encode(errors="replace") for side in (a, b)]
    agreed = shared_length(*texts)
    texts_part = agreed < min(map(len, texts)) and not (a.forced or b.forced)
    pairs: list[tuple[int, int]] = []
    i = j = offset = 0
    certain = True
    while i < len(left) and j < len(right):
        if usable_a[i] and usable_b[j]:
            pairs.append((i, j))
        ours, theirs = data_a[i], data_b[j]
        withheld = any(
            side.steps.token(at).id is None and not side.steps.scored[at]
            for side, at in ((a, i), (b, j))
            if NAMELESS in (left[i], right[j])
        )
        if NAMELESS not in (left[i], right[j]):
            same = left[i] == right[j]
        elif withheld and (ours.startswith(theirs) or theirs.startswith(ours)):
            # One entry may stand for several tokens of the other side.
            while len(ours) < len(theirs) and i + 1 < len(left):
                ours += data_a[i := i + 1]
            while len(theirs) < len(ours) and j + 1 < len(right):
                theirs += data_b[j := j + 1]
            same = ours == theirs
        else:
            # Such tokens could hide a fork, which only the texts would show.
            same = not texts_part or offset + _LONGEST_CHARACTER <= agreed
            certain = False
        if not same:
            return np.array(pairs, int).reshape(-1, 2), False
        i, j, offset = i + 1, j + 1, offset + len(ours)
    return np.array(pairs, int).reshape(-1, 2), certain
