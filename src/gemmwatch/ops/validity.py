"""Which combinations of its fields make a case."""

import math
from typing import TYPE_CHECKING

from gemmwatch.errors import CannotRun
from gemmwatch.ops.broadcasting import padded, require_pattern
from gemmwatch.ops.layouts import REPEATING, Layout
from gemmwatch.ops.op_table import OPS
from gemmwatch.ops.options import Entry, Form, Operands, Parallel, Pass
from gemmwatch.oracle.formats import (
    Dtype,
    Fp8,
)

if TYPE_CHECKING:
    from gemmwatch.ops.cases import Case

MAX_CALLS = 1_000_000
MAX_DIMENSIONS = 30  # NumPy 1.26 has 32 axes; k takes one, and packing NVFP4 codes another
MAX_ROWS = 10**18  # NumPy multiplies the axes in 63 bits, even those of an empty array
MAX_RANKS = 8  # the GPUs of one node; an exact probe's bias grows with the ranks
# Of alpha and beta, either way from 1. Probes in fp16 need the rest of its range.
SCALAR_RANGE = 4096
_PLAIN_ENTRIES = (Entry.BATCHED, Entry.TRANSPOSED, Entry.WGRAD_BACKWARD)
_QUANTIZED_ENTRIES = (Entry.BATCHED, Entry.BROADCAST, Entry.DGRAD)


def require_valid(case: "Case") -> None:
    _require(
        min(case.n, case.k, case.spare, case.calls, *case.m, *case.batch) >= 0,
        "sizes cannot be negative",
    )
    _require(case.calls <= MAX_CALLS, f"calls can be at most {MAX_CALLS}")
    if case.grouped:
        _require(bool(case.m), "m needs at least one group")
    else:
        sizes, name = case.batch + case.m, "batch and m" if case.batch else "m"
        many = f"{name} can have at most {MAX_DIMENSIONS} dimensions"
        _require(len(sizes) <= MAX_DIMENSIONS, many)
        wide = f"the dimensions of {name} can multiply to at most {MAX_ROWS:.0e}"
        _require(math.prod(filter(None, sizes)) <= MAX_ROWS, wide)
    if case.vector:
        _require(case.n == 1, "a vector has n=1")
        _require(case.ranks == 1, "n=vector cannot be split over ranks")
    if case.op == "matmul":
        _require_matmul(case)
    _require_routing(case)
    if case.quantizes:
        _require(bool(case.m), "m needs at least one dimension")
    if "quantized" in case.fields:
        _require(bool(case.quantized), "quantized must be w or xw")
    _require(Layout.SCALAR not in (case.x, case.w), "only dy can be scalar; try broadcast")
    _require(case.time is Pass.FORWARD or bool(case.gradients), "time=backward needs gradients")
    _require(case.adds or case.b is Layout.CONTIGUOUS, "a layout for b needs bias=1")
    _require(case.form is Form.FORWARD or not case.shuffled, "form=wgrad cannot be shuffled")
    _require(1 <= case.ranks <= MAX_RANKS, f"ranks can be from 1 to {MAX_RANKS}")
    _require(
        (case.ranks == 1) == (case.parallel is Parallel.NONE),
        "ranks and parallel go together, as in ranks=4,parallel=column or parallel=row",
    )
    repeated = [name for name in case.quantized if getattr(case, name) in REPEATING]
    _require(not repeated, "a quantised operand cannot be broadcast")
    if OPS[case.op].format:
        _require_format(case)


def _require_matmul(case: "Case") -> None:
    _require(len(case.m) < 2 or not case.batch, "with a batch, m has at most one dimension")
    for name, scalar in (("alpha", case.alpha), ("beta", case.addend_scale)):
        sized = not scalar or 1 / SCALAR_RANGE <= abs(scalar) <= SCALAR_RANGE
        _require(sized, f"{name} can be 0, or from 1/{SCALAR_RANGE} to {SCALAR_RANGE} in size")
    for name in ("x_batch", "w_batch"):
        _require(bool(case.batch) or not getattr(case, name), f"{name} needs a batch")
        require_pattern(name, getattr(case, name), "b" * len(case.batch))
    x, w = case.batch_of("x"), case.batch_of("w")
    rank = max(len(x), len(w))
    reached = tuple(
        b if a == 1 else a for a, b in zip(padded(x, rank), padded(w, rank), strict=True)
    )
    _require(reached == case.batch, "each axis of the batch must be in x_batch or in w_batch")
    _require(bool(case.m or not x), "with a batch, m=vector needs x_batch=none")
    _require(not (case.vector and w), "with a batch, n=vector needs w_batch=none")
    _require(bool(case.batch) or not case.reduce, "reduce=1 needs a batch")
    if not case.adds:
        plain = not (case.addend or case.inplace) and case.b is Layout.CONTIGUOUS
        _require(plain, "addend, inplace and a layout for b need a beta, such as beta=1")
    require_pattern("addend", case.addend, case.letters)
    _require(case.out not in REPEATING, f"out cannot be {case.out}, as its elements overlap")
    _require(bool(case.out) or not case.inplace, "inplace=1 needs out, such as out=contiguous")
    _require(case.out_dtype in (None, case.dtype, Dtype.FP32), "out_dtype must be fp32 or dtype")


def _require_routing(case: "Case") -> None:
    _require(min(case.top_k, case.rows_per_index) > 0, "top_k and rows_per_index start at 1")
    if case.entry is not Entry.PLAIN:
        allowed = _QUANTIZED_ENTRIES if case.quantized else _PLAIN_ENTRIES
        _require(case.entry in allowed, f"{case.op} has no entry={case.entry}")
        _require(not case.shuffled, f"entry={case.entry} cannot be shuffled")
        _require(case.form is Form.FORWARD, f"entry={case.entry} takes no form")
    if case.entry in (Entry.BATCHED, Entry.BROADCAST):
        equal = case.grouped and len(set(case.m)) == 1 and not case.spare
        _require(equal, f"entry={case.entry} needs groups of one size, such as m=4+4+4")
        even = case.entry is Entry.BATCHED or case.m[0] % 2 == 0
        _require(even, "entry=broadcast needs groups of an even size")
    if not case.gathers:
        return
    named = "indexed, rows_per_index and top_k"
    _require(case.grouped and not case.spare, f"{named} need groups, such as m=3+5, and no spare")
    picked = case.entry is Entry.BATCHED and case.indexed and case.rows_per_index == 1
    plain = case.form is Form.FORWARD and case.entry is Entry.PLAIN
    _require(picked or plain, f"{named} take no form or entry, but batched with indexed=1")
    whole = not any(size % case.run for size in case.m)
    _require(whole, "each group must be a multiple of rows_per_index")
    shared = case.rows // case.run % case.top_k == 0
    _require(shared, "the number of indices must be a multiple of top_k")


def _require_format(case: "Case") -> None:
    if "bits" in case.fields:
        _require(2 <= case.bits <= 8, "bits can be from 2 to 8")
        whole = case.group > 0 and case.group * case.bits % 32 == 0
        _require(whole, "the codes of a group must fill 32-bit words, as with group=32 or 64")
        _require(case.quantized is not Operands.XW, "only w can be affine; say quantized=w")
    if "scales" in OPS[case.op].required:
        _require(bool(case.scales), "scales must be tensor, row, block or tile")
    if case.quantized is Operands.W:
        _require(case.x_type is Fp8.E4M3, "x_type needs quantized=xw")
    _require(case.grouped or not case.shuffled, "shuffled=1 needs groups, such as m=3+5")
    if case.entry is not Entry.PLAIN:
        _require(case.quantized is Operands.W, f"entry={case.entry} needs quantized=w")
    if (format := case.block_format).packed and case.k % format.block:
        nearest = max(round(case.k / format.block), 1) * format.block
        name = format.name.upper() if format.microscaled else format.name
        raise CannotRun(f"{name} needs k to be a multiple of {format.block}, such as {nearest}")


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise CannotRun(problem)
