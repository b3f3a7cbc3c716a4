"""Check a compiled case three times, since a compiler makes another kernel for each program."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gemmwatch.backends.backend import Backend
from gemmwatch.checks.caller import Caller
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import Entry, ModeName
from gemmwatch.records.record import CallPattern, Record

COMPILED = (ModeName.COMPILE, ModeName.AUTOTUNE)
VARIANTS = (CallPattern.FUSED, CallPattern.RESHAPED)
_TILE = 16  # rows


def other_shape(backend: Backend, case: Case) -> Case:
    """The case for which a function with changing shapes is compiled.

    Fewer rows, in whole tiles, show a size or a remainder that the compiler has taken for granted.
    Compilers specialise on one row, and take sizes that are equal at first for one size.
    """
    if not case.m:
        return case
    if case.gathers or case.entry in (Entry.BATCHED, Entry.BROADCAST):
        # Their groups cannot change one at a time.
        return replace(case, m=tuple(2 * size for size in case.m))
    *leading, rows = case.m
    whole = (rows - 1) // _TILE * _TILE
    for fewer in (whole, whole - _TILE // 2, 2, 3):
        if 1 < fewer < rows and fewer not in (case.n, case.k, *leading):
            with suppress(Unsupported):
                backend.require(other := replace(case, m=(*leading, fewer)))
                return other
    return replace(case, m=(*leading, rows + _TILE))


def in_variant(caller: Caller, way: CallPattern) -> Caller:
    """A batch of each other size would be compiled anew, so none is derived."""
    return replace(caller, backend=replace(caller.backend, variant=way), derives=False)


class CompiledCheck:
    """The usual check of the product alone, then before a pointwise op, then after another shape.

    Its probes and bounds are those of the usual check, and its facts those of the product alone.
    """

    def __init__(self, usual: Callable[[Caller, Case], Any], caller: Caller, case: Case) -> None:
        self._usual, self._caller, self._case = usual, caller, case
        self._alone = usual(replace(caller, derives=False), case)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._alone, name)

    def run(self) -> Record:
        case = self._case
        self._caller.backend.device.modes[case.mode].forget()
        # The library refuses in words that are known, and its compiler in others.
        self._call(self._caller, replace(case, mode=ModeName.EAGER))
        record: Record = self._alone.run()
        for way in VARIANTS:
            if record.faults:
                break
            caller = in_variant(self._caller, way)
            if way is CallPattern.RESHAPED:
                self._call(caller, other_shape(caller.backend, case))
            found = self._usual(caller, case).run()
            faults = tuple(replace(fault, way=way) for fault in found.faults)
            record = replace(record, faults=faults, calls=record.calls + found.calls)
        return record

    def _call(self, caller: Caller, case: Case) -> None:
        """For inference and for training, which are compiled apart. Neither is judged."""
        loaded = caller.load(self._usual(caller, case).exact_probe())
        for training in (False, True):
            caller.call(loaded, training)
