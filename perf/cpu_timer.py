"""Our reading of a kernel's time beside torch.utils.benchmark's, warm and on the same threads.

The peer times a bare `F.linear` on the same values, with `blocked_autorange` at its defaults. Each
timer reads all the cases, then the other does. A timer's precision is the median distance of its
readings of a case from their own median.
"""

import os
import time
from collections.abc import Iterator

import numpy as np

from gemmwatch.backends.backend import Backend
from gemmwatch.backends.opening import open_backend
from gemmwatch.checks.caller import Loaded
from gemmwatch.ops.cases import Case, steps_of
from gemmwatch.ops.ids import parse_id
from gemmwatch.worker.timing import Timer, timed_probe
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
ROUNDS = 100  # at 30, chance alone puts the largest of sixteen gaps near 3%


def ours(backend: Backend, cases: list[Case]) -> list[float]:
    """In turns, as `run` takes them."""
    timers = {case: Timer(backend, case, lambda: None) for case in cases}
    readings = {}
    while timers:
        for case in list(timers):
            if timing := timers[case].sample_round():
                readings[case] = timing.median
                del timers[case]
    return [readings[case] for case in cases]


def theirs(backend: Backend, cases: list[Case]) -> list[float]:
    import torch
    from torch.utils import benchmark

    readings = []
    for case in cases:
        names = {"F": torch.nn.functional, **Loaded(backend, timed_probe(backend, case)).tensors}
        peer = benchmark.Timer("F.linear(x, w)", globals=names, num_threads=torch.get_num_threads())
        readings.append(peer.blocked_autorange().median)
    return readings


def figures() -> Iterator[Figure]:
    os.environ.update(OMP_NUM_THREADS="2", OMP_WAIT_POLICY="PASSIVE")  # as the cpu host has them
    backend, cases = open_backend("torch-cpu"), [steps_of(parse_id(id))[0] for id in CASES]
    readings, spent = np.empty((2, ROUNDS, len(cases))), np.zeros(2)
    for turn in range(ROUNDS):
        for side, read in enumerate((ours, theirs)):
            start = time.perf_counter()
            readings[side, turn] = read(backend, cases)
            spent[side] += time.perf_counter() - start
    middles = np.median(readings, axis=1)
    gaps, scatter = middles[0] / middles[1] - 1, 100 * abs(readings / middles[:, None] - 1)
    for id, middle, gap in zip(CASES, middles[1], gaps, strict=True):
        print(f"  {middle * 1e6:9.1f} µs {gap:+6.1%}  {id}")
    yield Figure("largest gap to torch.utils.benchmark", 100 * max(abs(gaps)), "%", at_most=3)
    yield Figure("its precision", precision := float(np.median(scatter[1])), "%")
    yield Figure("our precision", float(np.median(scatter[0])), "%", at_most=round(precision, 2))
    for whose, distances in zip(("our", "its"), scatter, strict=True):
        yield Figure(f"{whose} readings more than 10% off", 100 * (distances > 10).mean(), "%")
    yield Figure("its time per reading", spent[1] / readings[1].size, "s")
    yield Figure("our time over that", spent[0] / spent[1], "×", at_most=0.5)
