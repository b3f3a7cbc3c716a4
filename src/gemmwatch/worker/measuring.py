"""Turn a check or a scan of one case into its record, in this process."""

import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gemmwatch.backends.allowances import ALLOWANCES
from gemmwatch.backends.backend import Backend
from gemmwatch.backends.declared import DeclaredKernels
from gemmwatch.checks.caller import Caller
from gemmwatch.checks.checking import check_of
from gemmwatch.checks.scan import Scanned, scan
from gemmwatch.devices import machine
from gemmwatch.errors import CannotRun, TooLarge, Unsupported, summary
from gemmwatch.ops.cases import Case, steps_of
from gemmwatch.ops.ids import format_id, last_case, parse_id
from gemmwatch.records.record import Crash, Depth, Record, Status
from gemmwatch.records.severity import Severity, severity
from gemmwatch.worker.patching import Patch
from gemmwatch.worker.pipe import SHOWN_FRAMES
from gemmwatch.worker.rank_group import RankFailed
from gemmwatch.worker.ranked_caller import caller_for

# Enough elements to show a bias in the rounding, and four times the partial sums that split_k has
# if each is of 32 terms.
_TELLING_SIZES: dict[str, Any] = {"m": (32,), "n": 32, "k": 8192}


def measure(
    backend: Backend,
    id: str,
    calls: int,
    beat: Callable[[], None],
    derive: bool = True,
    patch: Patch | None = None,
) -> tuple[Record, bool]:
    """The record of a case or a sequence, and whether it has left the worker unfit."""
    steps, patch = steps_of(parse_id(id)), patch or Patch()
    record = Record(id, Status.OK)
    try:
        record = replace(record, emulated=any(backend.kernel(case).emulated for case in steps))
        require(backend, steps)
    except Unsupported as reason:
        return _unsupported(record, reason), False
    try:
        for step, case in enumerate(steps):
            caller = caller_for(case, backend, beat, derive, patch)
            with backend.declining(case), patch.watched():
                found = check_of(caller, replace(case, calls=max(case.calls, calls))).run()
            faults = (*record.faults, *(replace(fault, step=step) for fault in found.faults))
            total = record.calls + found.calls
            record = replace(found, id=id, faults=faults, calls=total, emulated=record.emulated)
        record = replace(record, bypassed=patch.idle)
        if record.faults:
            return replace(record, status=Status.WRONG), False
    except Unsupported as reason:
        return _unsupported(record, reason), not backend.device.survives_errors()
    except Exception as error:
        crashed = replace(record, status=Status.CRASHED, crash=Crash.RAISED, reason=summary(error))
        return replace(crashed, stderr=traceback_of(error)), not backend.device.survives_errors()
    return record, False


def scan_case(
    backend: Backend, case: Case, beat: Callable[[], None], patch: Patch | None = None
) -> tuple[Record, Scanned | None]:
    """The record that stands if no output looks wrong. A crash is raised."""
    record, patch = Record(format_id(case), Status.OK, depth=Depth.SCAN, calls=1), patch or Patch()
    try:
        emulated = backend.kernel(case).emulated
        require(backend, [case], scanned=True)
        with backend.declining(case), patch.watched():
            found = scan(Caller(backend, beat), case)
    except Unsupported as reason:
        depth = Depth.NONE if isinstance(reason, TooLarge) else Depth.FULL
        return Record(record.id, Status.UNSUPPORTED, depth=depth, reason=str(reason)), None
    return replace(record, emulated=emulated, bypassed=patch.idle), found


def _unsupported(record: Record, reason: Unsupported) -> Record:
    infra = isinstance(reason, TooLarge)
    return replace(record, status=Status.UNSUPPORTED, reason=str(reason), infra=infra)


def require(backend: Backend, cases: Sequence[Case], scanned: bool = False) -> None:
    available = min(machine.memory(), machine.address_space_left(os.getpid()))
    for case in cases:
        machine.require_memory(case, available, scanned=scanned)
        backend.require(case)


def traceback_of(error: BaseException) -> str:
    own = "".join(traceback.format_exception(error, limit=-SHOWN_FRAMES))
    return (error.report if isinstance(error, RankFailed) else own).rstrip()


def allowance_for(
    kernels: DeclaredKernels, ids: Sequence[str], beat: Callable[[], None]
) -> str | None:
    """The mildest allowance with which all these cases would be right.

    Small cases hide what an allowance does not cover, so a longer one must keep to it too.
    """
    last, longer = last_case(ids[-1]), []
    sizes = {name: size for name, size in _TELLING_SIZES.items() if name in last.fields}
    for domain in (each for each in kernels.domains if not each.limits.refusal(last)):
        with suppress(CannotRun):
            longer.append(format_id(domain.limits.fit(last, **sizes, calls=0)))

    def verdicts(backend: Backend, ids: Sequence[str]) -> Iterator[Severity]:
        return (severity(measure(backend, id, 0, beat, False)[0]) for id in ids)

    for name in ALLOWANCES:
        backend = kernels.allowing(name)
        right = all(each is Severity.RIGHT for each in verdicts(backend, ids))
        if right and Severity.IMPRECISE not in verdicts(backend, longer):
            return name
    return None
