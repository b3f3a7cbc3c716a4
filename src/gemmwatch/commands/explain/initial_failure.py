"""See the given failure in a fresh worker, before anything is made of it."""

import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace

from gemmwatch.commands.explain.shrinking import capped, shrink
from gemmwatch.commands.explain.trials import Effort, Steps, TrialRunner, is_large
from gemmwatch.ops.cases import REPEATED_CALLS, Case
from gemmwatch.ops.options import Pass
from gemmwatch.ops.scan_probe import is_scannable
from gemmwatch.records.record import Record, Status

# Enough to see a fault in one call of 150, or in one process of two, 99 times in 100.
_FIRST_LOOKS = (Effort(fresh=True), *[Effort(REPEATED_CALLS // 2, fresh=True)] * 6)
_SLOW_SECONDS = 15  # after this long on the given case, smaller ones are tried first


@dataclass(frozen=True)
class InitialFailure:
    """A failure in a fresh worker."""

    steps: Steps
    record: Record
    effort: Effort
    stands_in: bool = False
    """The given case was too slow or too large for the full check, and this is a smaller one."""


def first_failure(runner: TrialRunner, steps: Steps) -> InitialFailure | Record:
    """The last step that fails, after those before it; or else the record of the last step."""
    steps = tuple(replace(case, time=Pass.FORWARD) for case in steps)
    for look, effort in enumerate(_FIRST_LOOKS):
        hurried = look == 0 and len(steps) == 1 and any(capped(steps[0]))
        started = time.monotonic()
        try:
            records = runner.run(steps, effort, seconds=_SLOW_SECONDS if hurried else None)
        except CancelledError:
            records = []
        if hurried and (not records or records[-1].infra):  # it is too slow, or too large
            for small in _smaller(runner, steps[0]):
                if (record := runner.run((small,), effort)[0]).failed:
                    return InitialFailure((small,), record, effort, stands_in=True)
        records = records or runner.run(steps, effort)
        for place, record in reversed(list(enumerate(records))):
            if record.failed:
                *causes, case = steps[: place + 1]
                effort = replace(effort, calls=max(effort.calls, case.calls))
                ran = [
                    c
                    for c, r in zip(causes, records, strict=False)
                    if r.status is not Status.UNSUPPORTED
                ]
                return InitialFailure((*ran, replace(case, calls=0)), record, effort)
        if records[-1].status is Status.UNSUPPORTED:
            break
        if look and time.monotonic() - started > _SLOW_SECONDS:
            break
    return records[-1]


def _smaller(runner: TrialRunner, case: Case) -> Iterator[Case]:
    """With its sizes cut, and then as small as it can be while it looks wrong in the scan."""
    yield from capped(case)
    if is_large((case,)) and (shown := runner.scan(case)):

        def fails(other: Case) -> bool:
            return is_scannable(other) and shown[0] in (runner.scan(other) or ())

        if (small := shrink(case, fails)) != case:
            yield small
