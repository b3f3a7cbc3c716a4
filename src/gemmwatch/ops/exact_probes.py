"""Probes of small integers, on which every legal kernel gives the same bits."""

import numpy as np

from gemmwatch.ops.cases import Case, Operands
from gemmwatch.ops.layouts import REPEATING
from gemmwatch.ops.masks import mask, period_for
from gemmwatch.ops.probe import Operand, Probe, ProbeKind
from gemmwatch.oracle.blocks import Quantized
from gemmwatch.oracle.exact import exact_terms
from gemmwatch.oracle.formats import Array, BlockFormat, ElementType
from gemmwatch.oracle.rng import Rng, Shape

_LARGEST_BIAS = 4

# The terms of a quantised probe have a mean square of 1.4 (w) or 2.9 (xw) rather than 1.
_TERM_WEIGHT = {Operands.W: 2, Operands.XW: 4}


def operand_shapes(case: Case) -> dict[str, Shape]:
    shapes = {
        "x": (case.rows, case.k),
        "w": (len(case.groups), case.n, case.k),
        "b": (case.n,),
        "dy": (case.rows, case.n),
    }
    return {name: shapes[name] for name in case.layouts}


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
            terms //= _TERM_WEIGHT[case.quantized]

        def period(*outputs: str) -> int:
            lengths = [case.terms(name) for name in outputs if name in case.outputs]
            return period_for(max(lengths, default=0), terms)

        self._w_period, self._dy_period = period("y", "dx"), period("dw", "db")
        self._masked_rounds = max(self._w_period, self._dy_period)
        self._masked = "x" if case.dy in REPEATING else "dy"
        shared = "y" if self._masked == "x" else "dx"
        hidden = shared in case.outputs and min(self._w_period, self._dy_period) > 1
        self.rounds = self._masked_rounds + (self._w_period if hidden else 0)

        # Along a stride-0 axis terms are neither masked nor independent, so all may add up.
        repeated = {"dx": case.w, "dw": case.layouts.get(self._masked), "db": case.dy}
        self._exact = frozenset(
            name
            for name in case.outputs
            if repeated.get(name) not in REPEATING or case.terms(name) <= 1 << element.precision
        )

    def next(self) -> Probe:
        case, rng = self._case, self._rng
        phase = self._made % self.rounds
        self._made += 1
        shapes = operand_shapes(case)
        operands = _quantized(case, shapes, rng) if case.quantized else {}
        for name in [name for name in shapes if name not in operands]:
            operands[name] = signs = rng.signs(shapes[name])
            if name == "b":
                # Ranks whose parts are added may each take an equal part of the bias.
                signs *= (1 + rng.below(_LARGEST_BIAS, signs.shape)) * case.summed_ranks("y")
        exact = self._exact
        if "w" in operands:
            mask(operands["w"], self._w_period, phase)
        if phase >= self._masked_rounds:
            exact -= {"dw", "db"}
        elif "dy" in operands:
            mask(operands[self._masked], self._dy_period, phase)
        return Probe(ProbeKind.EXACT, case, operands, exact)


def _quantized(case: Case, shapes: dict[str, Shape], rng: Rng) -> dict[str, Operand]:
    """Codes of ±1 under power-of-two scales.

    Each block of k has its own power, which w carries and x cancels. So a scale from the wrong
    block shows, although the terms stay small. One block in eight is doubled besides, so that a
    scale from the wrong row shows too.
    """
    format = case.block_format
    element, scale = format.element, format.scale
    powers = rng.below(3, (case.k // format.block,))

    def scales(shape: Shape, exponents: Array) -> Array:
        doubled = rng.bytes_below(16, (*shape[:-1], len(powers))) < 2
        codes: Array = (scale.code(1) + scale.binade * exponents).astype(np.uint8)
        return codes + doubled * np.uint8(scale.binade)

    def codes(shape: Shape, magnitude: float) -> Array:
        return rng.codes(element, shape) & element.sign | np.uint8(element.code(magnitude))

    w_global, x_global = (2.0, 4.0) if case.global_scale else (None, None)
    w = Quantized(format, codes(shapes["w"], 1), scales(shapes["w"], powers), w_global)
    if case.quantized is Operands.W:
        x = rng.signs(shapes["x"])
        x *= np.repeat(np.ldexp(np.float32(1), -powers), format.block)
        return {"x": x, "w": w}
    x_codes = codes(shapes["x"], 2)
    fill_range(x_codes, format, rng)
    return {"x": Quantized(format, x_codes, scales(shapes["x"], -powers - 1), x_global), "w": w}


def fill_range(codes: Array, format: BlockFormat, rng: Rng) -> None:
    """Put the largest magnitude in every block, so that quantising the values gives them back."""
    flat, element = codes.reshape(-1), format.element
    places = np.arange(0, flat.size, format.block)
    places += rng.bytes_below(format.block, places.shape)
    flat[places] = flat[places] & element.sign | np.uint8(element.code(element.largest))
