"""Which later calls to judge, so that judging takes a fixed share of the time to the end."""

from __future__ import annotations

import math
import random
from typing import NamedTuple

SHARE = 0.03  # of the program's time; with the hooks and the first calls, that makes about a tenth

# A small program ends before its share buys enough samples, so it gets this much CPU time more,
# which a busy machine does not shrink. Each call may spend the part of what is left that would last
# for the horizon and twice the calls so far. Its first calls are all judged, whatever they cost.
_EXTRA_SECONDS = 2.0
_HORIZON, _FIRST_CALLS = 2000, 64

_LONGEST_GAP = 4096  # calls, in case they become slower than those that set the gap
_MEMORY = 0.95  # of the running means, which then span about 20 samples


class Sample(NamedTuple):
    call: int
    start: float
    end: float
    cpu_seconds: float
    """Of the program and of the judge."""


class Schedule:
    def __init__(self, now: float) -> None:
        self._random = random.Random()  # the program's own generator must not move
        self._extra = _EXTRA_SECONDS
        self._since, self._at_call = now, 0
        self._seconds = self._calls = self._cost = self._cpu = self._samples = 0.0

    def skip(self, seconds: float) -> None:
        """This time went into a first call, and is not the program's."""
        self._since += seconds

    def gap(self, sample: Sample, is_small: bool) -> int:
        """How many calls to leave alone after this one.

        Gaps are geometric, so each call is as likely as another, whatever the period of a fault.
        """
        self._seconds = _MEMORY * self._seconds + max(sample.start - self._since, 0)
        self._calls = _MEMORY * self._calls + max(sample.call - self._at_call, 1)
        self._cost = _MEMORY * self._cost + sample.end - sample.start
        self._cpu = _MEMORY * self._cpu + sample.cpu_seconds
        self._samples = _MEMORY * self._samples + 1
        self._since, self._at_call = sample.end, sample.call
        chance = SHARE * self._seconds / self._calls * self._samples / self._cost
        if is_small and self._cpu:
            self._extra = max(self._extra - sample.cpu_seconds, 0)
            chance += self._extra / (_HORIZON + 2 * sample.call) * self._samples / self._cpu
        chance = max(chance, 1 / _LONGEST_GAP)
        if chance >= 1 or (is_small and sample.call < _FIRST_CALLS):
            return 0
        return int(math.log(1 - self._random.random()) / math.log1p(-chance))
