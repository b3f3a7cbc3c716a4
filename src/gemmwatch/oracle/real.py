"""Verify a real-valued product against float64 and a derived bound."""

from collections.abc import Callable

import numpy as np

from gemmwatch.oracle.contract import SIGMAS, Bound
from gemmwatch.oracle.deviation import worst_error
from gemmwatch.oracle.exact import exact_product
from gemmwatch.oracle.formats import Array, Dtype
from gemmwatch.oracle.product import Product, Tally
from gemmwatch.oracle.rng import Rng

_WHOLE_BELOW = 1 << 22  # multiply-adds up to which every element is compared
_ELEMENT_COST = 128  # the bound of one element takes as long as this many multiply-adds
_RANDOM_LINES = 48
_TILES = (8, 16, 32, 64, 128, 256)
_TIE_TERMS = 2  # a longer sum can be rounded on its way to a tie
RMS_NEEDS = 256  # elements, for an RMS error that is good to about a tenth


def verify_real(
    product: Product, bound: Bound, terms: int | None, finite: bool, rng: Rng, tally: Tally
) -> None:
    """Tally the elements whose error exceeds `bound`.

    At most `terms` terms of any element are non-zero. Large products are sampled, but if `finite`
    says that nothing can overflow, NaN and infinity are looked for everywhere. A NaN in the exact
    result must be NaN; an infinity must be that infinity, unless the contract allows NaN.
    """
    a, b, got, bias = product.a, product.b, product.got, product.bias
    entries, height, width = got.shape
    parts = product.reach
    length = a.shape[2]
    if not got.size:
        return
    rows, columns = np.arange(height), np.arange(width)
    if height * width * max(length, _ELEMENT_COST) > _WHOLE_BELOW:
        rows, columns = _sample(height, rng), _sample(width, rng)
        if finite and got.dtype.kind != "i" and (strays := _non_finite(got)).any():
            rows = np.union1d(rows, np.flatnonzero(strays.any(axis=(0, 2)))[:_RANDOM_LINES])
            columns = np.union1d(columns, strays[:, rows].argmax(axis=2))
        a, b, got = a[:, rows], b[:, :, columns], got[:, rows][:, :, columns]
        parts = None if parts is None else parts[:, :, columns]
        bias = product.bias_at(rows, columns)

    a, b, got = a.astype(np.float64), b.astype(np.float64), got.astype(np.float64)
    plain = _product(a, b, finite)
    wanted = plain if bias is None else plain + bias
    error, rounding = np.abs(got - wanted), bound.element.half_ulp(np.abs(wanted))
    tally.judged += entries * len(rows) * len(columns)
    if finite:
        tally.squared_error += float(np.vdot(error, error))
        tally.squared_rounding += float(np.vdot(rounding, rounding)) / 3
    if finite and bound.partials(length):
        shrinkage = (wanted - got) * np.copysign(rounding, wanted)
        tally.shrinkage += float(shrinkage.sum())
        tally.squared_shrinkage += float(np.vdot(shrinkage, shrinkage))
    # Every bound allows correct rounding. The difference is NaN where the result is not finite.
    if length > _TIE_TERMS and (rounding - error >= 0).all():
        return

    rounded, allowed, may_overflow = _limits(a, b, bias, plain, bound, terms, parts)
    good = (error < allowed) | (got == rounded)  # false wherever either side is NaN
    if not good.all():
        overflowed = may_overflow() & ~np.isfinite(got)
        may_be_nan = np.isnan(wanted) | bool(bound.contract.nan_for_infinity)
        propagated = (np.isnan(got) & may_be_nan) | (got == wanted)
        good |= np.where(np.isfinite(wanted), overflowed, propagated)
        tally.add(product, rows, columns, ~good, wanted, allowed)
        tally.worst = max(tally.worst, worst_error(a, b, got, wanted, ~good, bound.element))


def expect_real(
    product: Product, bound: Bound, terms: int | None, finite: bool
) -> tuple[Array, Array]:
    """What `verify_real` accepts of every element: a value, and how far from it; NaN if any is."""
    a, b = product.a.astype(np.float64), product.b.astype(np.float64)
    wanted, allowed, may_overflow = _limits(
        a, b, product.bias, _product(a, b, finite), bound, terms, product.reach
    )
    special = ~np.isfinite(wanted)
    free = np.where(
        special, np.isinf(wanted) & bool(bound.contract.nan_for_infinity), may_overflow()
    )
    return wanted, np.where(free, np.nan, np.where(special, 0, allowed))


def _product(a: Array, b: Array, finite: bool) -> Array:
    plain = exact_product(a, b, None)
    if not finite:
        _restore_nan(plain, a, b)
    return plain


def _limits(
    a: Array,
    b: Array,
    bias: Array | None,
    plain: Array,
    bound: Bound,
    terms: int | None,
    parts: Array | None,
) -> tuple[Array, Array, Callable[[], Array]]:
    """The wanted values, their allowed errors, and where they may overflow, which is seldom asked.

    This leaves the magnitudes in `a` and `b`.
    """
    length, wanted = a.shape[2], plain if bias is None else plain + bias
    np.abs(b, out=b)
    mass = exact_product(np.abs(a, out=a), b if parts is None else parts, None)
    if terms and bound.partials(length):
        # The bound counts one partial sum to 16 terms, but scattered terms may each have their own.
        terms *= 16
    allowed = bound.allowed(plain, mass, bias, min(length, terms or length))

    def may_overflow() -> Array:
        reach = np.maximum(np.abs(plain), np.abs(wanted)) + allowed
        return bound.may_overflow(reach, mass if bias is None else mass + np.abs(bias))

    if length <= _TIE_TERMS and bias is None and (ties := _ties(wanted, bound)).any():
        return (
            np.where(ties, bound.element.round(wanted), wanted),
            np.where(ties, 0, allowed),
            may_overflow,
        )
    return wanted, allowed, may_overflow


def statistical_excess(tally: Tally, bound: Bound, terms: int) -> str:
    """What is wrong with the errors on Gaussian operands as a whole; empty if nothing is."""
    if tally.judged < RMS_NEEDS:
        return ""
    if tally.error > (limit := bound.allowed_rms(terms)):
        return f"RMS error {tally.error:.1f} times that of rounding; {limit:.1f} is allowed"
    # Hoeffding's bound holds for errors of random sign, whatever their sizes.
    chance, whole = SIGMAS * tally.squared_shrinkage**0.5, 3 * tally.squared_rounding
    if tally.shrinkage - chance > bound.allowed_shrinkage(terms) * whole:
        mean = tally.shrinkage / whole / 2
        return f"results are {mean:.2f} ULP too near zero on average, as if they were truncated"
    return ""


def _restore_nan(plain: Array, a: Array, b: Array) -> None:
    """Zero times NaN or infinity is NaN, even if NumPy's BLAS skips zeros."""
    special = ~(np.isfinite(a).all(axis=(0, 1)) & np.isfinite(b).all(axis=(0, 2)))
    for term in np.flatnonzero(special):
        plain[np.isnan(a[:, :, term, None] * b[:, None, term])] = np.nan


def _ties(wanted: Array, bound: Bound) -> Array:
    """Where a sum of at most two terms lies midway between two results, and must take the even one.

    fp32 holds a product of two half-precision values exactly, and a midpoint too. So the only
    rounding is the last, whatever the order and the adder, unless a term is near fp32's underflow.
    """
    element, contract, single = bound.element, bound.contract, Dtype.FP32.info
    rounds_once = not (bound.partials(_TIE_TERMS) or bound.scaled_late or bound.rounded_terms)
    if not rounds_once or 2 * element.precision > min(single.precision, 2 * contract.operand_bits):
        return np.zeros(wanted.shape, bool)
    size, error = np.abs(wanted), np.abs(element.round(wanted) - wanted)
    ties: Array = (error == element.half_ulp(size)) & np.isfinite(error)
    ties &= size >= single.smallest_normal / single.unit
    return ties


def _sample(size: int, rng: Rng) -> Array:
    """The ends, both sides of the start of each remainder tile, and some at random."""
    if size <= 2 * _RANDOM_LINES:
        return np.arange(size)
    starts = [(size - 1) // tile * tile for tile in _TILES]
    edges = [0, size - 1, *starts, *(max(start - 1, 0) for start in starts)]
    return np.union1d(edges, rng.below(size, (_RANDOM_LINES,)))


def _non_finite(values: Array) -> Array:
    """`~np.isfinite`, from the bits: NumPy's own is ten times slower on 16-bit floats."""
    bits = f"u{values.itemsize}"
    exponent = np.array(np.inf, values.dtype).view(bits)
    found: Array = values.view(bits) & exponent == exponent
    return found
