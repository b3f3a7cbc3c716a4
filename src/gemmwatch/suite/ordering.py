"""Put the most telling cases first, and spend a budget of time on them."""

import heapq
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from operator import itemgetter

from gemmwatch.ops.cases import Case, steps_of
from gemmwatch.records.record import Role
from gemmwatch.suite.jobs import Job

# On one core, a call of a full check costs about 100 µs, 3 ns an element and 0.05 ns a flop.
_PER_ELEMENT, _PER_FLOP = 3e-5, 5e-7
_FULL_CALLS, _SCAN_CALLS = 12, 2  # of a forward case; a scan's one call has more to set up
_PRECISION_WEIGHT = 8  # a full check's first task is each dtype's precision, at each length of sum
_COUNTED_STEPS = 18  # up to so many multiples of an axis's step, each is a feature of its own
_FEW = 16  # up to this size, kernels take other paths
_TILE = 32  # an interpreted kernel pays for each tile, however empty
_SHARE = 4  # no case may be expected to take more than this part of the time that is left


def most_telling_first(jobs: Sequence[Job], slow: bool = False) -> list[Job]:
    """Full checks and scans take turns, so that each sort gets half of any budget.

    The cost of a case is the host's, or if the kernel may be `slow`, its number of tiles.
    """
    checked = [job for job in jobs if job.role is not Role.SCAN]
    scanned = [job for job in jobs if job.role is Role.SCAN]
    ordered = (_ordered(each, _tiles if slow else _host_cost) for each in (checked, scanned))
    return [job for _, job in heapq.merge(*ordered, key=itemgetter(0))]


def within(jobs: Iterable[Job], seconds: float) -> Iterator[Job]:
    """The jobs that there is time for, if each is run before the next is asked for.

    A call cannot be interrupted, so a job's time is foretold from the kernel's best pace so far.
    The first job always runs.
    """
    end, paces = time.monotonic() + seconds, dict[bool, float]()
    for job in jobs:
        start, work = time.monotonic(), _calls(job) * _tiles(_case(job))
        if paces and start > end:
            return
        sort = job.role is Role.SCAN
        if not paces or paces.get(sort, 0) * work * _SHARE < end - start:
            yield job
            paces[sort] = min(paces.get(sort, math.inf), (time.monotonic() - start) / work)


def _ordered(jobs: Sequence[Job], cost_of: Callable[[Case], float]) -> Iterator[tuple[float, Job]]:
    """Each has the most features that no earlier one has, for its cost; with the cost so far."""
    sizes = [_sizes(_case(job)) for job in jobs]
    steps = {name: math.gcd(*(each[name] for each in sizes)) or 1 for name in "mnk"}
    features = [_features(job, each, steps) for job, each in zip(jobs, sizes, strict=True)]
    costs = [_calls(job) * cost_of(_case(job)) for job in jobs]
    heap = [(-len(features[at]) / costs[at], costs[at], at) for at in range(len(jobs))]
    heapq.heapify(heap)
    seen: set[object] = set()
    spent = 0.0
    while heap:
        worth, cost, at = heapq.heappop(heap)
        features[at] -= seen
        if (now := -len(features[at]) / cost) > worth:
            heapq.heappush(heap, (now, cost, at))
        else:
            yield spent, jobs[at]
            seen |= features[at]
            spent += cost


def _case(job: Job) -> Case:
    return steps_of(job.subject)[-1]


def _sizes(case: Case) -> dict[str, int]:
    return {"m": max(case.groups), "n": case.n, "k": case.k}


def _calls(job: Job) -> int:
    case = _case(job)
    return _SCAN_CALLS if job.role is Role.SCAN else (_FULL_CALLS + case.calls) * len(case.outputs)


def _host_cost(case: Case) -> float:
    return len(case.groups) + case.elements * _PER_ELEMENT + case.flops * _PER_FLOP


def _tiles(case: Case) -> int:
    """With two more for the launch."""
    rows = case.matrices * sum(-(-size // _TILE) for size in case.groups)
    return 2 + rows * max(-(-case.n // _TILE), 1) * -(-case.k // _TILE)


def _features(job: Job, sizes: Mapping[str, int], steps: Mapping[str, int]) -> set[object]:
    case = _case(job)
    spans = {name: size.bit_length() // 2 for name, size in sizes.items()}  # of two octaves
    beyond = tuple(size > _FEW for size in sizes.values())
    options = (name for name in case.fields if name not in sizes)
    found: set[object] = {(case.op, case.dtype, name, getattr(case, name)) for name in options}
    found.add((len(case.m).bit_length() if case.grouped else len(case.m), 0 in case.m))
    found.add(tuple(spans.values()))
    found.update(combinations([("dtype", case.dtype), *spans.items()], 2))
    for name, size in sizes.items():
        count = size // steps[name]
        kind = count if count <= _COUNTED_STEPS else (count.bit_length(), min(count & -count, 8))
        found |= {(name, kind), (name, kind, beyond)}
    if job.role is not Role.SCAN:
        found |= {(case.op, case.dtype, spans["k"], each) for each in range(_PRECISION_WEIGHT)}
    return found
