"""The smallest number and the shortest list that still fail. Nothing here does I/O.

An oracle answers True (it fails), False (it does not) or None (it cannot be tried). Only True is
ever built on, so each result is one that was seen to fail, whatever the oracle's shape.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Oracle = Callable[[Item], bool | None]


def edge(
    wrong: int, right: int, fails: Oracle[int], allowed: Callable[[int], bool] = lambda value: True
) -> int:
    """Halve the gap between two values, and return the failing end of what is left of it.

    Round numbers come first: where only aligned sizes can run, they are the ones that can.
    """
    while True:
        low, high = sorted((wrong, right))
        middle = _roundest(low, high, allowed)
        if middle is None:
            return wrong
        for value in (middle, _roundest(low, middle, allowed), _roundest(middle, high, allowed)):
            if value is not None and (answer := fails(value)) is not None:
                wrong, right = (value, right) if answer else (wrong, value)
                break
        else:
            return wrong


def _roundest(low: int, high: int, allowed: Callable[[int], bool]) -> int | None:
    """The allowed value next to the one with the most trailing zeros, strictly between the two."""
    if high - low < 2:
        return None
    bits = (low ^ (high - 1)).bit_length() - 1
    start = (high - 1) >> bits << bits
    nearby = (range(start, high), range(start - 1, low, -1))
    return next((value for values in nearby for value in values if allowed(value)), None)


def smallest(value: int, fails: Oracle[int]) -> int:
    """A size from 1 to `value` that fails, given that `value` does.

    Small sizes are cheap, so they come first: whole tiles, tiles and one, and `value`'s own
    remainders.
    """
    tiles = [1 << bits for bits in range(value.bit_length())]
    guesses = {size for t in tiles for size in (t, t + 1, value % t, t + value % t)}
    return _first(value, sorted(guesses), fails)


def fewest(count: int, fails: Oracle[int]) -> int:
    """As `smallest`, for a count of which more never hurts."""
    return _first(count, (1 << bits for bits in range(count.bit_length())), fails)


def _first(value: int, guesses: Iterable[int], fails: Oracle[int]) -> int:
    right = 0
    for guess in guesses:
        if 0 < guess < value:
            answer = fails(guess)
            if answer:
                value = guess
            elif answer is False:
                right = guess
    return edge(value, right, fails)


def shortest(items: Sequence[Item], fails: Oracle[tuple[Item, ...]]) -> tuple[Item, ...]:
    """A subsequence that fails and can lose no one item, given that all of `items` fails.

    Each item that is needed costs a logarithmic number of trials, and late ones the least.
    """
    kept: tuple[Item, ...] = ()
    rest = tuple(items)
    while rest and (answer := fails(kept)) is not True:
        count = _tail(kept, rest, fails)
        if answer is None and count == len(rest) and kept:
            break
        kept, rest = (*kept, rest[-count]), rest[len(rest) - count + 1 :]
    else:
        rest = ()
    kept += rest
    while True:
        fewer = (kept[:place] + kept[place + 1 :] for place in range(len(kept)))
        if (found := next(filter(fails, fewer), None)) is None:
            return kept
        kept = found


def _tail(kept: tuple[Item, ...], rest: tuple[Item, ...], fails: Oracle[tuple[Item, ...]]) -> int:
    return fewest(len(rest), lambda count: fails(kept + rest[-count:]))
