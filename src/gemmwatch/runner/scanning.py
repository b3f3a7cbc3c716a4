"""Keep the scan quick: which shapes a kernel is too slow for, and which failures to follow up."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace

from gemmwatch.checks.scan import Scanned
from gemmwatch.ops.cases import Case
from gemmwatch.ops.scan_probe import is_scannable
from gemmwatch.records.record import Crash, Depth, Record, Role, Scale, Status
from gemmwatch.suite.budgets import BUDGETS
from gemmwatch.suite.jobs import Job

# A product may take about as long as the host does on two tensors of the budget's size.
_SECONDS_PER_ELEMENT = 3e-9
# Shapes that tell a kernel's speed: large enough to outweigh a call's overhead, and thick enough
# to be bound by arithmetic. The level is that of their multiply-adds, below the budget's.
_TELLING_LEVELS, _TELLING_SIDE = 5, 32
_TELLING_SHAPES = 4  # one alone may have met a compiler or a page fault

_CONFIRMED = 2  # failures of one sort after which more like them get no full check
_LEVELS_IN_A_SORT = 4
_SUSPECT = "they look wrong in the scan, like others of their size that the full check found wrong"
_FATAL = "others of their size have killed or hung the worker"
_PASSED_IN_FULL = "it looked wrong in the scan's one call, but was right in each of the full check"


class Scanner:
    """What the scan has learnt of one build. Shapes must come roughly in order of size."""

    def __init__(self, scale: Scale) -> None:
        self.failed_before: Collection[str] = ()
        """The ids of shapes that an earlier build failed. Only a scan of them can show a fix."""
        self._budget = BUDGETS[scale]
        self._speeds: dict[str, list[tuple[float, int]]] = defaultdict(list)
        """By kernel, the seconds and multiply-adds of its telling shapes."""
        self._too_slow: dict[str, int] = {}
        """By kernel, the first level of multiply-adds that it was too slow for."""
        self._judged: set[tuple[str, int]] = set()
        self._confirmed: Counter[tuple[object, ...]] = Counter()

    def measure(
        self,
        job: Job,
        scan: Callable[[Case], tuple[Record, Scanned | None]],
        check: Callable[[Job], Record],
    ) -> Record:
        """One call through `scan`, and `check` if that looks wrong or the job is not for a scan."""
        case = job.subject
        if not (job.role is Role.SCAN and isinstance(case, Case) and is_scannable(case)):
            return check(job)
        kernel, level = _kernel(case), _level(case)
        longest = max(zip((case.rows, case.n, case.k), "mnk", strict=True))[1]
        sort = job.patch, kernel, level // _LEVELS_IN_A_SORT, longest
        if job.optional and self._is_too_slow(kernel, level) and job.id not in self.failed_before:
            reach = f"from 2^{self._too_slow[kernel]} multiply-adds on"
            return _left_out(job, f"{kernel} {reach}, since its kernel is too slow here")
        if job.optional and self._confirmed[sort] >= _CONFIRMED:
            return _left_out(job, _FATAL)
        record, found = scan(case)
        if found and self._is_telling(case):
            self._speeds[kernel].append((found.seconds, _work(case) * _products(case)))
        if record.left_out:  # each reason names its own size, and the summary wants one line
            reason = f"{kernel} where it would not fit in memory"
            return _left_out(job, reason if job.optional else record.reason)
        if not record.failed and not (found and found.wrong):
            return job.stamp(record)
        symptom = *sort, found and found.wrong
        if job.optional and self._confirmed[symptom] >= _CONFIRMED:
            return replace(_left_out(job, _SUSPECT), depth=Depth.SCAN)
        full = check(job.repeated())
        if full.failed:
            self._confirmed[sort if full.crash in (Crash.DIED, Crash.HUNG) else symptom] += 1
        elif full.infra:  # too large for the full check, so the machine has kept it from a verdict
            reason = f"it looks wrong in the scan, but the full check {full.reason}"
            return replace(full, status=Status.CRASHED, crash=Crash.RAISED, reason=reason)
        elif full.status is Status.OK:
            return replace(full, reason=_PASSED_IN_FULL)
        return full

    def _is_telling(self, case: Case) -> bool:
        thick = min(case.rows // len(case.groups), case.n, case.k) >= _TELLING_SIDE
        return thick and _level(case) >= self._budget.work - _TELLING_LEVELS

    def _is_too_slow(self, kernel: str, level: int) -> bool:
        """Each level is decided once, so that a kernel gets the whole of a frontier or none."""
        speeds = self._speeds[kernel]
        if (kernel, level) not in self._judged and len(speeds) >= _TELLING_SHAPES:
            self._judged.add((kernel, level))
            seconds, work = map(sum, zip(*speeds, strict=True))
            # Past the second frontier it is all or nothing, as a part would prove little.
            asked = level if level <= self._budget.second.work else self._budget.work
            if seconds / work * 2**asked > _SECONDS_PER_ELEMENT * 2**self._budget.elements:
                self._too_slow[kernel] = min(level, self._too_slow.get(kernel, level))
        return level >= self._too_slow.get(kernel, level + 1)


def _kernel(case: Case) -> str:
    grouped = "grouped " if case.grouped and case.quantized else ""
    operands = f" with quantized={case.quantized}" if case.quantized else ""
    return f"{grouped}{case.op}{operands} in {case.dtype}"


def _work(case: Case) -> int:
    return case.matrices * case.rows * case.n * case.k


def _level(case: Case) -> int:
    return _work(case).bit_length() - 1


def _products(case: Case) -> int:
    return len({"y", "dx", "dw"} & {*case.outputs})


def _left_out(job: Job, reason: str) -> Record:
    return job.stamp(Record(job.id, Status.UNSUPPORTED, depth=Depth.NONE, reason=reason))
