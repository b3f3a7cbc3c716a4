"""Set the outputs of two sides against each other, case by case, from their fingerprints."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from gemmwatch.commands.drift.kernels.sources import BuildRecords
from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import Case
from gemmwatch.ops.ids import last_case
from gemmwatch.ops.layouts import Layout
from gemmwatch.oracle.fingerprints import sample_of, sampled_places, ulps_apart
from gemmwatch.oracle.formats import Array
from gemmwatch.records.record import Fingerprint, Record, Status
from gemmwatch.words import Word

LETTERS = "AB"


class Agreement(Word):
    IDENTICAL = "identical"
    ROUNDING = "rounding"
    """Other bits, and each side is within the bound of its own contract."""
    VARIES = "varies"
    """Within the bound, but a side does not even repeat its own bits."""
    BEYOND = "beyond"
    CRASHED = "crashed"
    REFUSED = "refused"
    """The sides were fed different inputs."""
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Difference:
    """How one output differs. All but `identical` and `varies` describe a sample of it."""

    identical: bool
    varies: tuple[str, ...]
    """The sides on which it varies from call to call."""
    sampled: int = 0
    differing: int = 0
    ulps: float | None = None
    """The largest distance; None without a sample, or if that holds NaN or infinity."""


@dataclass(frozen=True)
class CaseDrift:
    id: str
    verdict: Agreement
    sides: tuple[str, ...]
    """The sides that are beyond the bound, that crashed, or whose bits vary."""
    outputs: dict[str, Difference]
    reason: str = ""
    """Why the case is refused or skipped."""

    @property
    def ulps(self) -> float:
        return max((output.ulps or 0 for output in self.outputs.values()), default=0)


def compare_sides(first: BuildRecords, second: BuildRecords) -> list[CaseDrift]:
    """Raises `CannotRun` if no case can be compared."""
    ids = dict.fromkeys([*first.records, *second.records])
    drifts = [_compare(id, (first.records.get(id), second.records.get(id))) for id in ids]
    if all(drift.reason for drift in drifts):
        refused = [drift for drift in drifts if drift.verdict is Agreement.REFUSED]
        [(reason, _)] = Counter(drift.reason for drift in refused or drifts).most_common(1)
        raise CannotRun(
            f"{first.source} (A) and {second.source} (B) share no case that can be compared: "
            f"{reason}; measure the same cases on both, with one version of gemmwatch"
        )
    return drifts


def _compare(id: str, pair: tuple[Record | None, Record | None]) -> CaseDrift:
    records = {letter: record for letter, record in zip(LETTERS, pair, strict=True) if record}
    if len(records) < 2:
        return CaseDrift(id, Agreement.SKIPPED, (), {}, f"measured only on {min(records)}")

    def having(status: Status) -> tuple[str, ...]:
        return tuple(letter for letter, record in records.items() if record.status is status)

    prints = {letter: r.fingerprint for letter, r in records.items() if r.fingerprint}
    same_inputs = len(prints) == 2 and prints["A"].inputs == prints["B"].inputs
    outputs = _differences(id, prints) if same_inputs else {}
    # Each side was judged against the exact result, so a failure needs nothing of the other.
    for status, verdict in ((Status.CRASHED, Agreement.CRASHED), (Status.WRONG, Agreement.BEYOND)):
        if failed := having(status):
            return CaseDrift(id, verdict, failed, outputs)
    if lacking := having(Status.UNSUPPORTED):
        return CaseDrift(id, Agreement.SKIPPED, (), {}, f"unsupported on {' and '.join(lacking)}")
    if len(prints) < 2:
        return CaseDrift(id, Agreement.SKIPPED, (), {}, "recorded without a fingerprint")
    if not same_inputs:
        return CaseDrift(id, Agreement.REFUSED, (), {}, "the two sides were fed different inputs")
    if varying := tuple(letter for letter, found in prints.items() if found.varying):
        return CaseDrift(id, Agreement.VARIES, varying, outputs)
    identical = all(output.identical for output in outputs.values())
    return CaseDrift(id, Agreement.IDENTICAL if identical else Agreement.ROUNDING, (), outputs)


def _differences(id: str, prints: dict[str, Fingerprint]) -> dict[str, Difference]:
    case, found = last_case(id), {}
    for name in case.outputs:
        varies = tuple(letter for letter, each in prints.items() if name in each.varying)
        first, second = (each.outputs.get(name) for each in prints.values())
        if first is None or second is None:
            found[name] = Difference(first == second and not varies, varies)
        elif not case.quantizes:
            try:
                found[name] = _sampled(case, name, (first, second), varies)
            except (ValueError, AttributeError) as error:
                raise CannotRun(f"a fingerprint of {name} in {id} is damaged") from error
        else:
            found[name] = Difference(first == second, varies)
    return found


def _sampled(case: Case, name: str, texts: tuple[str, str], varies: tuple[str, ...]) -> Difference:
    first, second = (sample_of(text, case.dtype.info) for text in texts)
    identical = texts[0] == texts[1]
    if first.size != second.size or not (first.size and np.isfinite([first, second]).all()):
        return Difference(identical, varies)
    apart = ulps_apart(first, second, _typical(case, name, first), case.dtype.info)
    ulps = float(f"{apart.max():.3g}")
    return Difference(identical, varies, apart.size, int(np.count_nonzero(apart)), ulps)


def _typical(case: Case, output: str, sample: Array) -> Array:
    """The size of each sampled sum had it not cancelled: √T for T terms of size about 1."""
    if case.dy is Layout.SCALAR and output != "y":  # whose one value may be far from 1
        return np.array(math.sqrt(np.mean(sample**2)))
    if output != "dw":
        return np.array(math.sqrt(case.terms(output)))
    places = sampled_places(math.prod(case.shape("dw")), case.dtype.info.itemsize)
    roots: Array = np.sqrt(np.array(case.groups)[places // (case.n * case.k)])
    return roots
