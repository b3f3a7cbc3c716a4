"""Cases: an op with its shapes, dtype, layouts and options.

Every GEMM op is one layer, y = x·wᵀ + b, with x of (m, k) and w of (n, k), or one such w per group
of rows. Given dy, its gradients are dx = dy·w, dw = dyᵀ·x and db = Σ dy. `matmul` is
y = alpha·x·w + beta·b with w of (k, n), for each entry of a batch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

from gemmwatch.errors import CannotRun, unknown
from gemmwatch.ops.broadcasting import WHOLE, padded, shape_from
from gemmwatch.ops.layouts import REPEATING, Layout
from gemmwatch.ops.op_table import OPS, Op
from gemmwatch.ops.options import Entry, Form, Grad, ModeName, Operands, Parallel, Pass, Recipe
from gemmwatch.ops.validity import require_valid
from gemmwatch.ops.variants import variant
from gemmwatch.oracle.formats import (
    INT8,
    INT32,
    BlockFormat,
    Dtype,
    ElementType,
    Format,
    Fp8,
    Scales,
)

SCALE_GRADIENTS = ("dw_scales", "dw_biases")
OUTPUTS = ("y", "dx", "dw", "db", *SCALE_GRADIENTS, "scales", "codes", "biases")
_RARE = ("indexed", "inplace", "out", "out_dtype", "reduce", "rows_per_index", "top_k")
REPEATED_CALLS = 230  # 0.98^230 < 0.01: a fault in one call of fifty shows 99 times in 100


@dataclass(frozen=True, kw_only=True)
class Case:
    """A field that does not apply to its op keeps its default."""

    op: str
    m: tuple[int, ...]
    """The leading dimensions of x, or if the case is `grouped`, the sizes of its groups."""
    n: int = 0
    k: int
    dtype: Dtype
    grouped: bool = False
    quantized: Operands = Operands.NONE
    global_scale: bool = False
    bits: int = 0
    """Of an affine code."""
    group: int = 0
    """The affine codes along k that share a scale and a bias."""
    scales: Scales = Scales.NONE
    """Without it an int8 w has one for each row, and a product of two int8 operands has none."""
    x_type: Fp8 = Fp8.E4M3
    w_type: Fp8 = Fp8.E4M3
    entry: Entry = Entry.PLAIN
    fast_accum: bool = False
    """Whether FP8 sums may stay in the matrix unit's own accumulator to the end."""
    vector: bool = False
    """w has only the axis k, and y has no axis n. An id says n=vector."""
    batch: tuple[int, ...] = ()
    x_batch: str = WHOLE
    """The axes of the batch that x has, as a pattern of `broadcasting`."""
    w_batch: str = WHOLE
    reduce: bool = False
    """The products of the batch are added up."""
    alpha: float = 1.0
    beta: float | None = None
    """With it, `reduce` or an alpha other than 1, there is a b. If it is 0, b is NaN."""
    addend: str = WHOLE
    """The axes of y that b has, as a pattern of `broadcasting`."""
    out: Layout | None = None
    """Of the tensor in which the kernel is told to store y."""
    inplace: bool = False
    """b is given in `out`."""
    out_dtype: Dtype | None = None
    bias: bool = False
    x: Layout = Layout.CONTIGUOUS
    w: Layout = Layout.CONTIGUOUS
    b: Layout = Layout.CONTIGUOUS
    dy: Layout = Layout.CONTIGUOUS
    grad: Grad = Grad.ALL
    time: Pass = Pass.FORWARD
    mode: ModeName = ModeName.EAGER
    recipe: Recipe = Recipe.NONE
    ranks: int = 1
    """The processes that share the layer, each with a device of its own."""
    parallel: Parallel = Parallel.NONE
    form: Form = Form.FORWARD
    spare: int = 0
    """Rows past the last group. They hold NaN, and their own outputs are undefined."""
    shuffled: bool = False
    """Rows reach the kernel in no order, each with its group's index."""
    top_k: int = 1
    """How many rows of y share each row of x."""
    indexed: bool = False
    """The kernel picks the rows of x by index too."""
    rows_per_index: int = 1
    calls: int = 0
    """The least number of exact calls, to catch a fault that strikes only now and then."""

    def __post_init__(self) -> None:
        require_valid(self)

    def __getstate__(self) -> dict[str, Any]:
        """The fields alone. A cached format would reach the worker as a copy of the table's row."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def fields(self) -> tuple[str, ...]:
        """Those that apply to its op, in the order of an id."""
        return OPS[self.op].required + OPS[self.op].optional

    @cached_property
    def rare_options(self) -> tuple[str, ...]:
        """Those that a kernel has only if it says so."""
        found = [name for name in _RARE if getattr(self, name) != DEFAULTS[name]]
        if self.entry is not Entry.PLAIN and not self.quantized:
            found.append(f"entry={self.entry}")
        if self.shuffled and self.quantized:
            found.append("shuffled")
        return (*found, "n=vector") if self.vector else tuple(found)

    @property
    def adds(self) -> bool:
        """Whether there is a b."""
        return self.bias or self.reduce or self.beta is not None or self.alpha != 1

    @property
    def addend_scale(self) -> float:
        return 1.0 if self.beta is None else self.beta

    def scale_of(self, output: str) -> float:
        """What an output's sums are multiplied by."""
        return self.addend_scale if output == "db" else self.alpha

    @property
    def gathers(self) -> bool:
        """Whether it needs more of a kernel than the group of each row."""
        return self.indexed or self.top_k > 1 or self.rows_per_index > 1

    @property
    def run(self) -> int:
        """The rows that one index stands for."""
        return max(self.m[0], 1) if self.entry is Entry.BATCHED else self.rows_per_index

    @property
    def quantizes(self) -> bool:
        return OPS[self.op].quantizes

    @cached_property
    def block_format(self) -> BlockFormat:
        """Of a quantised w, or of a quantiser's result. Other cases have none."""
        return self.format_of("x" if self.quantizes else "w")

    def format_of(self, operand: str) -> BlockFormat:
        """Of x or w, once it is quantised."""
        row = OPS[self.op].format
        assert row
        fp8 = getattr(self, f"{operand}_type") if "x_type" in self.fields else None
        beside = None if self.quantized is Operands.XW else self.dtype
        return variant(row, self.bits, self.group, fp8, self.scales.tile(operand), beside)

    @property
    def sums_integers(self) -> bool:
        """Whether it multiplies int8 codes without scales. Its dtype then has no effect."""
        both = self.quantized is Operands.XW
        return both and self.block_format.element is INT8 and not self.scales

    @property
    def result(self) -> ElementType:
        """The type of a product's outputs."""
        return INT32 if self.sums_integers else (self.out_dtype or self.dtype).info

    def format(self, name: str) -> Format:
        """Of an operand or a result."""
        if name in self.quantized:
            return self.format_of(name)
        if name == "y":
            return self.block_format if self.quantizes else self.result
        return self.dtype.info

    @cached_property
    def rows(self) -> int:
        return sum(self.m) + self.spare if self.grouped else math.prod(self.m)

    @property
    def x_rows(self) -> int:
        return self.rows // self.top_k

    def batch_of(self, name: str) -> tuple[int, ...]:
        """The axes of the batch that x, w or y has."""
        if name == "y":
            return () if self.reduce else self.batch
        return shape_from(self.x_batch if name == "x" else self.w_batch, self.batch)

    @property
    def letters(self) -> str:
        """Of the axes of y."""
        return "b" * len(self.batch_of("y")) + "m" * len(self.m) + ("" if self.vector else "n")

    @property
    def groups(self) -> tuple[int, ...]:
        return self.m if self.grouped else (self.rows,)

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        """Of each operand that the case has."""
        wgrad, dgrad = self.form is Form.WGRAD, self.entry is Entry.DGRAD
        wgrad |= self.entry is Entry.WGRAD_BACKWARD and not self.gradients
        dy = wgrad or dgrad or self.gradients
        has = {"x": not dgrad, "w": not (self.quantizes or wgrad), "dy": dy}
        return {name: getattr(self, name) for name in (*has, "b") if has.get(name, self.adds)}

    @property
    def trainable(self) -> tuple[str, ...]:
        """The operands that can have a gradient."""
        if self.quantizes or self.form is Form.WGRAD or self.entry is Entry.DGRAD:
            return ()
        if self.out or self.out_dtype:  # torch has no gradient with either
            return ()
        if self.entry is Entry.WGRAD_BACKWARD:
            return ("x", "dy")
        if self.quantized and self.block_format.biased:
            return ("x", "w_scales", "w_biases")
        names = "xwb" if self.adds and self.addend_scale else "xw"
        return tuple(name for name in names if name not in self.quantized)

    @cached_property
    def gradients(self) -> tuple[str, ...]:
        """The operands that get one."""
        wanted = {Grad.ALL: (Grad.X, Grad.W)}.get(self.grad, (self.grad,))
        return tuple(n for n in self.trainable if (Grad.X if n == "x" else Grad.W) in wanted)

    @property
    def cotangent(self) -> str:
        """The operand that the backward pass starts from."""
        return "w" if self.entry is Entry.WGRAD_BACKWARD else "dy"

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        if self.quantizes:
            return ("scales", "codes", "biases")[: 2 + self.block_format.biased]
        if self.form is Form.WGRAD or self.entry is Entry.DGRAD:
            return ("dw" if self.form is Form.WGRAD else "dx",)
        if self.entry is Entry.WGRAD_BACKWARD:
            return ("dw", *("dx" if name == "x" else "y" for name in self.gradients))
        return ("y", *(f"d{name}" for name in self.gradients))

    def shape(self, name: str) -> tuple[int, ...]:
        """Of an operand or output, as the library sees it. Codes count as if unpacked."""
        leading = (self.rows,) if self.grouped else self.m
        stacked = (len(self.m),) if self.grouped else ()
        if name.endswith(("scales", "biases")):
            operand = "w" if "w_" in name else "x"
            format = self.format_of(operand)
            flat = operand == "x" and format.rows != 1  # tiles span the leading dimensions
            return format.scales_shape((self.x_rows, self.k) if flat else self.shape(operand))
        name, columns = name.removeprefix("d"), () if self.vector else (self.n,)
        if name in ("x", "codes"):
            return (*self.batch_of("x"), *((self.x_rows,) if self.grouped else leading), self.k)
        y = (*self.batch_of("y"), *leading, *columns)
        if self.op == "matmul":
            w, b = (*self.batch_of("w"), self.k, *columns), shape_from(self.addend, y)
        else:
            w, b = (*stacked, *columns, self.k), columns
        return {"w": w, "b": b, "y": y}[name]

    @property
    def share(self) -> "Case":
        """What the first rank multiplies. The last ranks get less if the split is uneven."""
        axis = "k" if self.parallel is Parallel.ROW else "n"
        sizes: dict[str, Any] = {axis: -(-getattr(self, axis) // self.ranks)}
        return replace(self, ranks=1, parallel=Parallel.NONE, **sizes)

    def summed_ranks(self, output: str) -> int:
        """How many ranks each compute a part of every sum in an output."""
        return self.ranks if output == ("y" if self.parallel is Parallel.ROW else "dx") else 1

    def terms(self, output: str) -> int:
        """The length of the longest sum in an output."""
        if output in SCALE_GRADIENTS:
            return max(self.groups) * self.group
        return math.prod(self.runs(output))

    def runs(self, output: str) -> tuple[int, int]:
        """The longest sum in an output, as a number of runs along one axis and their length."""
        if output == "db" and self.op == "matmul":
            y = self.shape("y")
            kept = padded(self.shape("b"), len(y))
            summed = [size for size, own in zip(y, kept, strict=True) if own != size] or [1]
            return math.prod(summed[:-1]), summed[-1]
        length = {"y": self.k, "dx": self.n}.get(output, max(self.groups))
        if not self.batch:
            return self.top_k if output == "dx" else 1, length
        kept = padded(self.batch_of(output[-1]), len(self.batch))
        return math.prod(n for n, own in zip(self.batch, kept, strict=True) if own != n), length

    def parts(self, output: str) -> int:
        """How many separate products are added up in an element of an output."""
        if self.gathers and output not in ("y", "dx"):
            return max(self.m) // self.run
        return 1 if output == "db" else self.runs(output)[0]

    @property
    def is_layer(self) -> bool:
        """Whether each sum runs along one axis of its factors, and w's rows lie along k."""
        return self.op != "matmul" and self.top_k == 1

    def repeating_factors(self, output: str) -> list[bool]:
        """For each factor of an output, whether it has an axis of stride 0."""
        factors = {"y": ("x", "w"), "dx": ("dy", "w"), "db": ("dy",)}.get(output, ("dy", "x"))
        return [getattr(self, name) in REPEATING for name in factors]

    def has_equal_terms(self, output: str) -> bool:
        """Whether both factors of an output's sums have stride 0 along them."""
        if not self.is_layer:
            return all(self.repeating_factors(output))
        if output == "dx":
            return self.dy is Layout.SCALAR and self.w in REPEATING
        return output != "y" and self.dy in REPEATING and (output == "db" or self.x in REPEATING)

    @property
    def elements(self) -> int:
        """The number of values in the operands and the result of a forward call."""
        each = self.rows * (self.k + self.n) + len(self.groups) * self.n * self.k
        added = math.prod(self.shape("b")) if self.op == "matmul" and self.adds else 0
        return each * max(self.matrices, 1) + added

    @property
    def matrices(self) -> int:
        """The entries of the batch. A library may copy a broadcast operand for each."""
        return math.prod(self.batch)

    @property
    def _timed_products(self) -> int:
        operands = {name[0] for name in self.gradients}
        return len(operands - {"b"}) if self.time is Pass.BACKWARD else 1

    @property
    def flops(self) -> int:
        """Floating-point operations in the timed call."""
        return 2 * self.matrices * sum(self.groups) * self.n * self.k * self._timed_products

    @property
    def bytes_moved(self) -> int:
        """The least that the timed call moves: each operand read and each result written once."""
        busy = sum(size > 0 for size in self.groups)
        result = self.rows * (self.k if self.quantizes else self.n)
        sizes = {"x": self.x_rows * self.k, "w": busy * self.n * self.k, "y": result}
        bits = sum(
            math.prod(self.batch_of(name)) * size * self.format(name).bits
            for name, size in sizes.items()
        )
        if self.op == "matmul" and self.adds and self.addend_scale:
            bits += math.prod(self.shape("b")) * self.dtype.info.bits
        return int(bits / 8 * self._timed_products)


DEFAULTS: dict[str, Any] = {field.name: field.default for field in fields(Case)}


def make_case(op: Op, grouped: bool, **given: Any) -> Case:
    """Refuses a field that the op does not have, and the lack of one that it needs."""
    if strays := [name for name in given if name not in op.required + op.optional]:
        raise unknown(f"field of {op.name}", strays[0], op.required + op.optional)
    if missing := [name for name in op.required if name not in given]:
        needs = ", ".join(op.required)
        raise CannotRun(f"it lacks {' and '.join(missing)}; {op.name} needs {needs}")
    return Case(op=op.name, grouped=grouped, **{"grad": op.grad, **given})


def _maker(op: str, grouped: bool = False) -> Callable[..., Case]:
    return partial(make_case, OPS[op], grouped)


Linear, GroupedMM = _maker("linear"), _maker("grouped_mm", grouped=True)
NVFP4, GroupedNVFP4 = _maker("nvfp4"), _maker("nvfp4", grouped=True)
Matmul, Quantize = _maker("matmul"), _maker("nvfp4_quantize")


def case_of(op: str, grouped: bool = False, **given: Any) -> Case:
    """A case of any op, such as `case_of("mxfp4", m=(4,), n=32, k=64, ...)`."""
    if op not in OPS:
        raise unknown("op", op, OPS)
    return make_case(OPS[op], grouped or bool(OPS[op].grouped), **given)


@dataclass(frozen=True)
class Sequence:
    """Cases that run in this order in one fresh worker."""

    steps: tuple[Case, ...]

    @property
    def op(self) -> str:
        return self.steps[-1].op


Subject = Case | Sequence


def steps_of(subject: Subject) -> tuple[Case, ...]:
    return subject.steps if isinstance(subject, Sequence) else (subject,)
