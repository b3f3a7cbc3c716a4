"""What a session and its worker do for the commands, within one process."""

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import count
from typing import Any

from gemmwatch.backends.declared import DeclaredKernels
from gemmwatch.checks.scan import Scanned
from gemmwatch.commands.explain.shrinking import shrink
from gemmwatch.ops.cases import Case
from gemmwatch.ops.ids import format_id, parse_id
from gemmwatch.ops.scan_probe import is_scannable
from gemmwatch.records.record import Depth, Kind, Record, Scale, Status
from gemmwatch.records.symptom import Symptom
from gemmwatch.runner.scanning import Scanner
from gemmwatch.suite.jobs import Job
from gemmwatch.suite.ordering import within
from gemmwatch.worker.measuring import allowance_for, measure, scan_case

_FIRST_SIZES = 18  # of an axis; the sweep meets each of these too
_SCANNED_FROM = 1 << 14  # elements; among fewer, one call can come out right by luck


class Judge:
    def __init__(self, declared: DeclaredKernels, scale: Scale) -> None:
        self._declared, self._backend = declared, declared.backend
        self._scanner = Scanner(scale)

    def measure_all(
        self, jobs: Iterable[Job], deadline: float, after_a_failure: float
    ) -> tuple[list[Record], bool]:
        """The records, and whether every job got one."""
        offered, records, last = count(), list[Record](), math.inf
        counted = (job for job, _ in zip(jobs, offered, strict=False))
        for job in within(counted, deadline - time.monotonic()):
            if len(records) >= last:
                break
            records.append(self._scanner.measure(job, self._scan, self._check))
            if records[-1].failed:
                last = min(last, len(records) + after_a_failure)
        return records, next(offered) == len(records)

    def allowance(self, ids: list[str]) -> str | None:
        return allowance_for(self._declared, ids, _no_beat)

    def shrunk(self, record: Record, deadline: float) -> Record:
        """The record of the smallest case with the same symptom that is found by then."""
        case, symptom, shown = parse_id(record.id), Symptom.of(record), {record.id: record}
        if not isinstance(case, Case):
            return record
        # If the scan sees the fault, one call answers each question about a large case.
        seen = symptom.kind is Kind.STRUCTURE and is_scannable(case) and self._looks_wrong(case)

        @cache
        def fails(smaller: Case) -> bool | None:
            if time.monotonic() > deadline or all(
                domain.refusals([smaller])[0] for domain in self._declared.domains
            ):
                return None
            if seen and smaller.elements >= _SCANNED_FROM and is_scannable(smaller):
                return self._looks_wrong(smaller)
            found = shown[format_id(smaller)] = self._check(Job(smaller))
            return symptom.judge(found)

        case = shrink(case, fails)
        # The search goes by powers of two, and can step over the first of a periodic fault's sizes.
        limits = next(
            each.limits for each in self._declared.domains if not each.refusals([case])[0]
        )
        for name in sorted({"n", "k"} & limits.axes.keys()):
            sizes = limits.sizes_of(case)[name].sizes[:_FIRST_SIZES]
            changes: list[dict[str, Any]] = [
                {name: size} for size in sizes if 0 < size < getattr(case, name)
            ]
            case = next(filter(fails, (replace(case, **change) for change in changes)), case)
        smallest = Job(case)
        found = shown.get(smallest.id) or self._check(smallest)
        return found if symptom.shown_by(found) else record

    def _looks_wrong(self, case: Case) -> bool:
        found = self._scan(case)[1]
        return bool(found and found.wrong)

    def _check(self, job: Job) -> Record:
        record, _ = measure(self._backend, job.id, job.calls, _no_beat, derive=False)
        return job.stamp(record)

    def _scan(self, case: Case) -> tuple[Record, Scanned | None]:
        try:
            return scan_case(self._backend, case, _no_beat)
        except Exception:  # the full check meets it again, and reports it
            return Record(format_id(case), Status.CRASHED, depth=Depth.SCAN), None


def _no_beat() -> None:
    """Nothing supervises this process."""
