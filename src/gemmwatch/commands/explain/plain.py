"""A plain example of lost precision, and the name of the function that has the fault.

The smallest case that loses precision is just past its bound, and looks like rounding. A long sum
of ones that comes out far too small does not.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

from gemmwatch.checks.transcript import Wanted
from gemmwatch.commands.explain.diagnosis import Diagnosis
from gemmwatch.commands.explain.factors import sizes, vary
from gemmwatch.commands.explain.shrinking import capped
from gemmwatch.commands.explain.trials import Steps, TrialRunner
from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import ModeName, Operands, Parallel, Recipe
from gemmwatch.records.record import CallPattern, Kind
from gemmwatch.runner.worker import WorkerDied

# A sum in fp16 that adds 16 terms at a time stalls at 2^15, and 2^16 is beyond fp16.
_LENGTHS = (*(1 << power for power in range(5, 16)), 3 << 14, 1 << 16, 1 << 17)
_CONVINCING = 0.25  # of the right value; no one takes that for rounding
_MOST_ELEMENTS = 1 << 22  # a tenth of a second


@dataclass(frozen=True)
class PlainExample:
    steps: Steps
    wanted: Wanted
    got: float
    right: float

    @property
    def terms(self) -> int:
        return self.steps[-1].terms(self.wanted.output)


def plain_example(runner: TrialRunner, found: Diagnosis) -> PlainExample | None:
    """The minimal case with the shortest sum that is plainly wrong, if it has the same symptom."""
    *causes, case = found.minimal
    output, fault = found.symptom.output, found.symptom.fault_in(found.record)
    # A kernel that quantises its own input need not keep a one.
    rounds_input = case.quantizes or case.quantized is Operands.XW or case.recipe is not Recipe.NONE
    if not fault or fault.kind is not Kind.PRECISION or rounds_input:
        return None
    wanted = Wanted(output, ones=True, strict=fault.way is CallPattern.STRICT)
    for length in (each for each in _LENGTHS if each <= case.dtype.info.largest):
        if not (longer := _with_terms(case, output, length)):
            continue
        steps = (*causes, longer)
        with suppress(WorkerDied):
            seen = runner.inspect("sum_of_ones", steps, wanted, found.effort)
            convincing = seen and abs(seen[0] - seen[1]) >= _CONVINCING * abs(seen[1])
            if convincing and runner.ask(steps, found.symptom, found.effort):
                return PlainExample(steps, wanted, *seen)
    return None


def _with_terms(case: Case, output: str, length: int) -> Case | None:
    changed = filter(None, (vary(case, [(factor, length)]) for factor in sizes(case)))
    fitting = (each for each in changed if each.terms(output) == length)
    return next((each for each in fitting if each.elements <= _MOST_ELEMENTS), None)


def entry_point(runner: TrialRunner, found: Diagnosis) -> str:
    """Empty if it cannot be told. Neither sizes, ranks nor a mode choose the function."""
    case = replace(found.minimal[-1], mode=ModeName.EAGER, ranks=1, parallel=Parallel.NONE)
    with suppress(WorkerDied):
        return str(runner.inspect("entry_point", (next(capped(case), case),), Wanted()))
    return ""
