"""Real-valued probes. Each is built to expose one way of losing precision."""

import math
from collections.abc import Iterator

import numpy as np

from gemmwatch.ops.cases import Case
from gemmwatch.ops.exact_probes import operand_shapes
from gemmwatch.ops.layouts import REPEATING
from gemmwatch.ops.masks import mask, period_for
from gemmwatch.ops.probe import Operand, Probe, ProbeKind
from gemmwatch.ops.quantized_operands import (
    largest_exponent,
    like_a_model,
    make_positive,
    smallest_exponent,
)
from gemmwatch.ops.scale_probes import every_scale
from gemmwatch.oracle.blocks import Quantized
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Array, Dtype
from gemmwatch.oracle.rng import Rng, Shape

_SPARSE_TERMS = 16


def exponent_range(case: Case, contract: Contract) -> tuple[int, int]:
    """The lowest and the highest exponent that an operand may have."""
    element = case.dtype.info
    subnormal_bits = 0 if contract.flushes else element.precision - 2
    top = largest_exponent(case) if case.quantized else element.max_exponent
    # A kernel may multiply an operand by alpha or beta first, and that must stay a normal number.
    powers = [math.log2(abs(scalar)) for scalar in (case.alpha, case.addend_scale) if scalar] + [0]
    inexact = any(power < 0 or power % 1 for power in powers)
    bottom = element.min_exponent - (math.floor(min(powers)) if inexact else subnormal_bits)
    return max(bottom, smallest_exponent(case)), top - math.ceil(max(powers))


def operand_limits(case: Case, contract: Contract) -> tuple[int, int, float]:
    """The lowest and the highest exponent of an operand, and its largest magnitude.

    Anything larger could round to infinity in the bits that the contract keeps.
    """
    element = case.dtype.info
    bits = min(contract.operand_bits, element.precision)
    return *exponent_range(case, contract), (2 - 2.0 ** (1 - bits)) * 2.0**element.max_exponent


class RealProbes:
    def __init__(self, case: Case, contract: Contract, rng: Rng) -> None:
        self._case, self._rng, self._shapes = case, rng, operand_shapes(case)
        low, high, self._largest = operand_limits(case, contract)
        self._range, self._flushes = (low, high), contract.flushes
        self._quantized = case.quantized

    def gaussian(self) -> Probe:
        """What models feed. It gives the error that history tracks, and the timed inputs."""
        return Probe(ProbeKind.GAUSSIAN, self._case, self._operands())

    def same_sign(self) -> Probe:
        """Totals far above their terms, which a narrow accumulator stops adding."""
        case = self._case
        operands = self._operands(significands=True)
        # Terms are below 24·shrink (6 by 4, for an NVFP4 w), which must not overflow fp16.
        longest = max(case.terms(name) for name in case.outputs)
        shrink = 2.0 ** -max(1, longest.bit_length() - 10) if case.dtype is Dtype.FP16 else 0.5
        for name, operand in operands.items():
            if isinstance(operand, Quantized):
                make_positive(operand)
            else:
                np.abs(operand, out=operand)
                operand *= 0.5 if name in ("w", "b") else max(shrink, 2.0**-14)
        return Probe(ProbeKind.SAME_SIGN, case, operands, finite=False)

    def sparse(self) -> Iterator[Probe]:
        """Few non-zero terms, spread over the whole contraction.

        Adding zero is exact, so the bound is that of a short sum at any size. It is then far below
        one rounding of an operand or a partial sum to TF32 or a half format.
        """
        case = self._case
        for name, shortened in (("w", ("y", "dx")), ("dy", ("dw", "db"))):
            outputs = [output for output in shortened if output in case.outputs]
            period = period_for(max(map(case.terms, outputs), default=0), _SPARSE_TERMS)
            if period == 1:
                continue
            operands = self._operands()
            if name == "w" and self._quantized and case.block_format.biased:
                # A zero of w is a code and a bias that cancel, so its terms are still added.
                partners = {output: {"y": "x", "dx": "dy"}[output] for output in outputs}
                for partner in partners.values():
                    mask(operands[partner], period, self._rng.index(period))
                outputs = [
                    each for each in outputs if case.layouts[partners[each]] not in REPEATING
                ]
            else:
                mask(operands[name], period, self._rng.index(period))
            if case.layouts[name] in REPEATING:
                outputs = [output for output in outputs if output == "y" and case.is_layer]
            outputs = [output for output in outputs if case.runs(output)[0] == 1]
            yield Probe(
                ProbeKind.SPARSE, case, operands, terms=dict.fromkeys(outputs, _SPARSE_TERMS)
            )

    def wide(self) -> Iterator[Probe]:
        """Every exponent of the dtype in each operand and result, and every block scale.

        Where x is large its partner is small, so that one product stays moderate while the other
        two span the range. The bias spans it too, and shows in the rows of y that are no larger.
        """
        case, largest = self._case, self._largest
        if self._quantized:
            yield from every_scale(case, self._operands, self._flushes, self._rng)
        for partner, shape in (("dy", (case.x_rows, 1)), ("w", (1, case.k))):
            if "x" in self._quantized or partner in self._quantized or "x" not in self._shapes:
                continue
            operands = self._operands(significands=True)
            exponents = self._exponents(shape)
            scaled = {"x": exponents, partner: -exponents}
            if partner == "dy":  # each matrix of a batch has the same ones
                scaled = {
                    name: np.resize(each, (self._shapes[name][0], 1))
                    for name, each in scaled.items()
                    if name in operands
                }
            elif case.op == "matmul":
                scaled["w"] = -exponents.T
            if partner == "dy" and "b" in operands:
                scaled["b"] = self._exponents(self._shapes["b"])
            for name, wanted in scaled.items():
                operand = operands.get(name)
                if isinstance(operand, np.ndarray):
                    operand *= np.ldexp(np.float32(1), np.clip(wanted, *self._range))
                    operands[name] = case.dtype.info.round(np.clip(operand, -largest, largest))
            yield Probe(ProbeKind.WIDE, case, operands, finite=False)

    def non_finite(self) -> Iterator[Probe]:
        """A NaN and an infinity, which must reach their own results and no others.

        The first third of each matrix's rows and of its columns is zero, as in a padded batch or a
        pruned weight, so that a kernel which skips zeros loses a NaN in any of the products.
        Two more infinities lie in the last row and the last column, where a kernel that pads only
        one operand with zeros makes NaN of them.
        """
        if not self._case.alpha:  # BLAS then reads neither operand, and other kernels do
            return
        # A kernel may multiply by an affine code and by its bias apart, and so subtract infinities.
        infinity = np.nan if self._quantized and self._case.block_format.biased else np.inf
        for names in (("x", "b"), ("w", "dy")):
            operands = self._operands()
            plain = {
                name: array
                for name, array in operands.items()
                if isinstance(array, np.ndarray) and array.size
            }
            for name, array in plain.items():
                if name != "b":
                    array[..., : array.shape[-2] // 3, :] = 0
                    array[..., : array.shape[-1] // 3] = 0
                if name in names:
                    if name != "b" and min(array.shape[-2:]) > 2:
                        array[..., -2, -1] = array[..., -1, -2] = infinity
                    flat = array.reshape(-1)
                    flat[self._rng.index(flat.size)] = infinity * self._rng.signs((1,))[0]
                    flat[-1 - self._rng.index(array.shape[-1])] = np.nan
            if plain.keys() & names:
                yield Probe(ProbeKind.NON_FINITE, self._case, operands, finite=False)

    def _exponents(self, shape: Shape) -> Array:
        """Over the whole range, with a tenth at each end of it."""
        low, high = self._range
        margin = (high - low) // 8
        drawn = self._rng.below(high - low + 1 + 2 * margin, shape) + low - margin
        exponents: Array = np.clip(drawn, low, high).astype(np.int32)
        return exponents

    def _operands(self, significands: bool = False) -> dict[str, Operand]:
        draw = self._rng.significands if significands else self._rng.gaussian
        return {
            name: like_a_model(self._case, name, self._rng)
            if name in self._quantized
            else draw(self._case.dtype, shape)
            for name, shape in self._shapes.items()
        }
