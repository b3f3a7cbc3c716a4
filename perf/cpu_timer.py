"""Our reading of a kernel's time beside torch.utils.benchmark's, warm and on the same threads.

The peer times a bare `F.linear` on the same tensors, with `blocked_autorange` at its defaults. A
timer's precision is the median distance of its readings from their own median.
"""

import os
import time
from collections.abc import Callable, Iterator
from statistics import fmean, median

from gemmwatch.backends.base import Backend
from gemmwatch.backends.opening import open_backend
from gemmwatch.ops.cases import steps_of
from gemmwatch.ops.ids import parse_id
from gemmwatch.worker.caller import inference
from gemmwatch.worker.timing import time_call, timed_operands
from perf.figure import Figure

SHAPES = [
    (1, 300, 256),
    (4, 64, 128),
    (3, 200, 192),
    (7, 320, 256),
    (30, 384, 300),
    (1, 2048, 1500),
    (96, 768, 640),
    (400, 1024, 900),
]
CASES = [
    f"linear:m={m},n={n},k={k},dtype={dtype},grad=none"
    for m, n, k in SHAPES
    for dtype in ("fp32", "bf16")
]
ROUNDS = 15


def clocked(read: Callable[[], float]) -> tuple[float, float]:
    start = time.perf_counter()
    return read(), time.perf_counter() - start


def readings(backend: Backend, id: str) -> list[list[tuple[float, float]]]:
    """Ours and the peer's, taken in turn: each reading, with the seconds that it took."""
    import torch
    from torch.utils.benchmark import Timer

    [case] = steps_of(parse_id(id))
    tensors = timed_operands(backend, case)
    call, names = inference(backend, case, tensors), {"F": torch.nn.functional, **tensors}
    peer = Timer("F.linear(x, w)", globals=names, num_threads=torch.get_num_threads())
    timers = (
        lambda: time_call(backend, case, call, lambda: None).median,
        lambda: peer.blocked_autorange().median,
    )
    rounds = [[clocked(timer) for timer in timers] for _ in range(ROUNDS)]
    return [list(column) for column in zip(*rounds, strict=True)]


def figures() -> Iterator[Figure]:
    os.environ.update(OMP_NUM_THREADS="2", OMP_WAIT_POLICY="PASSIVE")  # as the cpu host has them
    backend, gaps = open_backend("torch-cpu"), []
    scatter: list[list[float]] = [[], []]
    spent: list[list[float]] = [[], []]
    for id in CASES:
        sides = readings(backend, id)
        for place, side in enumerate(sides):
            middle = median(reading for reading, _ in side)
            scatter[place] += [abs(reading / middle - 1) for reading, _ in side]
            spent[place] += [seconds for _, seconds in side]
        gap = median(ours / theirs for (ours, _), (theirs, _) in zip(*sides, strict=True)) - 1
        gaps.append(abs(gap))
        print(f"  {middle * 1e6:9.1f} µs {gap:+6.1%}  {id}")
    yield Figure("largest gap to torch.utils.benchmark", 100 * max(gaps), "%", at_most=3)
    yield Figure("its precision", 100 * median(scatter[1]), "%")
    yield Figure("our precision", 100 * median(scatter[0]), "%")
    yield Figure("its time per reading", fmean(spent[1]), "s")
    yield Figure("our time over that", fmean(spent[0]) / fmean(spent[1]), "×", at_most=0.5)
