"""Measure cases in one environment. Every command asks its questions through this."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from gemmwatch import progress
from gemmwatch.builds.interpreters import Target
from gemmwatch.checks.scan import Scanned
from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import Case, Sequence, steps_of
from gemmwatch.ops.ids import parse_id
from gemmwatch.ops.limits import Domain
from gemmwatch.ops.options import ModeName
from gemmwatch.records.infra import is_infra_failure
from gemmwatch.records.record import Crash, Depth, Kind, Platform, Record, Role, Status
from gemmwatch.records.severity import Severity, severity
from gemmwatch.records.symptom import Symptom
from gemmwatch.runner.scanning import Scanner
from gemmwatch.runner.worker import Worker, WorkerDied
from gemmwatch.suite.findings import fold
from gemmwatch.suite.jobs import Job
from gemmwatch.suite.kernel_suite import KernelSuite
from gemmwatch.suite.loading import Suite
from gemmwatch.suite.reports import Report
from gemmwatch.suite.workarounds import Workaround
from gemmwatch.worker.pipe import Greeting

# A call may take this long, plus its time at a rate below that of the slowest real kernel seen
# (fp16 without hardware support on one core, 0.7 GFLOP/s).
_HANG_SECONDS = 20
_KNOWN_HANG_SECONDS = 4  # once a hang has been confirmed, for there may be hundreds
_SLOWEST_FLOPS = 1e8
_GROUP_SECONDS = 2e-4  # a loop over groups was seen to take a tenth of this for each product
# A process's first compiled call took 10 s on two idle cores, and autotuning on a GPU compiles and
# times dozens of kernels for each product.
_COMPILE_SECONDS = {ModeName.COMPILE: 240, ModeName.AUTOTUNE: 720}
_LONGEST_HANG_SECONDS = 900
_HANG_TRIES = 10  # new workers; a hang in one process of three escapes them once in 58 times

# One fault can fail hundreds of cases, and a fresh worker takes seconds.
_RETRIES_PER_SYMPTOM = 2
_REPLAYED = (1, 8)  # how many of the preceding cases are tried as the cause of a failure
_FEWER_ROWS = "It did not crash at its own size, so fewer rows may be the cause; try m=1."
_SILENT_ONCE = f"it gave no answer once, but did in each of {_HANG_TRIES} new workers"
_NO_VERDICT = "(twice; the machine may be to blame, so this is not recorded)"


def needs_round(record: Record) -> bool:
    return record.role is Role.TIMED and record.status is Status.OK and record.timing is None


@dataclass(frozen=True)
class Stopwatch:
    worker: Worker
    slot: int
    number: int
    """How many calls make a sample."""
    timeout_s: float
    core: int | None = None
    """Where to make the calls from, if it matters."""

    def __call__(self, anew: bool) -> float:
        """Seconds per call; `anew` takes the next copy of the operands, and warms it first."""
        request = "sample", self.slot, self.number, anew, self.core
        return float(self.worker.ask_unpaused(self.timeout_s, *request))


def unpaused_clock(*stopwatches: Stopwatch) -> Callable[[], float]:
    """A clock that leaves out the time for which the controller stood still."""
    workers = {stopwatch.worker for stopwatch in stopwatches}
    return lambda: time.perf_counter() - sum(worker.paused for worker in workers)


class Session(AbstractContextManager["Session"]):
    """One warm worker, replaced whenever it may be damaged."""

    def __init__(
        self, target: Target, timeout: float | None = None, workaround: Workaround | None = None
    ) -> None:
        self.target, self.timeout = target, timeout
        self.workaround = workaround
        """That of every job which has none of its own."""
        self.reports: list[Report] = []
        """Failures that these expect on this build need no second look in a fresh worker."""
        self._worker = Worker(target)
        self._cancelled = False
        self._confirmed: Counter[tuple[object, ...]] = Counter()
        self._replayed: set[tuple[object, ...]] = set()
        self._derived: dict[tuple[object, ...], bool] = {}

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._worker.close()

    @property
    def alive(self) -> bool:
        """Whether the worker of the last call is still there."""
        return self._worker.alive

    @property
    def used(self) -> bool:
        """Whether a case has reached the library in this worker."""
        return bool(self._worker.history)

    @cached_property
    def greeting(self) -> Greeting:
        return self._worker.greeting

    @cached_property
    def scanner(self) -> Scanner:
        return Scanner(self.platform.scale)

    @property
    def platform(self) -> Platform:
        found = self.greeting.platform
        patched = {"workaround": self.workaround.name} if self.workaround else {}
        return replace(found, switches=found.switches | patched) if patched else found

    def suite_for_kernels(self, suite: Suite) -> Suite:
        """If this session has a user's kernels, the suite with its cases inside their limits."""
        domains = [
            Domain(name, limits, partial(self._ask_kernels, "refusals", place))
            for place, (name, limits) in enumerate(self.greeting.kernels)
        ]
        return KernelSuite.of(suite, domains) if domains else suite

    def allowance(self, ids: list[str], workaround: Workaround | None) -> str | None:
        """The mildest allowance with which a user's kernel would be right on these cases."""
        job = Job(parse_id(ids[-1]), workaround=workaround)
        self._ready(job, fresh=False)
        with suppress(WorkerDied):  # it was only a hint
            found: str | None = self._worker.ask(self._timeout_s(job), "allowance", ids)
            return found
        return None

    def _ask_kernels(self, method: str, *arguments: object) -> Any:
        if not self._worker.alive:
            self._refresh()
        try:
            return self._worker.ask(_LONGEST_HANG_SECONDS, method, *arguments)
        except WorkerDied as died:
            raise CannotRun(str(died).removeprefix(f"{CannotRun.__name__}: ")) from None

    def installation(self, imports: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
        """Digests of the packages and of the system's libraries, from a worker that is unused."""
        try:
            packages, system = self._worker.ask(_LONGEST_HANG_SECONDS, "installation", [*imports])
        except WorkerDied as died:
            raise CannotRun(f"the worker could not read its own files: {died}") from None
        return packages, system

    def sibling(self) -> "Session":
        """Another session like this one, which shares what is known of the symptoms."""
        target = replace(self.target, backend=self.platform.backend)
        sibling = Session(target, self.timeout, self.workaround)
        sibling._confirmed, sibling._replayed = self._confirmed, self._replayed
        sibling._derived, sibling.scanner = self._derived, self.scanner
        sibling.reports = self.reports
        return sibling

    def cancel(self) -> None:
        """From any thread: make `measure` raise, rather than record the kill as a crash."""
        self._cancelled = True
        self._worker.interrupt()

    def trial(self, job: Job, fresh: bool = False, derive: bool = True) -> Record:
        """Measure once, and take a failure as it comes.

        Without `derive`, no row is multiplied in a batch of another size to compare its bits.
        """
        self._ready(job, fresh or isinstance(job.subject, Sequence))
        return self._run(job, derive)

    def ask(self, job: Job, method: str, *arguments: object) -> Any:
        """Call a method of `RequestHandler` on the job's case. It may raise `WorkerDied`."""
        self._ready(job, fresh=False)
        return self._worker.ask(self._timeout_s(job), method, job.subject, *arguments)

    def expect_hangs(self) -> None:
        """Wait less for each, here and in siblings."""
        self._confirmed[(Crash.HUNG,)] += 1

    def load(self, job: Job, instead: tuple[Case, ...] = ()) -> "Stopwatch | None":
        """Get the case ready for sampling; None if the library lacks it.

        Cases given `instead` are called in turn, and stay loaded beside the job's own. This and
        the stopwatch raise `WorkerDied` if the worker crashes.
        """
        self._ready(job, fresh=False)
        worker, timeout_s, slot = self._worker, self._timeout_s(job), int(bool(instead))
        number = worker.load(instead or steps_of(job.subject)[-1:], slot, timeout_s)
        return Stopwatch(worker, slot, number, timeout_s) if number else None

    def restart(self) -> None:
        """A worker that is as good as new stays."""
        if self._worker.workaround:
            self._worker.close()
        self._refresh()

    def measure(self, job: Job) -> Record:
        """Check the case, and scan it first or time it afterwards if that is its role."""
        return self.scanner.measure(job, partial(self.scan, job), self._check)

    def scan(self, job: Job, case: Case) -> tuple[Record, Scanned | None]:
        """The scan's one call alone, which gives no verdict."""
        self._ready(job, fresh=False)
        found = self._worker.scan(case, self._timeout_s(job))
        if self._cancelled:
            raise CancelledError
        return found

    def _check(self, job: Job) -> Record:
        self._ready(job, fresh=isinstance(job.subject, Sequence))
        # A record may list them, and the scan's thousands would swell the journal.
        earlier = tuple(self._worker.history[-_REPLAYED[-1] if job.role is Role.SCAN else 0 :])
        return self._retried(job, self._run(job), earlier)

    def recheck(self, job: Job, record: Record, other: Record) -> Record:
        """A pass is tried with many more calls if the `other` side fails only now and then.

        A case that the scan left as a suspect gets its full check if the other side passes.
        """
        lucky = record.status is Status.OK and other.intermittent
        suspect = record.left_out and record.depth is Depth.SCAN and other.status is Status.OK
        return self._check(job.repeated()) if lucky or suspect else record

    def time(self, job: Job, record: Record) -> Record:
        """Give a case that was found right one round of its timing; see `needs_round`."""
        self._ready(job, fresh=False)
        record = self._worker.time(record, self._timeout_s(job))
        if is_infra_failure(record):
            progress.say(f"{job.id}: {record.reason}; trying it again in a new worker")
            return self.measure(job)
        others = (id for id in self._worker.history if id != job.id)
        return self._retried(job, record, tuple(others)) if record.failed else record

    def _retried(self, job: Job, record: Record, earlier: tuple[str, ...]) -> Record:
        """A failure is tried again in a fresh worker, since an earlier case may have caused it."""
        if not record.failed or is_infra_failure(record) or (earlier and self._is_expected(record)):
            return record
        # Which outputs lose precision depends on the case, and not on what ran before it.
        imprecise = severity(record) is Severity.IMPRECISE
        manner = (Kind.PRECISION,) if imprecise else (str(record.crash), Symptom.of(record))
        symptom = (job.patch, job.subject.op, *manner)
        hung = record.crash is Crash.HUNG
        if not earlier and not (hung and not self._confirmed[symptom]):
            return self._alone(job, record)
        if self._confirmed[symptom] >= _RETRIES_PER_SYMPTOM:
            return record
        self._refresh()
        retried = first = self._run(job)
        for attempt in range(_HANG_TRIES if hung and symptom not in self._replayed else 1):
            if retried.failed:
                break
            if attempt:
                self._refresh()
            retried = self._run(job.repeated())
        if is_infra_failure(retried):
            return record
        if retried.failed:
            self._confirmed[symptom] += 1
            retried = self._alone(job, retried)
            self._refresh()
            return retried
        if symptom in self._replayed:
            return replace(record, alone=False, after=earlier)
        self._replayed.add(symptom)
        cause = self._shortest_cause(
            job, earlier, (*_REPLAYED, len(earlier)) if hung else _REPLAYED
        )
        if hung and not cause:  # a wrong value is proof, but one silence may be the machine's
            return replace(first, reason=_SILENT_ONCE)
        return replace(record, alone=False, after=cause or earlier)

    def _is_expected(self, record: Record) -> bool:
        """Whether reports of faults that need no earlier call account for it.

        A worker that died or hung may have been damaged by an earlier case, whatever they expect.
        """
        plain = [report for report in self.reports if not report.after_backward]
        survived = record.crash in (None, Crash.RAISED)
        return survived and bool(fold([record], plain, self.platform)[0].known)

    def _alone(self, job: Job, record: Record) -> Record:
        """A crash may have come from the batches of other sizes whose bits the check compares."""
        if record.crash in (Crash.RAISED, Crash.DIED):
            symptom = (job.patch, job.subject.op, Symptom.of(record))
            if symptom not in self._derived:
                self._refresh()
                self._derived[symptom] = not self._run(job, derive=False).failed
            if self._derived[symptom]:
                record = replace(record, stderr=f"{record.stderr}\n{_FEWER_ROWS}".lstrip())
        return replace(record, alone=True)

    def _shortest_cause(
        self, job: Job, earlier: tuple[str, ...], counts: Iterable[int]
    ) -> tuple[str, ...]:
        """The last few of `earlier` that make `job` fail again; empty if none of `counts` do."""
        cause: tuple[str, ...] = ()
        for tail in dict.fromkeys(earlier[-count:] for count in counts if earlier):
            self._refresh()
            for id in tail:
                if self._worker.alive:
                    self._run(Job(parse_id(id), workaround=job.workaround))
            if self._worker.alive and self._run(job).failed:
                cause = tail
                break
        self._refresh()
        return cause

    def _ready(self, job: Job, fresh: bool) -> None:
        _, workaround = self.greeting, job.workaround or self.workaround
        if self._worker.workaround not in (None, workaround):
            self.restart()
        elif fresh or not self._worker.alive or self._worker.workaround != workaround:
            self._refresh()
        self._patch(job)

    def _patch(self, job: Job) -> None:
        if (workaround := job.workaround or self.workaround) and not self._worker.workaround:
            self._worker.patch(workaround)

    def _refresh(self) -> None:
        if self._worker.history or not self._worker.alive:
            self._worker.close()
            self._worker = Worker(replace(self.target, backend=self.platform.backend))

    def _run(self, job: Job, derive: bool = True) -> Record:
        """What the machine did to a worker is not held against the case."""
        if is_infra_failure(record := self._attempt(job, derive)):
            progress.say(f"{job.id}: {record.reason}; trying it again in a new worker")
            self._refresh()
            if is_infra_failure(record := self._attempt(job, derive)):
                self.close()
                return replace(record, reason=f"{record.reason} {_NO_VERDICT}")
        return record

    def _attempt(self, job: Job, derive: bool) -> Record:
        self._patch(job)
        timeout_s = self._timeout_s(job)
        record = job.stamp(self._worker.check(job.id, timeout_s, job.calls, derive))
        while needs_round(record):
            record = self._worker.time(record, timeout_s)
        if self._cancelled:
            raise CancelledError
        return record

    def _timeout_s(self, job: Job) -> float:
        slowest = max(
            (case.flops + 20 * case.elements) / _SLOWEST_FLOPS
            + (len(case.m) * _GROUP_SECONDS if case.grouped else 0)
            + _COMPILE_SECONDS.get(case.mode, 0)
            for case in steps_of(job.subject)
        )
        hangs = any(Crash.HUNG in symptom for symptom in list(self._confirmed))
        base = _KNOWN_HANG_SECONDS if hangs else _HANG_SECONDS
        return self.timeout or min(base + slowest, _LONGEST_HANG_SECONDS)
