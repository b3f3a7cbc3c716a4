"""The inputs of one call, as the oracle sees them and as a backend receives them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import REPEATING, Layout, Placed, place, repeat_as, view_of
from gemmwatch.oracle.blocks import Quantized, pack
from gemmwatch.oracle.formats import Array
from gemmwatch.words import Word

Operand = Array | Quantized


class ProbeKind(Word):
    """What a probe's operands are made to show. docs/verdicts.md describes each."""

    EXACT = "exact"
    GAUSSIAN = "Gaussian"
    SAME_SIGN = "same-sign"
    SPARSE = "sparse"
    WIDE = "wide-range"
    EVERY_SCALE = "every-scale"
    NON_FINITE = "NaN and infinity"
    MIDPOINT = "midpoint"
    OFF_GRID = "off-grid"
    BETWEEN_CODES = "between-codes"


@dataclass(frozen=True)
class Probe:
    """Operands by name: x is (rows, k), w is (groups, n, k), b is (n,) and dy is (rows, n)."""

    kind: ProbeKind
    case: Case
    operands: dict[str, Operand]
    exact: frozenset[str] = frozenset()
    """The outputs that have one legal value."""
    terms: dict[str, int] = field(default_factory=dict)
    """By output, a limit on the non-zero terms in each sum."""
    finite: bool = True
    """Whether every result is far from overflow."""
    repeats: bool = False
    """Whether values recur, so that the roundings of a sum do not vary at random."""
    global_scale: float | None = None
    """The one that a quantiser is told to use."""

    @cached_property
    def values(self) -> dict[str, Array]:
        """What each operand stands for, as float32."""
        values = {}
        for name, operand in self.operands.items():
            decoded = operand.decode() if isinstance(operand, Quantized) else operand
            values[name] = repeat_as(self.case.layouts[name], decoded)
            if self.case.spare and name in ("x", "dy") and self.case.layouts[name] not in REPEATING:
                values[name][-self.case.spare :] = np.nan
        return values

    def feed(self, guarded: bool = False) -> dict[str, Placed]:
        """The arrays to upload.

        A quantised operand comes as NAME_codes, NAME_scales and perhaps NAME_global. A quantised x
        also comes decoded, for kernels that quantise it themselves: it survives that unchanged.
        """
        case, fed = self.case, {}

        def add(key: str, name: str, array: Array) -> None:
            array = array.reshape(*case.shape(name)[:-1], array.shape[-1])
            layout = self.case.layouts[name]
            plain = layout is Layout.CONTIGUOUS
            view = None if plain else view_of(layout, array.shape, repeats_rows=name != "b")
            fed[key] = place(array, view, guarded)

        for name, operand in self.operands.items():
            if isinstance(operand, Quantized):
                add(f"{name}_codes", name, pack(operand.codes, operand.format.element))
                add(f"{name}_scales", name, operand.scales)
                if operand.global_scale is not None:
                    fed[f"{name}_global"] = Placed(np.array(operand.global_scale, np.float32))
            if name == "x" or not isinstance(operand, Quantized):
                add(name, name, self.values[name].astype(case.dtype.info.storage, copy=False))
        if self.global_scale is not None:
            fed["x_global"] = Placed(np.array(self.global_scale, np.float32))
        if case.grouped:
            sizes = np.array(case.m, np.int32)
            fed["ends"] = place(np.cumsum(sizes, dtype=np.int32), None, guarded)
        return fed
