"""Probes of small integers, on which every legal kernel gives the same bits."""

import numpy as np

from gemmwatch.ops.cases import NVFP4, Gemm, Operands
from gemmwatch.ops.layouts import REPEATING
from gemmwatch.ops.masks import mask, period_for
from gemmwatch.ops.probe import Operand, Probe
from gemmwatch.oracle import nvfp4
from gemmwatch.oracle.exact import exact_terms
from gemmwatch.oracle.formats import Array, Format
from gemmwatch.oracle.nvfp4 import Quantized
from gemmwatch.oracle.rng import Rng, Shape

_LARGEST_BIAS = 4
_ONE, _TWO, _SIX = (np.uint8(code) for code in (2, 4, 7))  # as E2M1 codes
_SCALE_OF_ONE, _DOUBLING = 56, 8  # as E4M3 codes

# The terms of an NVFP4 probe have a mean square of 1.4 (w) or 2.9 (xw) rather than 1.
_TERM_WEIGHT = {Operands.W: 2, Operands.XW: 4}


def operand_shapes(case: Gemm) -> dict[str, Shape]:
    shapes = {
        "x": (case.rows, case.k),
        "w": (len(case.groups), case.n, case.k),
        "b": (case.n,),
        "dy": (case.rows, case.n),
    }
    return {name: shapes[name] for name in case.layouts}


class ExactProbes:
    """Probes whose partial sums stay exact in `format`; any `rounds` in a row cover every term.

    A mask on w shortens y and dx, and one on dy shortens dw and db. With both masks on, some
    terms of dx are never seen, so further rounds leave dy whole. A dy with stride 0 cannot hold a
    mask, so x takes it, and the further rounds are for y.
    """

    def __init__(self, case: Gemm, format: Format, rng: Rng) -> None:
        self._case, self._rng, self._made = case, rng, 0
        terms = exact_terms(format)
        if isinstance(case, NVFP4):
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
            if repeated.get(name) not in REPEATING or case.terms(name) <= 1 << format.precision
        )

    def next(self) -> Probe:
        case, rng = self._case, self._rng
        phase = self._made % self.rounds
        self._made += 1
        shapes = operand_shapes(case)
        operands = _quantized(case, shapes, rng) if isinstance(case, NVFP4) else {}
        for name in [name for name in shapes if name not in operands]:
            operands[name] = signs = rng.signs(shapes[name])
            if name == "b":
                signs *= 1 + rng.below(_LARGEST_BIAS, signs.shape)
        exact = self._exact
        if "w" in operands:
            mask(operands["w"], self._w_period, phase)
        if phase >= self._masked_rounds:
            exact -= {"dw", "db"}
        elif "dy" in operands:
            mask(operands[self._masked], self._dy_period, phase)
        return Probe("exact", case, operands, exact)


def _quantized(case: NVFP4, shapes: dict[str, Shape], rng: Rng) -> dict[str, Operand]:
    """Codes of ±1 under power-of-two scales.

    Each block of k has its own power, which w carries and x cancels. So a scale from the wrong
    block shows, although the terms stay small. One block in eight is doubled besides, so that a
    scale from the wrong row shows too.
    """
    powers = rng.below(3, (case.k // nvfp4.BLOCK,))

    def scales(shape: Shape, exponents: Array) -> Array:
        doubled = rng.nibbles((*shape[:-1], len(powers))) < 2
        codes: Array = (_SCALE_OF_ONE + _DOUBLING * exponents).astype(np.uint8)
        return codes + doubled * np.uint8(_DOUBLING)

    def codes(shape: Shape, magnitude: np.uint8) -> Array:
        return rng.nibbles(shape) & nvfp4.SIGN | magnitude

    w_global, x_global = (2.0, 4.0) if case.global_scale else (None, None)
    w = Quantized(codes(shapes["w"], _ONE), scales(shapes["w"], powers), w_global)
    if case.quantized is Operands.W:
        x = rng.signs(shapes["x"])
        x *= np.repeat(np.ldexp(np.float32(1), -powers), nvfp4.BLOCK)
        return {"x": x, "w": w}
    x_codes = codes(shapes["x"], _TWO)
    fill_range(x_codes, rng)
    return {"x": Quantized(x_codes, scales(shapes["x"], -powers - 1), x_global), "w": w}


def fill_range(codes: Array, rng: Rng) -> None:
    """Put a ±6 in every block, so that quantising the decoded values gives them back."""
    flat = codes.reshape(-1)
    starts = np.arange(0, flat.size, nvfp4.BLOCK)
    flat[starts + rng.nibbles(starts.shape)] |= _SIX
