"""Made-up histories, written to a real journal."""

from dataclasses import replace
from datetime import date, datetime, timedelta, timezone
from itertools import count

import samples
from gemmwatch.records.record import Record, Role, Status

A, B, C = (f"linear:m={m},n=8,k=8,dtype=fp32" for m in (1, 2, 3))
SWEPT = "linear:m=9,n=8,k=8,dtype=fp32"
REPOSITORY = "https://github.com/example/library"
_START = datetime.now(timezone.utc) - timedelta(hours=1)
_SECONDS = count()


def night(number):
    return f"2.0.0.dev{date(2026, 1, 1) + timedelta(days=number):%Y%m%d}"


def right(id=A, **changes):
    return Record(id, Status.OK, errors={"y": 1.0}, **changes)


def timed(seconds, id=A, width=0.01, **changes):
    record = samples.timed(seconds, id)
    ends = {"low": seconds * (1 - width / 2), "high": seconds * (1 + width / 2)}
    kernels = changes.pop("kernels", ())
    return replace(record, timing=replace(record.timing, **ends, kernels=kernels), **changes)


def wrong(id=A, **fault):
    record = samples.wrong(id, errors={"y": 5000.0})
    return replace(record, faults=(replace(record.faults[0], **fault),))


def add(journal, build, *records, swept=True, platform=None, **changes):
    """One run, later than all before it. With `swept`, it has a finished sweep of linear."""
    started = (_START + timedelta(milliseconds=next(_SECONDS))).isoformat(timespec="milliseconds")
    run = replace(samples.run(build, started, repository=REPOSITORY), **changes)
    append = journal.writer(replace(run, platform=replace(run.platform, **platform or {})))
    for record in (*records, *[right(SWEPT, role=Role.SWEEP, sweep="1-abc")] * swept):
        append(record)
