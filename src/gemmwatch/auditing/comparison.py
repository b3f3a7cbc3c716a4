"""Compare a small window of a result with float64, by the oracle's bound.

The oracle chooses probes on which its bound is both valid and sharp. A program's values are not
chosen, so this file asks of each failure whether they broke an assumption, and judges the errors as
a whole where the bound of one element must assume the worst signs.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from gemmwatch.oracle.contract import RMS_MARGIN, SIGMAS, Bound
from gemmwatch.oracle.formats import FP32, Array
from gemmwatch.oracle.product import Example, Product, Tally
from gemmwatch.oracle.real import RMS_NEEDS, verify_real
from gemmwatch.oracle.rng import Rng

_RUNNING_TOTALS = 64  # the most parts into which a library splits a sum


@dataclass(frozen=True)
class Comparison:
    tally: Tally
    non_finite: str = ""
    """Which of a, b, bias and got first holds NaN or infinity through no fault of the kernel."""
    excess: str = ""
    """What is wrong with the errors as a whole, if each is within its bound."""


def needs_rms(bound: Bound, terms: int) -> bool:
    """Whether the bound of one element has many roundings to a half format in it."""
    return bool(bound.partials(terms)) or (bound.rounded_terms and bound.element is not FP32)


def compare(product: Product, bound: Bound, rng: Rng) -> Comparison:
    """`product` has one entry, and is in float64."""
    tally, terms = Tally(), product.a.shape[2]
    verify_real(product, bound, None, True, rng, tally)
    if tally.wrong or not math.isfinite(tally.squared_error):
        return _confirmed(product, bound, rng)
    if needs_rms(bound, terms) and tally.judged >= RMS_NEEDS and tally.error > RMS_MARGIN:
        return _by_rms(product, bound, tally)
    return Comparison(tally)


def _wanted(product: Product) -> Array:
    plain: Array = product.a @ product.b
    return plain if product.bias is None else plain + product.bias


def _confirmed(product: Product, bound: Bound, rng: Rng) -> Comparison:
    """An element that its operands make NaN or infinite is not judged."""
    wanted, tally = _wanted(product), Tally()
    special = ~np.isfinite(wanted)
    cleaned = replace(product, got=np.where(special, wanted, product.got))
    verify_real(cleaned, bound, None, False, rng, tally)
    if (example := tally.example) and _rounds_one_way(product, example):
        tally = Tally()
        verify_real(cleaned, replace(bound, equal_terms=True), None, False, rng, tally)
    tally.judged = max(tally.judged - int(special.sum()), tally.wrong)
    flaws = {
        "a": not np.isfinite(product.a).all(),
        "b": not np.isfinite(product.b).all(),
        # An attention mask holds infinity on purpose.
        "bias": product.bias is not None and np.isnan(product.bias).any(),
        "got": not tally.wrong and not np.isfinite(cleaned.got[~special]).all(),
    }
    return Comparison(tally, next((name for name, found in flaws.items() if found), ""))


def _rounds_one_way(product: Product, at: Example) -> bool:
    """Whether so many terms of this element repeat, or vanish beside their total, that their
    roundings can add up to more than random ones."""
    terms = product.a[0, at.row] * product.b[0, :, at.column]
    terms = np.abs(terms[terms != 0])
    vanishing = terms < SIGMAS * FP32.unit * terms.sum()
    repeats = terms.size - np.unique(terms).size
    return bool(max(vanishing.sum(), repeats - terms.size // 2) > math.sqrt(terms.size))


def _by_rms(product: Product, bound: Bound, tally: Tally) -> Comparison:
    wanted = _wanted(product)
    errors = np.abs(product.got - wanted)
    rounding = math.sqrt(np.mean(bound.element.half_ulp(np.abs(wanted)) ** 2) / 3)
    allowed = math.hypot(rounding * _of_sums(product, bound, wanted), _of_decoding(product, bound))
    error = math.sqrt(np.mean(errors**2))
    if not error > allowed:
        return Comparison(tally)
    # The elements to show are those that exceed the same limit by themselves.
    rows, columns = map(np.arange, errors.shape[1:])
    tally.add(product, rows, columns, errors > allowed, wanted, allowed)
    times = f"{error / rounding:.3g} times that of rounding, and {allowed / rounding:.3g}"
    return Comparison(tally, excess=f"the RMS error near it is {times} is allowed")


def _of_sums(product: Product, bound: Bound, wanted: Array) -> float:
    """`Bound.allowed_rms` is for running totals that are no larger than their results. Real terms
    may cancel, so it grows by however much larger those totals are."""
    a, b, terms = product.a[0], product.b[0], product.a.shape[2]
    step = -(-terms // _RUNNING_TOTALS)
    parts = [a[:, at : at + step] @ b[at : at + step] for at in range(0, terms, step)]
    peaks = np.abs(np.cumsum(parts, axis=0)).max(axis=0)
    growth = max(float(np.linalg.norm(peaks) / np.linalg.norm(wanted)), 1)
    # Without partial sums, the product and the result may each be rounded.
    return growth * (
        bound.allowed_rms(terms) if bound.partials(terms) else RMS_MARGIN * math.sqrt(2)
    )


def _of_decoding(product: Product, bound: Bound) -> float:
    """The RMS error that `Bound.rounded_terms` allows: two independent roundings of each weight,
    each uniform within the unit roundoff of its parts' sizes."""
    if not bound.rounded_terms:
        return 0
    sizes = product.b if product.reach is None else product.reach
    squares = np.mean(product.a**2 @ sizes.astype(np.float64) ** 2)
    return RMS_MARGIN * bound.element.unit * math.sqrt(2 * squares / 3)
