"""Run cases for a search: in a warm worker or a fresh one, with as many calls as a fault needs."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any

from gemmwatch.checks.transcript import Wanted
from gemmwatch.ops.cases import Case
from gemmwatch.ops.scan_probe import is_scannable
from gemmwatch.records.record import Kind, Record, Status
from gemmwatch.records.symptom import Symptom
from gemmwatch.runner.session import Session
from gemmwatch.runner.worker import WorkerDied
from gemmwatch.suite.jobs import Job
from gemmwatch.suite.workarounds import Workaround

Steps = tuple[Case, ...]
"""The last is the one that is judged."""

# With a tiny output, one exact probe can come out right by luck, as often as three times in four.
_TINY_OUTPUT, _TINY_CALLS, _TINY_ELEMENTS = 32, 48, 1 << 14
_REPEATED_ELEMENTS = 1 << 26  # over all the calls of one trial; a few seconds
_SCANNED_FROM = 1 << 16  # elements; the full check of fewer takes as long as setting up a scan
_AGREEING_SCANS = 3  # a fault in every second call passes for a steady one once in eight times


def is_large(steps: Steps) -> bool:
    """Whether the scan can stand in for the check, and save time."""
    return len(steps) == 1 and steps[0].elements >= _SCANNED_FROM and is_scannable(steps[0])


def is_tiny(case: Case) -> bool:
    shapes = map(case.shape, case.outputs)
    return min(map(math.prod, shapes)) < _TINY_OUTPUT and case.elements < _TINY_ELEMENTS


@dataclass(frozen=True)
class Effort:
    """What it takes before a case counts as right."""

    calls: int = 0
    tries: int = 1
    fresh: bool = False
    """Each try has a process of its own."""

    def affords(self, case: Case) -> bool:
        return self.calls * case.elements <= _REPEATED_ELEMENTS

    def calls_for(self, case: Case) -> int:
        calls = min(self.calls, _REPEATED_ELEMENTS // max(case.elements, 1))
        return max(calls, _TINY_CALLS if is_tiny(case) else 0)


class TrialRunner:
    """A second worker is always starting, so that a fresh one is seldom waited for."""

    def __init__(self, session: Session, advance: Callable[[str], None]) -> None:
        self._session, self._spare, self._advance = session, session.sibling(), advance
        self.trials = 0
        self.deadline = math.inf
        """On the monotonic clock. After it, `ask` tries nothing more."""
        self.cut_short = False
        self.killed = False
        """Whether any case has ended its worker."""
        self.scanning = False
        """Whether `ask` takes the scan's word for a large case."""
        self._derive = True
        self._scans: dict[tuple[Case, bool], bool | None] = {}
        self._answers: dict[tuple[Steps, Effort], Record | None] = {}

    def close(self) -> None:
        self._session.close()
        self._spare.close()

    def is_portable(self, case: Case) -> bool:
        """Whether no right build may refuse the case for its alignment."""
        try:
            return bool(self._ready(fresh=False).ask(Job(case), "is_portable"))
        except WorkerDied:  # an earlier case had damaged the worker
            return bool(self._ready(fresh=True).ask(Job(case), "is_portable"))

    def inspect(
        self, method: str, steps: Steps, wanted: Wanted, effort: Effort | None = None
    ) -> Any:
        """What `transcribe` or `neighbours` makes of the last step, after the earlier ones."""
        *causes, case = steps
        session = self._ready(fresh=bool(effort and (causes or effort.fresh)))
        for cause in causes:
            session.trial(Job(cause), derive=False)
        job = Job(replace(case, calls=effort.calls_for(case) if effort else 0))
        return session.ask(job, method, wanted)

    def run(
        self,
        steps: Steps,
        effort: Effort,
        workaround: Workaround | None = None,
        seconds: float | None = None,
    ) -> list[Record]:
        """One try: a record for each step, up to one that ends the worker.

        Raises `CancelledError` if it is not over in `seconds`.
        """
        session, records = self._ready(effort.fresh), []
        self.trials += 1
        timer = threading.Timer(seconds or 0, session.cancel)
        if seconds:
            timer.start()
        try:
            for place, case in enumerate(steps, 1):
                calls = effort.calls_for(case) if place == len(steps) else 0
                job = Job(case, calls=calls, workaround=workaround)
                records.append(session.trial(job, derive=self._derive))
                if not session.alive:
                    self.killed |= records[-1].failed
                    break
        except CancelledError:
            session.close()
            raise
        finally:
            timer.cancel()
            if workaround:
                session.close()
        self._advance(records[-1].id)
        return records

    def record(
        self, steps: Steps, symptom: Symptom, effort: Effort, workaround: Workaround | None = None
    ) -> Record | None:
        """Of the last step, from the first try that shows the symptom or else from the last.

        None if the earlier steps could not all run.
        """
        for _ in range(effort.tries):
            records = self.run(steps, effort, workaround)
            if len(records) < len(steps) or any(
                r.status is Status.UNSUPPORTED for r in records[:-1]
            ):
                return None
            answer, few = symptom.judge(records[-1]), effort.calls < _TINY_CALLS
            if answer is False and few and symptom.replaced_in(records[-1]):
                # One wrong term can pass a few exact probes by luck, and then looks imprecise.
                return self.record(steps, symptom, replace(effort, calls=_TINY_CALLS), workaround)
            if answer is not False:
                break
        return records[-1]

    def scan(self, case: Case, fresh: bool = False) -> list[Symptom] | None:
        """What one call seems to show. None if the case cannot run."""
        record, found = self._ready(fresh).scan(Job(case), case)
        self.trials += 1
        self._advance(record.id)
        if found:
            return [Symptom(output, Kind.STRUCTURE) for output in found.wrong]
        return [Symptom.of(record)] if record.failed else None

    def try_scanning(self, steps: Steps, symptom: Symptom) -> None:
        """From now on large cases are scanned, if every scan of this one shows the symptom."""
        self.scanning = is_large(steps) and all(
            symptom in (self.scan(steps[0]) or ()) for _ in range(_AGREEING_SCANS)
        )

    def scans(self, steps: Steps) -> bool:
        return self.scanning and is_large(steps)

    def ask(self, steps: Steps, symptom: Symptom, effort: Effort) -> bool | None:
        """Whether the last step shows the symptom. Answers are remembered."""
        if not self.scans(steps) or effort.calls or (steps, effort) in self._answers:
            return self.check(steps, symptom, effort)
        key = steps[0], effort.fresh
        if key not in self._scans:
            if self._is_late():
                return None
            shown = self.scan(*key)
            hidden = shown is None or any(each.crash and each != symptom for each in shown)
            self._scans[key] = None if hidden else symptom in (shown or ())
        return self._scans[key]

    def check(self, steps: Steps, symptom: Symptom, effort: Effort) -> bool | None:
        """As `ask`, but always by the full check."""
        if (steps, effort) not in self._answers:
            if self._is_late():
                return None
            self._answers[steps, effort] = self.record(steps, symptom, effort)
        record = self._answers[steps, effort]
        answer = symptom.judge(record) if record else None
        return None if answer is False and not effort.affords(steps[-1]) else answer

    def seen(self, steps: Steps, effort: Effort) -> Record | None:
        """What `ask` saw, in a fresh worker if it used one."""
        efforts = (replace(effort, fresh=True), effort)
        return next(filter(None, (self._answers.get((steps, each)) for each in efforts)), None)

    def isolate(self, steps: Steps, symptom: Symptom, effort: Effort) -> None:
        """A check also calls with fewer rows, which would blame every M for a crash at one.

        Those calls end here, if `steps` fails without them.
        """
        self._derive = False
        record = self.record(steps, symptom, effort)
        if record and symptom.shown_by(record):
            self._answers = {(steps, effort): record}
        else:
            self._derive = True

    def expect_hangs(self) -> None:
        self._session.expect_hangs()

    def _is_late(self) -> bool:
        late = time.monotonic() > self.deadline
        self.cut_short |= late
        return late

    def _ready(self, fresh: bool) -> Session:
        if not self._session.alive or (fresh and self._session.used):
            self._session.close()
            self._session, self._spare = self._spare, self._session.sibling()
        return self._session
