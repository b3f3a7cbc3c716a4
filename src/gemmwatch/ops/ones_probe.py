"""Operands that are all ones. Each sum is then its own length, which anyone can check."""

from dataclasses import replace

import numpy as np

from gemmwatch.ops.probe import Operand, Probe
from gemmwatch.oracle.blocks import Quantized


def ones_like(probe: Probe) -> Probe:
    """The same call on ones, with an addend of zero. Its sums may be rounded on their way."""
    operands = {name: _ones(operand) for name, operand in probe.operands.items()}
    if isinstance(addend := operands.get("b"), np.ndarray):
        operands["b"] = np.zeros_like(addend)
    return replace(probe, operands=operands, exact=frozenset(), terms={}, repeats=True)


def _ones(operand: Operand) -> Operand:
    if not isinstance(operand, Quantized):
        return np.ones_like(operand)
    format = operand.format
    return Quantized(
        format,
        np.full_like(operand.codes, format.element.code(1)),
        format.scale.encode(np.ones(operand.scales.shape, np.float32)),
        None if operand.global_scale is None else 1.0,
        None if operand.biases is None else np.zeros_like(operand.biases),
    )
