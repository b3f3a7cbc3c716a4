"""Verifying every element of an exact bf16 product, beside computing it in float64."""

import timeit
from collections.abc import Callable, Iterator

import numpy as np

from gemmwatch.ops.masks import mask
from gemmwatch.oracle.exact import verify_exact
from gemmwatch.oracle.formats import Dtype
from gemmwatch.oracle.product import ORIGIN, Product, Tally
from gemmwatch.oracle.rng import Rng
from perf.figure import Figure


def best(work: Callable[[], object], repeats: int) -> float:
    return min(timeit.repeat(work, number=1, repeat=repeats))


def operands(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = Rng("perf")
    x, w = rng.signs((size, size)), rng.signs((size, size))
    mask(w, size // 1024, 0)
    return x, w, (x @ w.T).astype(Dtype.BF16.info.storage)


def verify(x: np.ndarray, w: np.ndarray, y: np.ndarray) -> None:
    tally = Tally()
    claim = Product(y[None], ORIGIN, ORIGIN, x[None], w.T[None])
    verify_exact(claim, Dtype.BF16.info, Rng("weights"), tally)
    assert (tally.judged, tally.wrong) == (y.size, 0)


def figures() -> Iterator[Figure]:
    seconds = {}
    for size in (2048, 8192, 4096):
        x, w, y = operands(size)
        seconds[size] = best(lambda: verify(x, w, y), 5)  # noqa: B023
    wide_x, wide_w = x.astype(np.float64), w.astype(np.float64)
    reference = best(lambda: wide_x @ wide_w.T, 2)
    yield Figure("verifying 4096³", 1000 * seconds[4096], "ms")
    yield Figure("a float64 product over that", reference / seconds[4096], "×", at_least=20)
    growth = float(np.log(seconds[8192] / seconds[2048]) / np.log(4))
    yield Figure("growth from 2048³ to 8192³", growth, "as a power of n", at_most=2.25)
