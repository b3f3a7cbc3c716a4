"""The lines of a script that make a case's operands."""

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from gemmwatch.backends.scripts.dialect import Dialect
from gemmwatch.commands.explain.script.plan import Inputs, Plan
from gemmwatch.ops.cases import NVFP4, Gemm, GroupedMM
from gemmwatch.ops.layouts import REPEATING, Layout, View, place, view_of
from gemmwatch.ops.real_probes import GLOBAL_SCALES, exponent_range
from gemmwatch.oracle.formats import Dtype
from gemmwatch.oracle.nvfp4 import BLOCK

_SPREAD = (
    "def spread(values, size, strides, offset):  # into memory that is otherwise NaN",
    "    memory = np.full(size * values.itemsize, 255, np.uint8).view(values.dtype)",
    "    steps = [stride * values.itemsize for stride in strides]",
    "    np.lib.stride_tricks.as_strided(memory[offset:], values.shape, steps)[...] = values",
    "    return memory",
)
E2M1 = "E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])"
E4M3 = "E4M3 = np.array([(c % 8 + 8 * (c > 7)) * 2.0 ** (max(c // 8, 1) - 10) for c in range(127)])"


@dataclass(frozen=True)
class Array:
    """One variable of the script."""

    name: str
    values: str
    """An expression for a NumPy array of `shape`."""
    shape: tuple[int, ...]
    dtype: Dtype | None
    """None for integers, which go over as they are."""
    layout: Layout
    size: int
    """Of an element on the device, in bytes."""
    laid: bool = False
    """Whether `values` is the memory itself."""

    def placement(self, guarded: bool) -> tuple[View, int] | None:
        """Its view and the length of its memory, unless it is all of that memory."""
        plain = self.layout is Layout.CONTIGUOUS
        view = None if plain else view_of(self.layout, self.shape, repeats_rows=self.name != "b")
        placed = place(np.broadcast_to(np.zeros((), f"u{self.size}"), self.shape), view, guarded)
        return (placed.view, placed.memory.size) if placed.view else None


class Operands:
    def __init__(self, dialect: Dialect, plan: Plan, step: int, guarded: bool) -> None:
        self._dialect, self._code, self._case = dialect, dialect.code, plan.steps[step]
        self._contract, self._guarded = plan.contract, guarded
        self.decoded = dialect.multiplies_decoded(plan.traits[step].emulated)
        self._placed: set[str] = set()

    def memory(self, name: str) -> str:
        return f"{name}_memory" if name in self._placed else name

    def make(self, inputs: Inputs, masks: dict[str, str], update: bool = False) -> None:
        """Draw each operand, times its mask if it has one."""
        case = self._case
        assert isinstance(case, Gemm)
        if case.grouped and not update:
            self._code.add(f"ends = np.cumsum({_listed(case.m)})")
        for name, layout in case.layouts.items():
            shape = case.shape(name)
            if isinstance(case, NVFP4) and name in case.quantized:
                arrays = self._quantized(case, name, inputs)
            else:
                if layout in REPEATING and not self._guarded and all(shape):
                    shape_held = shape[-1:] if layout is Layout.BROADCAST and name != "b" else (1,)
                    values = self._draw(case, inputs, shape_held)
                    self.upload(
                        replace(self.floats(name, values, shape, layout), laid=True), update
                    )
                    continue
                values = self._draw(case, inputs, shape) + masks.get(name, "")
                spare = isinstance(case, GroupedMM) and case.spare and name in ("x", "dy")
                if spare and layout not in REPEATING:
                    values += f" * np.where(np.arange({case.rows}) < ends[-1], 1, np.nan)[:, None]"
                arrays = [self.floats(name, values, shape, layout)]
            for array in arrays:
                self.upload(array, update)

    def floats(self, name: str, values: str, shape: tuple[int, ...], layout: Layout) -> Array:
        dtype = self._case.dtype
        return Array(name, values, shape, dtype, layout, dtype.info.itemsize)

    def upload(self, array: Array, update: bool = False) -> None:
        dialect, name, values = self._dialect, array.name, array.values
        if placement := array.placement(self._guarded):
            view, length = placement
            self._placed.add(name)
        if placement and not array.laid:
            self._code.define(*_SPREAD)
            values = f"spread({values}, {length}, {view.strides}, {view.offset})"
        tensor = dialect.tensor(values, array.dtype)
        if update:
            dialect.overwrite(self.memory(name), tensor)
        elif placement:
            self._code.add(f"{name}_memory = {tensor}")
            self._code.add(f"{name} = {dialect.view(f'{name}_memory', placement[0])}")
        elif all(array.shape):
            self._code.add(f"{name} = {tensor}")
        else:  # NumPy's strides for an empty array are not a framework's
            flat = dialect.tensor(
                "np.zeros(0)" if array.dtype else f"{values}.ravel()", array.dtype
            )
            self._code.add(f"{name} = {flat}.reshape({array.shape})")

    def values(self, name: str) -> str:
        """An expression for what an operand holds, as float64."""
        case = self._case
        given = isinstance(case, NVFP4) and name in case.quantized and not self.decoded
        return f"{name}_values" if given else self._dialect.host(name)

    def _draw(self, case: Gemm, inputs: Inputs, shape: tuple[int, ...]) -> str:
        signs = f"rng.choice([-1.0, 1.0], {shape})"
        if inputs is Inputs.EXACT:
            return signs
        if inputs is Inputs.SAME_SIGN:
            return f"rng.uniform(0.5, 1, {shape})"
        if inputs is Inputs.WIDE:
            low, high = exponent_range(case, self._contract)
            return (
                f"{signs} * rng.uniform(1, 1.9, {shape}) * 2.0 ** rng.integers({low}, {high + 1})"
            )
        if inputs is Inputs.NON_FINITE:
            special = f"rng.random({shape}) < {0.25 / max(*shape[-2:], 1):.2g}"
            numbers = f"rng.integers(-1, 2, {shape})"
            return f"np.where({special}, rng.choice([np.nan, np.inf]), {numbers})"
        return f"rng.standard_normal({shape})"

    def _quantized(self, case: NVFP4, name: str, inputs: Inputs) -> list[Array]:
        shape, layout = case.shape(name), case.layouts[name]
        codes = "rng.integers(0, 8" if inputs is Inputs.SAME_SIGN else "rng.integers(0, 16"
        scales = "0, 127" if inputs is Inputs.EVERY_SCALE else "32, 56"
        self._code.define(E2M1)
        self._code.define(E4M3)
        self._code.define(
            "def nvfp4(*shape):  # packed codes, a scale for each 16, and their values",
            f"    codes = {codes}, shape, np.uint8)",
            *(
                ["    codes[..., ::16] |= 7  # with a 6 in each block, quantising loses nothing"]
                if "x" in case.quantized
                else []
            ),
            f"    scales = rng.integers({scales}, codes[..., ::16].shape, np.uint8)",
            f"    words = (codes[..., ::2] | codes[..., 1::2] << 4).view({self._dialect.word})",
            "    return words, scales, E2M1[codes] * E4M3[scales].repeat(16, -1)",
        )
        self._code.add(f"words, scales, {name}_values = nvfp4({', '.join(map(str, shape))})")
        if case.global_scale:
            scale = GLOBAL_SCALES[name]
            self._code.add(f"{name}_global, {name}_values = {scale}, {scale} * {name}_values")
        if self.decoded or (name == "x" and self._dialect.takes_decoded_x):
            return [self.floats(name, f"{name}_values", shape, layout)]
        return [
            Array(f"{name}_codes", "words", (*shape[:-1], case.k // 8), None, layout, 4),
            Array(f"{name}_scales", "scales", (*shape[:-1], case.k // BLOCK), None, layout, 1),
        ]


def _listed(groups: tuple[int, ...]) -> str:
    """Long runs of one size are not written out."""
    parts: list[str] = []
    for size, run in groupby(groups):
        count = len(list(run))
        parts += [f"*[{size}] * {count}"] if count > 4 else [str(size)] * count
    return f"[{', '.join(parts)}]"
