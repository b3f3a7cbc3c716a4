"""Cases: an op with its shapes, dtype, layouts and options.

Every GEMM op is one layer, y = x·wᵀ + b, with x of (m, k) and w of (n, k), or one such w per group
of rows. Given dy, its gradients are dx = dy·w, dw = dyᵀ·x and db = Σ dy.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from gemmwatch.errors import CannotRun
from gemmwatch.ops.layouts import REPEATING, Layout
from gemmwatch.oracle.formats import Dtype
from gemmwatch.oracle.nvfp4 import BLOCK
from gemmwatch.words import Word

OUTPUTS = ("y", "dx", "dw", "db", "scales", "codes")
MAX_CALLS = 1_000_000
MAX_DIMENSIONS = 30  # NumPy 1.26 has 32 axes; k takes one, and packing NVFP4 codes another
MAX_ROWS = 10**18  # NumPy multiplies the axes in 63 bits, even those of an empty array
REPEATED_CALLS = 230  # 0.98^230 < 0.01: a fault in one call of fifty shows 99 times in 100


class Grad(Word):
    """Which operands get a gradient; `w` includes the bias."""

    ALL = "all"
    NONE = "none"
    X = "x"
    W = "w"


class Pass(Word):
    FORWARD = "forward"
    BACKWARD = "backward"


class Recipe(Word):
    """How `linear` quantises inside, as `te.Linear` does."""

    NONE = "none"
    NVFP4 = "nvfp4"
    """Every operand is rounded to nearest, in blocks along its product's contraction."""
    NVFP4_DEFAULT = "nvfp4_default"
    """As TransformerEngine trains: w has one scale per 16x16 tile, dy is rounded stochastically,
    and both operands of dw first go through a 16-point Hadamard transform."""


class Form(Word):
    """Which product a grouped kernel is called for directly."""

    FORWARD = "forward"
    WGRAD = "wgrad"


class Operands(Word):
    """Which operands of an NVFP4 product are quantised."""

    W = "w"
    XW = "xw"


@dataclass(frozen=True, kw_only=True)
class Case:
    op: ClassVar[str]
    grouped: ClassVar[bool] = False
    """Whether `m` lists group sizes rather than leading dimensions."""

    m: tuple[int, ...]
    k: int
    dtype: Dtype
    x: Layout = Layout.CONTIGUOUS
    calls: int = 0
    """The least number of exact calls, to catch a fault that strikes only now and then."""

    def __post_init__(self) -> None:
        _require(min(self.k, self.calls, *self.m) >= 0, "sizes cannot be negative")
        _require(self.calls <= MAX_CALLS, f"calls can be at most {MAX_CALLS}")
        _require(bool(self.m) or not self.grouped, "m needs at least one group")
        if not self.grouped:
            deep = f"m can have at most {MAX_DIMENSIONS} dimensions"
            _require(len(self.m) <= MAX_DIMENSIONS, deep)
            wide = f"the dimensions of m can multiply to at most {MAX_ROWS:.0e}"
            _require(math.prod(filter(None, self.m)) <= MAX_ROWS, wide)

    @cached_property
    def rows(self) -> int:
        return sum(self.m) if self.grouped else math.prod(self.m)

    @property
    def outputs(self) -> tuple[str, ...]:
        raise NotImplementedError

    @property
    def elements(self) -> int:
        """Of the operands and results of a forward call."""
        return self.rows * self.k

    @property
    def flops(self) -> int:
        """Of the timed call."""
        return 0

    @property
    def bytes_moved(self) -> int:
        """By the timed call, at the least: each operand read and each result written once."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Gemm(Case):
    n: int
    w: Layout = Layout.CONTIGUOUS
    dy: Layout = Layout.CONTIGUOUS
    grad: Grad = Grad.ALL
    time: Pass = Pass.FORWARD

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self.n >= 0, "sizes cannot be negative")
        _require(Layout.SCALAR not in (self.x, self.w), "only dy can be scalar; try broadcast")
        _require(self.time is Pass.FORWARD or bool(self.gradients), "time=backward needs gradients")

    @property
    def groups(self) -> tuple[int, ...]:
        return self.m if self.grouped else (self.rows,)

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        """Of each operand that the case has."""
        return {"x": self.x, "w": self.w} | ({"dy": self.dy} if self.gradients else {})

    @property
    def trainable(self) -> tuple[str, ...]:
        """The operands that can have a gradient."""
        return ("x", "w")

    @cached_property
    def gradients(self) -> tuple[str, ...]:
        """The operands that get one."""
        wanted = {Grad.ALL: "xwb", Grad.NONE: "", Grad.X: "x", Grad.W: "wb"}[self.grad]
        return tuple(name for name in self.trainable if name in wanted)

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("y", *(f"d{name}" for name in self.gradients))

    def shape(self, name: str) -> tuple[int, ...]:
        """Of an operand or output, as the library sees it."""
        leading = (self.rows,) if self.grouped else self.m
        stacked = (len(self.m),) if self.grouped else ()
        return {
            "x": (*leading, self.k),
            "w": (*stacked, self.n, self.k),
            "b": (self.n,),
            "y": (*leading, self.n),
        }[name[-1]]

    def terms(self, output: str) -> int:
        """The length of the longest sum in an output."""
        return {"y": self.k, "dx": self.n}.get(output, max(self.groups))

    def has_equal_terms(self, output: str) -> bool:
        """Whether both factors of an output's sums have stride 0 along them."""
        if output == "dx":
            return self.dy is Layout.SCALAR and self.w in REPEATING
        return output != "y" and self.dy in REPEATING and (output == "db" or self.x in REPEATING)

    @property
    def elements(self) -> int:
        return self.rows * (self.k + self.n) + len(self.groups) * self.n * self.k

    @property
    def _timed_products(self) -> int:
        return len({"x", "w"} & set(self.gradients)) if self.time is Pass.BACKWARD else 1

    @property
    def flops(self) -> int:
        return 2 * sum(self.groups) * self.n * self.k * self._timed_products

    def _element_bytes(self, name: str) -> float:
        return self.dtype.info.itemsize

    @property
    def bytes_moved(self) -> int:
        busy = sum(size > 0 for size in self.groups)
        sizes = {"x": self.rows * self.k, "w": busy * self.n * self.k, "y": self.rows * self.n}
        once = sum(size * self._element_bytes(name) for name, size in sizes.items())
        return int(once * self._timed_products)


@dataclass(frozen=True, kw_only=True)
class Linear(Gemm):
    op = "linear"

    bias: bool = False
    b: Layout = Layout.CONTIGUOUS
    recipe: Recipe = Recipe.NONE

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self.bias or self.b is Layout.CONTIGUOUS, "a layout for b needs bias=1")

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        return super().layouts | ({"b": self.b} if self.bias else {})

    @property
    def trainable(self) -> tuple[str, ...]:
        return ("x", "w", "b") if self.bias else ("x", "w")


@dataclass(frozen=True, kw_only=True)
class GroupedMM(Gemm):
    op = "grouped_mm"
    grouped = True

    form: Form = Form.FORWARD
    spare: int = 0
    """Rows past the last group. They hold NaN, and their own outputs are undefined."""
    shuffled: bool = False
    """Rows reach the kernel in no order, each with its group's index."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self.spare >= 0, "sizes cannot be negative")
        _require(self.form is Form.FORWARD or not self.shuffled, "form=wgrad cannot be shuffled")

    @cached_property
    def rows(self) -> int:
        return sum(self.m) + self.spare

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        return {"x": self.x, "dy": self.dy} if self.form is Form.WGRAD else super().layouts

    @property
    def trainable(self) -> tuple[str, ...]:
        return () if self.form is Form.WGRAD else ("x", "w")

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("dw",) if self.form is Form.WGRAD else super().outputs


_QUANTIZED_BYTES = 1 / 2 + 1 / BLOCK


@dataclass(frozen=True, kw_only=True)
class NVFP4(Gemm):
    """The product of given codes and scales. Only an unquantised x has a gradient."""

    op = "nvfp4"

    quantized: Operands
    global_scale: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_blocks(self.k)
        repeated = [name for name in self.quantized if self.layouts[name] is Layout.BROADCAST]
        _require(not repeated, "a quantised operand cannot be broadcast")

    @property
    def trainable(self) -> tuple[str, ...]:
        return ("x",) if self.quantized is Operands.W else ()

    def _element_bytes(self, name: str) -> float:
        return _QUANTIZED_BYTES if name in self.quantized else super()._element_bytes(name)


@dataclass(frozen=True, kw_only=True)
class GroupedNVFP4(NVFP4):
    grouped = True


@dataclass(frozen=True, kw_only=True)
class Quantize(Case):
    op = "nvfp4_quantize"

    global_scale: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_blocks(self.k)
        _require(bool(self.m), "m needs at least one dimension")
        _require(self.x is not Layout.SCALAR, "x cannot be scalar; try broadcast")

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("scales", "codes")

    @property
    def bytes_moved(self) -> int:
        return int(self.elements * (self.dtype.info.itemsize + _QUANTIZED_BYTES))


@dataclass(frozen=True)
class Sequence:
    """Cases that run in this order in one fresh worker."""

    steps: tuple[Case, ...]

    @property
    def op(self) -> str:
        return self.steps[-1].op


Subject = Case | Sequence

OPS: dict[str, type[Case]] = {kind.op: kind for kind in (Linear, GroupedMM, NVFP4, Quantize)}


def steps_of(subject: Subject) -> tuple[Case, ...]:
    return subject.steps if isinstance(subject, Sequence) else (subject,)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise CannotRun(problem)


def _require_blocks(k: int) -> None:
    nearest = max(round(k / BLOCK), 1) * BLOCK
    _require(k % BLOCK == 0, f"NVFP4 needs k to be a multiple of {BLOCK}, such as {nearest}")
