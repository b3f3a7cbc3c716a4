"""The inputs of one call, as the oracle sees them and as a backend receives them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import (
    REPEATING,
    Layout,
    Placed,
    allot,
    place,
    repeat_as,
    view_of,
    window,
)
from gemmwatch.ops.quantized_operands import fed_parts, judged_parts
from gemmwatch.oracle.blocks import Quantized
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
    """Operands by name, in the shapes that `operand_shapes` gives."""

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
    decodes_inexactly: bool = False
    """Whether a kernel that decodes w to the case's dtype rounds it."""

    @cached_property
    def values(self) -> dict[str, Array]:
        """What each operand stands for, as float32, and any parts of w that the judge needs."""
        values = {}
        for name, operand in self.operands.items():
            decoded = operand.decode() if isinstance(operand, Quantized) else operand
            values[name] = _as_held(self.case, name, decoded)
            if self.case.spare and name in ("x", "dy") and self.case.layouts[name] not in REPEATING:
                values[name][-self.case.spare :] = np.nan
        if isinstance(w := self.operands.get("w"), Quantized):
            values |= judged_parts(self.case, w, self.exact)
        return values

    def feed(self, guarded: bool = False) -> dict[str, Placed]:
        """The arrays to upload.

        A quantised operand comes in the parts that `fed_parts` lists. A microscaled x also comes
        decoded, for kernels that quantise it themselves: it survives that unchanged.
        """
        case, fed = self.case, {}

        def add(key: str, name: str, array: Array) -> None:
            layout = self.case.layouts[name]
            plain = layout is Layout.CONTIGUOUS
            view = None if plain else view_of(layout, array.shape, repeats_rows=name != "b")
            fed[key] = place(array, view, guarded)

        for name, operand in self.operands.items():
            if isinstance(operand, Quantized):
                for key, part in fed_parts(case, name, operand).items():
                    add(key, name, part)
                if operand.global_scale is not None:
                    fed[f"{name}_global"] = Placed(np.array(operand.global_scale, np.float32))
            if not isinstance(operand, Quantized) or (name == "x" and operand.format.microscaled):
                values = self.values[name].astype(case.dtype.info.storage, copy=False)
                add(name, name, values.reshape(case.shape(name)))
        if case.out:
            view = view_of(case.out, case.shape("y"))
            fed["out"] = replace(allot(case.result.storage, view, guarded), written=True)
            window(fed["out"])[...] = np.nan
        if self.global_scale is not None:
            fed["x_global"] = Placed(np.array(self.global_scale, np.float32))
        if case.grouped:
            sizes = np.array(case.m, np.int32)
            fed["ends"] = place(np.cumsum(sizes, dtype=np.int32), None, guarded)
        return fed


def _as_held(case: Case, name: str, values: Array) -> Array:
    """What the kernel is given of them."""
    if name == "b" and not case.addend_scale:
        return np.full_like(values, np.nan)
    if (layout := case.layouts[name]) not in REPEATING:
        return values
    held = repeat_as(layout, values.reshape(case.shape(name)), repeats_rows=name != "b")
    return held.reshape(values.shape)
