"""Ways of putting one text through a model."""

import math
from collections.abc import Callable, Container, Iterator, Sequence

import numpy as np

from gemmwatch.backends.language_model import Feed
from gemmwatch.commands.drift.recording import CANDIDATES
from gemmwatch.oracle.formats import Array

Ranking = list[tuple[int, float]]


def rank(logits: Array) -> Ranking:
    """The best candidates, with ties in the order that argmax breaks them.

    Minus infinity is how models forbid a token. NaN and plus infinity give one score of NaN.
    """
    best = int(logits.argmax())
    if not math.isfinite(logits[best]):
        return [(best, math.nan)]
    count = min(CANDIDATES, len(logits))
    ids = np.flatnonzero(logits >= np.partition(logits, -count)[-count])
    ids = ids[np.argsort(-logits[ids], kind="stable")[:count]]
    return [(int(id), float(logits[id])) for id in ids if logits[id] > -math.inf]


def in_chunks(feed: Feed, ids: Sequence[int], chunk: int, keep: int) -> Iterator[Ranking]:
    """The rankings after each of the last `keep` of `ids`."""
    for start in range(0, len(ids), chunk):
        part = ids[start : start + chunk]
        wanted = start + len(part) - (len(ids) - keep)
        yield from map(rank, feed(part, max(0, min(wanted, len(part)))))


def one_by_one(
    feed: Feed, prompt: Sequence[int], chunk: int, choose: Callable[[Ranking], int]
) -> Iterator[tuple[int, Ranking]]:
    """Each token that `choose` goes on with, and the ranking at its position; without end."""
    ids = prompt
    while True:
        [ranking] = in_chunks(feed, ids, chunk, 1)
        ids = [choose(ranking)]
        yield ids[0], ranking


def greedily(
    feed: Feed, prompt: Sequence[int], chunk: int, stops: Container[int]
) -> Iterator[tuple[int, Ranking]]:
    """Up to and including a stop token, or logits that are not finite."""
    for token, ranking in one_by_one(feed, prompt, chunk, lambda ranking: ranking[0][0]):
        yield token, ranking
        if token in stops or math.isnan(ranking[0][1]):
            return
