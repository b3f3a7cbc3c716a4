"""Collect the wrong calls of one case, and put each wrong output into words."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import Parallel
from gemmwatch.ops.probe import ProbeKind
from gemmwatch.oracle.product import MAP_CELLS, Example, Tally, cell_of
from gemmwatch.records.metrics import LARGEST_ERROR
from gemmwatch.records.record import CallPattern, Claim, Deviation, Fault, Kind
from gemmwatch.words import named_runs, runs_of

_MOST_RANGES = 3

fault = partial(Fault, failed_calls=1, calls=1)
"""The fault of one call. `Evidence` counts the others."""


class Evidence:
    def __init__(self) -> None:
        self.calls = 0
        self.failed_calls = 0
        self._judged: Counter[str] = Counter()
        self._failed: Counter[str] = Counter()
        self._first: dict[str, Fault] = {}
        self._deviations: dict[str, dict[str, Deviation]] = defaultdict(dict)

    def count(self, judged: Iterable[str], wrong: list[Fault]) -> None:
        """Take in one call, for the rates."""
        self.calls += 1
        self.failed_calls += bool(wrong)
        self._judged.update(list(judged))
        self._failed.update(fault.output for fault in wrong)

    def add(self, fault: Fault) -> None:
        """Keep the first fault of each output; wrong structure outranks lost precision."""
        known = self._first.get(fault.output)
        if known is None or (known.kind, fault.kind) == (Kind.PRECISION, Kind.STRUCTURE):
            self._first[fault.output] = fault
        by_probe = self._deviations[fault.output]
        for found in fault.deviations:
            by_probe[found.probe] = _worst(by_probe.get(found.probe, found), found)

    def shows(self, output: str) -> bool:
        return output in self._first

    def faults(self) -> tuple[Fault, ...]:
        """Structure first, and otherwise in the order found."""
        counted = (
            replace(
                fault,
                failed_calls=self._failed[name] or 1,
                calls=self._judged[name] or self.calls,
                deviations=(*self._deviations[name].values(),)
                if fault.kind is Kind.PRECISION
                else (),
            )
            for name, fault in self._first.items()
        )
        return tuple(sorted(counted, key=lambda fault: fault.kind is Kind.PRECISION))


def wrong_values(
    case: Case,
    output: str,
    shape: tuple[int, ...],
    kind: Kind,
    probe: ProbeKind,
    way: CallPattern,
    tally: Tally,
) -> Fault:
    found = fault(output, kind, probe, way, _locate(case, output, tally))
    sizes = (_deviation(probe, tally),)
    assert tally.example
    return replace(
        found,
        wrong_elements=tally.wrong,
        map=_map(case, output, shape, tally),
        deviations=sizes,
        got_nan=math.isnan(tally.example.got),
        ranks=_ranks(case, output, tally),
        in_empty_groups=_in_empty_groups(case, tally),
    )


def changed_inputs(names: list[str], probe: ProbeKind, way: CallPattern) -> list[Fault]:
    detail = "an input, or the memory around it, was changed by the call"
    return [
        fault(name, Kind.STRUCTURE, probe, way, detail, claim=Claim.UNCHANGED) for name in names
    ]


def _deviation(probe: ProbeKind, tally: Tally) -> Deviation:
    first = tally.example
    assert first is not None
    relative = first.got / first.wanted - 1 if first.wanted else math.inf
    sizes = tally.wrong / tally.judged, tally.error, relative, tally.worst
    return Deviation(probe, *map(_storable, sizes))


def _storable(size: float) -> float:
    """JSON has neither NaN nor infinity."""
    return float(f"{size:.4g}") if abs(size) < LARGEST_ERROR else LARGEST_ERROR


def _worst(one: Deviation, other: Deviation) -> Deviation:
    return Deviation(
        one.probe,
        max(one.share, other.share),
        max(one.rms, other.rms),
        max(one.relative, other.relative, key=abs),
        max(one.worst, other.worst),
    )


def _ranks(case: Case, output: str, tally: Tally) -> tuple[int, ...]:
    """Those that computed the wrong elements, or a part of their sums."""
    if case.ranks == 1:
        return ()
    by_k = case.parallel is Parallel.ROW
    if case.summed_ranks(output) > 1 or (by_k and output == "db"):
        return tuple(range(case.ranks))
    places = tally.rows if output == "dw" and not by_k else tally.columns
    return tuple(sorted({place // (case.share.k if by_k else case.share.n) for place in places}))


def _in_empty_groups(case: Case, tally: Tally) -> bool:
    return case.grouped and all(case.m[group] == 0 for group in tally.groups)


def _width(case: Case, output: str, shape: tuple[int, ...]) -> int:
    """That of the output's products, to which a vector w gives one column."""
    lacks_columns = output == "y" or (output == "dw" and case.op == "matmul")
    return 1 if case.vector and lacks_columns else math.prod(shape[-1:])


def _map(case: Case, output: str, shape: tuple[int, ...], tally: Tally) -> str:
    width = _width(case, output, shape)
    height, stacked = math.prod(shape) // width, case.grouped and output.startswith("dw")
    wrong = np.zeros((MAP_CELLS, MAP_CELLS), np.int64)
    for spots in tally.spots:
        rows = spots.rows + spots.groups * shape[-2] if stacked else spots.rows
        np.add.at(wrong, cell_of(rows, height), spots.counts)
    sizes = np.outer(*(np.bincount(cell_of(np.arange(size), size)) for size in (height, width)))
    judged = sizes * (tally.judged / (height * width))  # a large output is judged on a sample
    ninths = np.ceil(9 * wrong[: sizes.shape[0], : sizes.shape[1]] / judged).astype(int)
    return "/".join("".join(map(str, row)) for row in np.minimum(ninths, 9))


def _locate(case: Case, output: str, tally: Tally) -> str:
    """How many elements are wrong, where, and what the first one holds."""
    first = tally.example
    assert first is not None
    if case.op == "matmul":
        return _worded(output, tally, *_within_batch(case, output, tally, first))
    places, index = [], [first.row, first.column]
    if case.grouped:
        noun = "empty group" if _in_empty_groups(case, tally) else "group"
        places.append(_ranges(noun, tally.groups))
        index = [first.group, *index] if output.startswith("dw") else index
    if output == "db":
        index = index[1:]
    else:
        places.append(_ranges("row", tally.rows))
    return _worded(output, tally, [*places, _ranges("column", tally.columns)], index)


def _within_batch(
    case: Case, output: str, tally: Tally, first: Example
) -> tuple[list[str], list[int]]:
    """The rows of a tally run on from one matrix of the batch to the next."""
    shape = case.shape(output)
    flat = first.row * _width(case, output, shape) + first.column
    index = [int(each) for each in np.unravel_index(flat, shape)]
    places, rows = [], tally.rows
    if output != "db" and case.batch_of(output[-1]):
        places.append(_ranges("batch element", tally.groups))
        rows = {row % (case.k if output == "dw" else case.rows) for row in rows}
    return [*places, _ranges("row", rows), _ranges("column", tally.columns)], index


def _worded(output: str, tally: Tally, places: list[str], index: list[int]) -> str:
    first = tally.example
    assert first is not None
    margin = f" ± {first.allowed:.2g}" if 0 < first.allowed < float("inf") else ""
    return (
        f"{tally.wrong:,} of {tally.judged:,} values, in {'; '.join(places)}: "
        f"{output}{index or ''} is {first.got:.8g}, wanted {first.wanted:.8g}{margin}"
    )


def _ranges(noun: str, indices: set[int]) -> str:
    return named_runs(noun, runs_of(indices), _MOST_RANGES)
