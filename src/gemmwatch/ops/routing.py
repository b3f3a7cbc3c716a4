"""Which rows of x reach each expert, and in which order, in a product that takes indices.

A slot is one index: a run of `rows_per_index` rows of y. Slots are numbered in the order of their
groups, as the rows of y and dy are. A token is such a run of rows of x.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from gemmwatch.ops.cases import Case
from gemmwatch.oracle.formats import Array
from gemmwatch.oracle.rng import Rng


@dataclass(frozen=True)
class Routing:
    """The arrays have an entry for each slot."""

    run: int
    """The rows of a slot."""
    experts: Array
    tokens: Array
    order: Array
    """The slots, in the order in which the kernel gets them."""

    @cached_property
    def rows(self) -> Array:
        """For each row of y, its row of x."""
        rows: Array = self.tokens[:, None] * self.run + np.arange(self.run)
        return rows.reshape(-1)


@lru_cache(maxsize=4)
def routing_of(case: Case) -> Routing:
    experts = np.repeat(np.arange(len(case.m)), np.array(case.m) // case.run)
    order = _shuffled("routing", len(experts)) if case.shuffled else np.arange(len(experts))
    if case.indexed:
        tokens = _shuffled("tokens", len(experts)) // case.top_k
    elif case.top_k > 1:  # the kernel broadcasts each token over its next `top_k` indices
        tokens = np.argsort(order) // case.top_k
    else:
        tokens = np.arange(len(experts))
    return Routing(case.run, experts, tokens, order)


def _shuffled(label: str, count: int) -> Array:
    return np.argsort(Rng(label).below(1 << 30, (count,)), kind="stable")
