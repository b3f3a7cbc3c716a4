"""Probes of small integers, on which every legal kernel gives the same bits."""

import math

from gemmwatch.ops.cases import SCALE_GRADIENTS, Case
from gemmwatch.ops.layouts import REPEATING
from gemmwatch.ops.masks import mask, period_for
from gemmwatch.ops.probe import Operand, Probe, ProbeKind
from gemmwatch.ops.quantized_operands import TERM_WEIGHT, small_integers
from gemmwatch.oracle.contract import scales_exactly
from gemmwatch.oracle.exact import exact_terms
from gemmwatch.oracle.formats import ElementType
from gemmwatch.oracle.rng import Rng, Shape

_LARGEST_BIAS = 4
_LARGEST_SCALAR = 16  # times the 2,048 that an exact sum may reach, that is within fp16


def operand_shapes(case: Case) -> dict[str, Shape]:
    """The rows of x and dy are flat, and w is a stack of matrices. b has at least one axis."""
    x, w, y = (math.prod(case.batch_of(name)) for name in "xwy")
    shapes = {
        "x": (x * case.x_rows, case.k),
        "w": (w, case.k, case.n) if case.op == "matmul" else (len(case.groups), case.n, case.k),
        "b": case.shape("b") or (1,),
        "dy": (y * case.rows, case.n),
    }
    return {name: shapes[name] for name in case.layouts}


def has_exact_scalars(case: Case) -> bool:
    """Whether alpha and beta leave small integers exact."""
    return all(
        not scalar
        or (scales_exactly(scalar) and 1 / _LARGEST_SCALAR <= abs(scalar) <= _LARGEST_SCALAR)
        for scalar in (case.alpha, case.addend_scale)
    )


class ExactProbes:
    """Probes whose partial sums stay exact in `element`; any `rounds` in a row cover every term.

    A mask on w shortens y and dx, and one on dy shortens dw and db. With both masks on, some
    terms of dx are never seen, so further rounds leave dy whole. A dy with stride 0 cannot hold a
    mask, so x takes it, and the further rounds are for y.
    """

    def __init__(self, case: Case, element: ElementType, rng: Rng) -> None:
        self._case, self._rng, self._made = case, rng, 0
        terms = exact_terms(element)
        if case.quantized:
            terms //= TERM_WEIGHT[case.quantized]

        def period(*outputs: str) -> int:
            """Each run of a sum gets its share of the terms."""
            sums = [case.runs(name) for name in outputs if name in case.outputs]
            shares = ((length, terms // max(runs, 1)) for runs, length in sums)
            return max((period_for(length, share) for length, share in shares if share), default=1)

        self._w_period, self._dy_period = period("y", "dx"), period("dw", "db")
        self._masked_rounds = max(self._w_period, self._dy_period)
        self._masked = "x" if case.dy in REPEATING else "dy"
        shared = "y" if self._masked == "x" else "dx"
        hidden = shared in case.outputs and min(self._w_period, self._dy_period) > 1
        self.rounds = self._masked_rounds + (self._w_period if hidden else 0)

        def is_exact(name: str) -> bool:
            if name in SCALE_GRADIENTS:  # their terms are as large as the codes
                return False
            # Along a stride-0 axis terms are neither masked nor independent, so all may add up.
            along = {"dx": case.w, "dw": case.layouts.get(self._masked), "db": case.dy}.get(name)
            repeats = along in REPEATING if case.is_layer else any(case.repeating_factors(name))
            return (
                case.terms(name) <= 1 << element.precision
                if repeats
                else case.runs(name)[0] <= terms
            )

        self._exact = frozenset(filter(is_exact, case.outputs) if has_exact_scalars(case) else ())

    def next(self) -> Probe:
        case, rng = self._case, self._rng
        phase = self._made % self.rounds
        self._made += 1
        shapes = operand_shapes(case)
        operands: dict[str, Operand] = {**small_integers(case, rng)}
        for name in [name for name in shapes if name not in operands]:
            operands[name] = signs = rng.signs(shapes[name])
            if name == "b":
                # Ranks whose parts are added may each take an equal part of the bias.
                signs *= (1 + rng.below(_LARGEST_BIAS, signs.shape)) * case.summed_ranks("y")
                if case.alpha and case.addend_scale and has_exact_scalars(case):
                    signs *= case.alpha / case.addend_scale  # so that their sum needs no more bits
        exact = self._exact
        if "w" in operands:
            mask(operands["w"], self._w_period, phase)
        if phase >= self._masked_rounds:
            exact -= {"dw", "db"}
        elif "dy" in operands:
            mask(operands[self._masked], self._dy_period, phase)
        return Probe(ProbeKind.EXACT, case, operands, exact)
