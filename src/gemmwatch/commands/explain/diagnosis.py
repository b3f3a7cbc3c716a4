"""From a failing case to a minimal one and its boundary.

A warm worker answers in milliseconds, but what ran before may colour its answers. So the result is
checked in fresh workers, and if they disagree the search is made again with fresh workers only.
"""

import math
import random
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from gemmwatch.commands.explain.boundary import Boundary, challenge, map_boundary
from gemmwatch.commands.explain.factors import forward_only
from gemmwatch.commands.explain.initial_failure import InitialFailure
from gemmwatch.commands.explain.shrinking import roomy, shrink
from gemmwatch.commands.explain.trials import Effort, Steps, TrialRunner, is_tiny
from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import REPEATED_CALLS, Case
from gemmwatch.ops.options import Grad
from gemmwatch.records.record import CallPattern, Crash, Kind, Record
from gemmwatch.records.symptom import Symptom
from gemmwatch.stats.minimizing import Oracle, shortest

_CALIBRATIONS = 5
_EXPECTED_STRIKES = 12  # in a trial of a failing case, so that it passes once in 160,000
_MOST_CALLS, _MOST_TRIES = 2000, 10
FEW_CALLS = 3  # as many as one way of calling makes
_WITNESSES = 6  # answers of the warm worker that fresh ones must repeat
_CHEAP_ELEMENTS, _CHEAP_FLOPS = 1 << 19, 1 << 23
_DEAR_ELEMENTS = 1 << 23  # from here on a trial may only double a case, and not quadruple it
_CHEAP_INTENSITY = 16  # flops per element, up to which moving the elements takes longer
_SHRINKING_SHARE, _MAPPING_SHARE = 0.5, 0.7  # of the time that is left


@dataclass(frozen=True)
class Other:
    """The values of a factor at which another failure took this one's place."""

    factor: str
    values: tuple[object, ...]
    record: Record


@dataclass(frozen=True)
class Diagnosis:
    symptom: Symptom
    initial: InitialFailure
    origin: Steps
    """The initial, with no step that it does not need."""
    minimal: Steps
    roomy: Steps
    record: Record
    """Of the minimal case, in a fresh worker."""
    effort: Effort
    boundary: Boundary
    after_backward: bool
    """The forward pass is right in a process that has made no backward pass."""
    in_training: bool
    """It fails only in a call that asks for gradients."""
    others: tuple[Other, ...]
    cut_short: bool
    """Time ran out before all was tried."""
    scanned: bool = False
    """The scan shows it, and stood in for the check on large cases."""


class Search:
    def __init__(self, runner: TrialRunner, initial: InitialFailure, seconds: float) -> None:
        self._runner, self._initial, self._end = runner, initial, time.monotonic() + seconds
        self._symptom, self._effort = Symptom.of(initial.record), initial.effort
        self._needs_gradients = False
        if self._symptom.crash is Crash.HUNG:
            runner.expect_hangs()

    def run(self) -> Diagnosis:
        self._allow(_SHRINKING_SHARE)
        origin = self._without_needless_steps(self._initial.steps)
        if not self._effort.calls:
            self._runner.try_scanning(origin, self._symptom)
        start = self._without_gradients(self._as_one_case(origin))
        # Only a failure moves the search, so a first pass is sound before its rate is known.
        self._effort = replace(self._effort, fresh=False)
        small = self._shrunk(start)
        if self._afresh(small):
            start = small
        if self._symptom.crash:
            self._runner.isolate(start, self._symptom, replace(self._effort, fresh=True))
        self._effort = self._calibrated(start)
        if self._needs_gradients:  # the first answer may have been luck
            start = self._without_gradients(_moved(start, roomy(start[-1], self._oracle(start))))
        minimal, wide, boundary = self._explore(start)
        if self._runner.scans(minimal) and self._checked_afresh(minimal) is False:
            self._runner.scanning = False  # it saw what the full check does not
            minimal, wide, boundary = self._explore(origin)
        if not self._effort.fresh and not self._confirmed(minimal, boundary):
            self._effort = replace(self._effort, fresh=True)
            minimal, wide, boundary = self._explore(start)
        others = self._other_failures(minimal, boundary)

        self._runner.deadline = math.inf
        after_backward = self._needs_gradients and bool(self._afresh(_then_forward(minimal)))
        if after_backward:
            minimal, wide = _then_forward(minimal), _then_forward(wide)
        if not self._checked_afresh(minimal):
            minimal = origin
        record = self._runner.seen(minimal, self._effort)
        if not (record and self._symptom.shown_by(record)):
            minimal, record = self._initial.steps, self._initial.record
        trained = any(case.gradients for case in minimal[:-1])
        return Diagnosis(
            self._symptom,
            self._initial,
            origin,
            minimal,
            wide,
            record,
            self._effort,
            boundary,
            after_backward or (trained and self._needs_earlier_gradients(minimal)),
            self._needs_gradients and not after_backward,
            others,
            self._runner.cut_short,
            self._runner.scanning,
        )

    def _allow(self, share: float) -> None:
        now = time.monotonic()
        self._runner.deadline = now + share * (self._end - now)

    def _afresh(self, steps: Steps) -> bool | None:
        return self._runner.ask(steps, self._symptom, replace(self._effort, fresh=True))

    def _checked_afresh(self, steps: Steps) -> bool | None:
        return self._runner.check(steps, self._symptom, replace(self._effort, fresh=True))

    def _without_needless_steps(self, steps: Steps) -> Steps:
        last = steps[-1:]
        return shortest(steps[:-1], lambda causes: self._afresh(causes + last)) + last

    def _needs_earlier_gradients(self, steps: Steps) -> bool:
        return self._afresh((*map(forward_only, steps[:-1]), steps[-1])) is False

    def _as_one_case(self, steps: Steps) -> Steps:
        """If all that the earlier steps give is a backward pass, the case can make its own."""
        case = steps[-1]
        if len(steps) > 1 and case.trainable and not case.gradients:
            alone = (replace(case, grad=Grad.ALL),)
            if self._needs_earlier_gradients(steps) and self._afresh(alone):
                return alone
        return steps

    def _without_gradients(self, steps: Steps) -> Steps:
        """Only a fresh worker can tell whether they matter: a warm one has made some already."""
        forward = (*steps[:-1], forward_only(steps[-1]))
        if forward == steps or self._symptom.output not in ("y", ""):
            return steps
        answer = self._afresh(forward)
        self._needs_gradients = answer is False
        return forward if answer else steps

    def _oracle(self, steps: Steps) -> Oracle[Case]:
        """For changes to the last step. They stay cheap, and within what a right build takes."""
        own, runner, output = steps[-1], self._runner, self._symptom.output
        portable = runner.is_portable(own)
        growth = 4 if own.elements < _DEAR_ELEMENTS else 2
        elements = max(_CHEAP_ELEMENTS, growth * own.elements)
        flops = max(_CHEAP_FLOPS, 4 * own.flops, _CHEAP_INTENSITY * own.elements)

        def fails(case: Case) -> bool | None:
            if case.elements > elements or case.flops > flops:
                return None
            if output in _names(own) and output not in _names(case):
                return None
            if self._needs_gradients and case == forward_only(case):
                return None
            if portable and not runner.is_portable(case):
                return None
            return runner.ask(_moved(steps, case), self._symptom, self._effort)

        return fails

    def _shrunk(self, steps: Steps) -> Steps:
        return _moved(steps, shrink(steps[-1], self._oracle(steps)))

    def _with_shrunk_cause(self, steps: Steps, place: int) -> Steps:
        portable = self._runner.is_portable(steps[place])

        def around(cause: Case) -> Steps:
            return (*steps[:place], cause, *steps[place + 1 :])

        def fails(cause: Case) -> bool | None:
            usable = not portable or self._runner.is_portable(cause)
            return self._afresh(around(cause)) if usable else None

        plain = replace(steps[place], calls=0)
        return around(shrink(plain if fails(plain) else steps[place], fails))

    def _calibrated(self, steps: Steps) -> Effort:
        """The least effort with which the failure shows every time."""
        if self._runner.scans(steps):  # it has shown in each of several single calls
            return Effort()
        symptom, best = self._symptom, (0, replace(self._effort, fresh=True))
        repeated = max(self._effort.calls, 2 * REPEATED_CALLS)
        for effort in (
            Effort(calls, fresh=new) for new in (False, True) for calls in (0, repeated)
        ):
            records = [self._runner.record(steps, symptom, effort) for _ in range(_CALIBRATIONS)]
            shown = [record for record in records if record and symptom.shown_by(record)]
            if len(shown) == _CALIBRATIONS:
                return replace(effort, calls=max(effort.calls, self._calls_for(steps[-1], shown)))
            if effort.fresh and len(shown) > best[0]:
                best = len(shown), effort
        rate = max(best[0], 1) / (_CALIBRATIONS + 1)
        return replace(best[1], tries=min(math.ceil(math.log(0.01, 1 - rate)), _MOST_TRIES))

    def _calls_for(self, case: Case, shown: list[Record]) -> int:
        """0 if more calls would not help, as when only one way of calling fails."""
        faults = [fault for record in shown if (fault := self._symptom.fault_in(record))]
        counts = {(fault.failed_calls, fault.calls) for fault in faults}
        if self._symptom.kind is not Kind.STRUCTURE:
            return 0
        rate = sum(fault.failed_calls for fault in faults) / sum(fault.calls for fault in faults)
        # Inputs are seeded, so a fault that needs certain values strikes the same calls each time.
        needs_values = is_tiny(case) and faults[0].failed_calls > FEW_CALLS and rate < 1 / 2
        if len(counts) < 2 and not needs_values:
            return 0
        return min(math.ceil(_EXPECTED_STRIKES / rate), _MOST_CALLS)

    def _explore(self, start: Steps) -> tuple[Steps, Steps, Boundary]:
        self._allow(_SHRINKING_SHARE)
        minimal = self._shrunk(start)
        if len(minimal) > 1 and self._afresh(minimal):
            for place in range(len(minimal) - 1):
                minimal = self._with_shrunk_cause(minimal, place)
        self._allow(_MAPPING_SHARE)
        fails, chance = self._oracle(minimal), random.Random(0)
        wide = roomy(minimal[-1], fails)
        small = wide if self._needs_room(minimal) else minimal[-1]
        boundary = map_boundary(small, wide, fails, chance)
        self._allow(1)
        # A rule with a period can show a smaller size than halving does.
        sized = (each for each in boundary.conditions if not each.factor.choices)
        least = (each.case_at(each.rule.wrong[0]) for each in sized)
        if len(minimal) == 1:
            minimal = (min([minimal[0], *filter(None, least)], key=lambda case: case.elements),)
        return minimal, _moved(minimal, wide), challenge(boundary, fails, chance)

    def _needs_room(self, steps: Steps) -> bool:
        """Whether a tiny case could pass by luck, however many calls it had.

        Lost precision shows in a share of the elements, and some faults strike once in a check.
        """
        record = self._runner.seen(steps, self._effort) or self._initial.record
        fault = self._symptom.fault_in(record)
        once = fault and fault.failed_calls <= FEW_CALLS and fault.way is not CallPattern.GUARDED
        return self._symptom.kind is Kind.PRECISION or bool(once and not self._effort.calls)

    def _confirmed(self, minimal: Steps, boundary: Boundary) -> bool:
        """Whether fresh workers agree on the minimal case, and on those that the map rests on."""
        odd = [(point.case, point.failed) for point in boundary.exceptions[:2]]
        inside = [(point.case, True) for point in boundary.points if point.failed][:1]
        edges = [(c.case_at(c.nearest_right), False) for c in boundary.conditions if c.matters]
        witnesses = [(minimal[-1], True), *odd, *inside, *edges][:_WITNESSES]
        return all(
            self._afresh(_moved(minimal, case)) in (failed, None)
            for case, failed in witnesses
            if case
        )

    def _other_failures(self, minimal: Steps, boundary: Boundary) -> tuple[Other, ...]:
        found: dict[tuple[str, Symptom], Other] = {}
        for condition in boundary.conditions:
            for value in (*condition.rule.right, *condition.rule.unknown):
                case = condition.case_at(value)
                record = case and self._runner.seen(_moved(minimal, case), self._effort)
                if record and self._symptom.replaced_in(record):
                    key = condition.factor.name, Symptom.of(record)
                    other = found.get(key, Other(key[0], (), record))
                    found[key] = replace(other, values=(*other.values, value))
        return tuple(found.values())


def _names(case: Case) -> set[str]:
    """Of all that a fault can blame."""
    return {*case.outputs, *case.layouts}


def _then_forward(steps: Steps) -> Steps:
    return (*steps, forward_only(steps[-1]))


def _moved(steps: Steps, case: Case) -> Steps:
    """`case` in place of the last step. Earlier steps follow it in what they shared with that."""
    own = steps[-1]
    names = [name for name in own.fields if name not in ("grad", "calls")]
    changed = [name for name in names if getattr(own, name) != getattr(case, name)]

    def follow(cause: Case) -> Case:
        for name in changed:
            if name in cause.fields and getattr(cause, name) == getattr(own, name):
                with suppress(CannotRun):
                    cause = replace(cause, **{name: getattr(case, name)})
        return cause

    return (*map(follow, steps[:-1]), case)
