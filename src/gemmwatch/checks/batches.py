"""Whether a row's bits depend on how many rows are multiplied with it, and where they change."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from gemmwatch.checks.caller import Caller, Loaded
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import Layout
from gemmwatch.ops.options import Entry, Grad, Pass
from gemmwatch.ops.probe import Operand, Probe, ProbeKind
from gemmwatch.oracle.blocks import Quantized
from gemmwatch.oracle.formats import Array, Dtype
from gemmwatch.records.record import Batches, Scale

# Multiply-adds: of a scan's largest call, and of its calls at every small size together.
_WORK = {Scale.CPU: 1 << 24, Scale.LAPTOP: 1 << 32, Scale.SERVER: 1 << 36}
_FEWEST_ROWS, _MOST_ROWS = 64, 8192  # where a scan may end
_EVERY_SIZE = 64
_MOST_CHANGES = 16
# From these sizes a case is scanned even if its row has the same bits alone as in the whole.
_MODEL_ROWS, _MODEL_N, _MODEL_K = 16, 64, 512


def check_batches(caller: Caller, probe: Probe, y: Array) -> tuple[bool | None, Batches | None]:
    """Whether the first row of the largest group is invariant, and the scan if one was made."""
    case = probe.case
    rows = max(case.groups)
    if rows < 2 or not (case.n and case.k) or case.x is not Layout.CONTIGUOUS:
        return None, None
    if case.entry is Entry.BROADCAST:  # it has no call of one row
        return None, None
    group = case.groups.index(rows)
    start = sum(case.groups[:group])
    operands = {name: probe.operands[name] for name in case.layouts if name != "dy"}
    operands["x"] = _part(operands["x"], slice(start, start + rows))
    operands["w"] = _part(operands["w"], slice(group, group + 1))
    affordable = _WORK[caller.backend.device.scale] // (case.n * case.k)
    try:
        first_row = _FirstRow(caller, case, operands)
        same = first_row(1) == y.reshape(-1, case.n)[start].tobytes()
        like_a_model = rows >= _MODEL_ROWS and case.n >= _MODEL_N and case.k >= _MODEL_K
        if same and not like_a_model:
            return True, None
        if like_a_model and case.dtype is not Dtype.FP32 and not case.quantized:
            first_row = _FirstRow(caller, case, _cancelling(operands))
        largest = min(rows, max(affordable, _FEWEST_ROWS), _MOST_ROWS)
        found = scan(first_row, min(math.isqrt(2 * affordable), _EVERY_SIZE), largest)
    except Unsupported:
        return None, None
    return same and not found.changes, found


def scan(bits_at: Callable[[int], bytes], every: int, largest: int) -> Batches:
    """Try each size up to `every`, then powers of two, and bisect wherever two differ."""
    every = max(min(every, largest), 1)
    powers = (1 << power for power in range(largest.bit_length()))
    sizes = sorted({*range(1, every + 1), *powers, largest})
    bits = {size: bits_at(size) for size in sizes}
    changes: list[int] = []
    spans = list(pairwise(sizes))[::-1]
    while spans:
        low, high = spans.pop()
        if bits[low] == bits[high]:
            continue
        if high - low > 1:
            middle = (low + high) // 2
            bits[middle] = bits_at(middle)
            spans += [(middle, high), (low, middle)]
            continue
        changes.append(high)
        if len(changes) == _MOST_CHANGES:
            return Batches(min(every, high), high, tuple(changes))
    return Batches(every, largest, tuple(changes))


class _FirstRow:
    """The bits of y's first row, by the number of rows in the call. The weight is uploaded once."""

    def __init__(self, caller: Caller, case: Case, operands: dict[str, Operand]) -> None:
        self._caller, self._x = caller, operands["x"]
        # Libraries choose their path by rank too, which is no matter of the batch.
        self._ones = () if case.grouped else (1,) * (len(case.m) - 1)
        self._case = replace(case, m=(*self._ones, 1), grad=Grad.NONE, time=Pass.FORWARD, spare=0)
        caller.backend.require(self._case)
        rest = {name: operand for name, operand in operands.items() if name != "x"}
        self._weights = Loaded(caller.backend, Probe(ProbeKind.GAUSSIAN, self._case, rest)).tensors

    def __call__(self, rows: int) -> bytes:
        backend, case = self._caller.backend, replace(self._case, m=(*self._ones, rows))
        self._caller.beat()
        backend.require(case)
        x = Loaded(backend, Probe(ProbeKind.GAUSSIAN, case, {"x": _part(self._x, slice(rows))}))
        with backend.declining(case):
            y = backend.forward(case, self._weights | x.tensors)()
            return backend.device.download(y).reshape(rows, case.n)[:1].tobytes()


def _part(operand: Operand, part: slice) -> Operand:
    return operand.rows(part) if isinstance(operand, Quantized) else operand[part]


def _cancelling(operands: dict[str, Operand]) -> dict[str, Operand]:
    """The same, but that every second sum of the first row is exactly zero.

    Rounding to a half format hides a new order of summation in all but about one element in a
    thousand. A sum that cancels leaves only the accumulator's error, so it shows at once.
    """
    changed = {name: np.array(operand) for name, operand in operands.items()}
    x, w = changed["x"][0], changed["w"][0, 1::2]
    half = len(x) // 2
    shift = half // 3 | 1  # or a kernel that splits k evenly would make both halves' errors cancel
    x[half : 2 * half] = np.roll(x[:half], shift)
    x[2 * half :] = 0
    w[:, half : 2 * half] = -np.roll(w[:, :half], shift, axis=1)
    if "b" in changed:
        changed["b"][1::2] = 0
    return dict(changed)
