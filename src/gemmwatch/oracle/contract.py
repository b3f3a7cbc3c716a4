"""What a library may do to a product on a device, and the error bound that follows.

docs/verdicts.md derives each term.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from gemmwatch.oracle.formats import Array, Dtype, ElementType, SumType

_FP32 = Dtype.FP32.info

# Hoeffding: independent zero-mean errors, each at most e, sum to more than 8·sqrt(n)·e with
# probability below 2·exp(-32) = 2.5e-14.
SIGMAS = 8

RMS_MARGIN = 1.5  # for sampling error, and totals that lie low in their binade

_STEP_TERMS = 32  # of one FP8 instruction

# In longer sums the terms near the spacing of the running total, and stop rounding at random.
_RANDOM_ROUNDING_TERMS = 1 << 17

# Roundings in fp32 outside the sum: each product, two global scales as given and as applied,
# their product, and the scaling of the result.
_OTHER_ROUNDINGS = 8

# No Gaussian or same-sign probe has an operand this large.
_LARGEST_OPERAND = 8

# No probe has a smaller one, so a product that is scaled late was at most four times larger.
_SMALLEST_GLOBAL_SCALE = 0.25


def scales_exactly(factor: float) -> bool:
    """Whether it is zero or a power of two, of either sign."""
    return abs(math.frexp(factor)[0]) in (0, 0.5)


@dataclass(frozen=True)
class Contract:
    """Allowances beyond fp32 accumulation, in any order, with one rounding of the result."""

    operand_bits: int = 24
    """Significant bits that operands keep; TF32 keeps 11, and may truncate."""
    flushes: bool = False
    """Subnormal operands, partial sums and results may become zero."""
    truncates: bool = False
    """Adders round toward zero, so that their errors all have one sign."""
    partials: int = 0
    """How many partial sums may be rounded to the result's format and added in it."""
    floors_scales: bool = False
    """A quantiser may raise block scales to the smallest normal E4M3 value."""
    narrow_accumulator: bool = False
    """The running total itself may be kept in the result's format."""
    accumulator_bits: int = 24
    """Significant bits of the matrix unit's own totals, if fewer: Hopper's FP8 units keep 14."""
    promotes_every: int = 0
    """After how many terms such a total is added to one in fp32; with 0, never."""
    nan_for_infinity: str = ""
    """Why a result that should be infinite may be NaN. Without a reason it may not."""

    scales_late: bool = False
    """A quantised product may be rounded to the result's format before its scales are applied."""
    own_partials: bool = False
    """The kernel rounds partial sums in its own code, which no switch of the library reaches."""

    ranks: int = 1
    """How many ranks each round a part of the sum, and of the bias, before those are added."""

    @property
    def rounds_partials(self) -> bool:
        return bool(self.partials) or self.narrow_accumulator or self.ranks > 1

    def strict(self) -> "Contract":
        """With the library's reduced-precision reductions turned off."""
        return self if self.own_partials else replace(self, partials=0, narrow_accumulator=False)


@dataclass(frozen=True)
class Bound:
    """The error that `contract` allows in one kind of result."""

    element: ElementType
    contract: Contract
    scaled_late: bool = False
    """A global scale may be applied after the product has been rounded."""
    equal_terms: bool = False
    """All terms of a sum are one value, so its roundings repeat rather than vary at random."""
    parts: int = 1
    """How many products of a batch may each be rounded, and be added in the result's format."""
    alpha: float = 1.0
    """What the product is multiplied by. `scaled_late` must be set unless it is 1."""
    beta: float = 1.0
    """What the bias is multiplied by."""
    scales_terms: bool = False
    """`alpha` may be applied to an operand, which is then rounded, as autograd does to dy."""
    rounded_terms: bool = False
    """A factor of each term may be rounded twice to the result's format, as in decoding it."""

    def partials(self, terms: int) -> int:
        """Rounded partial sums in a sum of `terms`; no kernel splits finer than 16 terms."""
        if self.element.precision == _FP32.precision:
            return 0
        if self.contract.narrow_accumulator:
            return terms
        ranks = self.contract.ranks * self.parts
        parts = min(max(self.contract.partials, 1) * ranks, -(-terms // 16) + ranks - 1)
        return parts if parts > 1 else 0  # a single part is the result itself

    def allowed(self, product: Array, mass: Array, bias: Array | None, terms: int) -> Array:
        """The largest legal error of each element.

        `product` is the exact sum of `terms` non-zero terms, and `mass` that of their magnitudes.
        """
        if isinstance(self.element, SumType):
            return np.zeros_like(product)
        exact = product if bias is None else product + bias
        if bias is not None:
            mass, terms = mass + np.abs(bias), terms + 1
        magnitude = np.abs(exact)
        peak = (mass + magnitude) / 2  # no partial sum, in any order, is larger

        additions = 2 * terms if self.contract.truncates else self._effective(terms)
        per_peak = additions * _FP32.unit
        per_mass = _OTHER_ROUNDINGS * _FP32.unit
        if self.rounded_terms:
            per_mass += (1 + self.element.unit) ** 2 - 1
        if self.contract.accumulator_bits < _FP32.precision:
            # Each term is cut at the last bit of the largest in its step, and so is the total,
            # before and after each step. The peaks of promoted runs add up to at most the mass.
            run = min(terms, self.contract.promotes_every or terms)
            steps = -(-run // _STEP_TERMS)
            cuts = (run + 2 * steps) * 2.0 ** (1 - self.contract.accumulator_bits)
            if run < terms:
                per_mass += cuts
            else:
                per_peak += cuts
        if self.contract.operand_bits < self.element.precision:
            per_mass += (1 + 2.0 ** (1 - self.contract.operand_bits)) ** 2 - 1
        underflow = (terms + 1) * _FP32.smallest_normal
        if self.contract.flushes:
            underflow += self.element.smallest_normal
        else:
            underflow *= 2 * _FP32.unit
        if partials := self.partials(terms):
            per_mass += self.element.unit
            # A narrow total soon outgrows its terms, and then all its roundings go one way.
            one_way = self.contract.narrow_accumulator or self.parts > 1
            per_peak += (partials if one_way else self._effective(partials - 1)) * self.element.unit
            underflow += partials * self.element.smallest_normal * self.element.unit

        error: Array = peak * per_peak + mass * per_mass + underflow * max(abs(self.alpha), 1)
        if self.alpha != 1 or self.beta != 1 or self.parts > 1:
            error += self._of_scalars(product, mass, bias, terms)
        if self.scaled_late:
            # Among subnormals that rounding is absolute, and the probes' scales only shrink it.
            error += self.element.unit * (np.abs(product) + error + self.element.smallest_normal)
        if bias is not None:
            error += self.element.half_ulp(np.abs(product) + error)
            if (ranks := self.contract.ranks) > 1:  # each rounds its share, and its sum with it
                error += self.element.unit * (mass + 2 * ranks * self.element.smallest_normal)
        error += self.element.half_ulp(magnitude + error)
        return error

    def _of_scalars(self, product: Array, mass: Array, bias: Array | None, terms: int) -> Array:
        """Each scalar may be rounded to the result's format, and so may what it has multiplied."""
        unit, alpha = self.element.unit, abs(self.alpha)
        # Each of those roundings is absolute among subnormals, as is that of each part.
        roundings = (self.parts + 1) * (1 + alpha)
        if self.scales_terms and alpha < 1:
            roundings += terms * _LARGEST_OPERAND
        smallest = self.element.smallest_normal * (1 if self.contract.flushes else unit)
        error: Array = np.full_like(product, roundings * smallest)
        if not scales_exactly(alpha):
            error += unit * (np.abs(product) + mass if self.scales_terms else np.abs(product))
        if bias is not None and not scales_exactly(self.beta):
            error += 2 * unit * np.abs(bias)
        return error * (1 + 2 * unit)  # for the products of those errors

    def may_overflow(self, reach: Array, mass: Array) -> Array:
        """Where a legal kernel may leave the finite range; `reach` bounds the rounded values."""
        narrow = self.contract.rounds_partials or self.parts > 1 or self.rounded_terms
        holder = self.element if narrow else _FP32
        room = min(_SMALLEST_GLOBAL_SCALE, abs(self.alpha)) if self.scaled_late else 1
        risky: Array = (reach >= room * self.element.largest) | (mass >= room * holder.largest / 2)
        return risky

    def allowed_rms(self, terms: int) -> float:
        """The largest legal RMS error on Gaussian operands, over that of correct rounding.

        Only rounded partials need this: their element-wise bound must assume the worst signs.
        With p of them, the running totals hold half the variance on average, which adds p/2 to
        the variance of rounding the partials, the product and the result. The factor covers
        sampling error, and totals that lie low in their binade. Narrowed operands would outweigh
        all of that, so with them there is no limit. Nor is there if a scalar may be rounded, which
        errs alike in every element. A large bias is in every running total of a batch's parts.
        """
        partials = self.partials(terms)
        whole = self.contract.operand_bits >= self.element.precision
        whole &= self.contract.accumulator_bits >= _FP32.precision
        whole &= scales_exactly(self.alpha) and scales_exactly(self.beta)
        totals = partials if self.parts > 1 else partials / 2
        return RMS_MARGIN * math.sqrt(totals + 3) if partials and whole else math.inf

    def allowed_shrinkage(self, terms: int) -> float:
        """The largest legal mean error toward zero on Gaussian operands, in half ULPs.

        Rounding to nearest gives 0 however many partials there are, and truncation gives 1. A
        quarter covers ties and operands of few bits. Truncating adders lose at most 2T·u·P, where
        P is at most about sqrt(T) / 2 results, and half an ULP is at least v / 2 of a result.
        """
        if math.isinf(self.allowed_rms(terms)):
            return math.inf
        adders = 2 * terms * math.sqrt(terms) * _FP32.unit / self.element.unit
        return 0.25 + adders if self.contract.truncates else 0.25

    def _effective(self, roundings: int) -> float:
        """How many worst-case errors this many roundings to nearest can add up to."""
        if self.equal_terms or roundings > _RANDOM_ROUNDING_TERMS:
            return roundings
        return min(roundings, SIGMAS * math.sqrt(roundings))
