"""Put the most telling cases first, and spend a budget of time on them."""

import heapq
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from gemmwatch.ops.cases import Case, steps_of
from gemmwatch.ops.limits import Limits
from gemmwatch.records.record import Role
from gemmwatch.suite.jobs import Job

# On one core, a call of a full check costs about 100 µs, 3 ns an element and 0.05 ns a flop.
_PER_ELEMENT, _PER_FLOP = 3e-5, 5e-7
_FULL_CALLS = 16  # of a forward case; a scan makes one
_PRECISION_WEIGHT = 8  # only a full check shows lost precision, stale state and stray reads
_COUNTED_TILES = 18  # up to this many tiles, each count is a feature of its own
_TILE = 16  # a tiled kernel pays for whole tiles
_SHARE = 4  # no case may be expected to take more than this part of the time that is left


def most_telling_first(jobs: Sequence[Job], limits: Limits) -> list[Job]:
    """Each is the one that has the most features which no earlier one has, for its cost."""
    features = [_features(job, limits) for job in jobs]
    costs = [_calls(job) * _cost(steps_of(job.subject)[-1]) for job in jobs]
    heap = [(-len(features[at]) / costs[at], costs[at], at) for at in range(len(jobs))]
    heapq.heapify(heap)
    seen: set[object] = set()
    ordered = []
    while heap:
        worth, cost, at = heapq.heappop(heap)
        features[at] -= seen
        if (now := -len(features[at]) / cost) > worth:
            heapq.heappush(heap, (now, cost, at))
        else:
            seen |= features[at]
            ordered.append(jobs[at])
    return ordered


def within(jobs: Iterable[Job], seconds: float) -> Iterator[Job]:
    """The jobs that there is time for, if each is run before the next is asked for.

    A call cannot be interrupted, so a job's time is foretold from that of the largest so far.
    """
    end, largest, taken = time.monotonic() + seconds, 0.0, 0.0
    for job in jobs:
        start, work = time.monotonic(), _calls(job) * _tiles(steps_of(job.subject)[-1])
        if largest and start > end:
            return
        if work <= largest or not largest or taken * work / largest * _SHARE < end - start:
            yield job
            if work >= largest:
                largest, taken = work, time.monotonic() - start


def _calls(job: Job) -> int:
    case = steps_of(job.subject)[-1]
    return 1 if job.role is Role.SCAN else (_FULL_CALLS + case.calls) * len(case.outputs)


def _cost(case: Case) -> float:
    return len(case.groups) + case.elements * _PER_ELEMENT + case.flops * _PER_FLOP


def _tiles(case: Case) -> int:
    rows = sum(size // _TILE + 1 for size in case.groups)
    return math.prod((rows, case.n // _TILE + 1, case.k // _TILE + 1))


def _features(job: Job, limits: Limits) -> set[object]:
    case = steps_of(job.subject)[-1]
    sizes = {"m": max(case.groups), "n": case.n, "k": case.k}
    spans = {name: size.bit_length() // 2 for name, size in sizes.items()}  # of two octaves
    form = [(name, getattr(case, name)) for name in case.fields if name not in sizes]
    found: set[object] = {(case.dtype, *option) for option in form}
    found.add((len(case.m).bit_length() if case.grouped else len(case.m), 0 in case.m))
    found.add(tuple(spans.values()))
    for name in sizes.keys() & limits.axes.keys():
        tiles = sizes[name] // limits.axes[name].multiple
        kind = tiles if tiles <= _COUNTED_TILES else (tiles.bit_length(), min(tiles & -tiles, 8))
        found |= {(name, kind), (name, kind, *(size > _TILE for size in sizes.values()))}
    found.update(combinations([("dtype", case.dtype), *spans.items()], 2))
    if job.role is not Role.SCAN:
        found |= {(case.dtype, spans["k"], each) for each in range(_PRECISION_WEIGHT)}
        found |= {("full", *option) for option in (*form, *spans.items())}
        found.add(("full", *(size % _TILE == 0 for size in sizes.values())))
    return found
