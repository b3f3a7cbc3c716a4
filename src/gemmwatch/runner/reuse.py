"""Which of the journal's records still hold for the machine as it is now."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from itertools import zip_longest

from gemmwatch.journal.storage import Entry, Run
from gemmwatch.ops.cases import Case
from gemmwatch.records.infra import is_infra_failure
from gemmwatch.records.record import Crash, Key, Record, Role
from gemmwatch.records.severity import describe, direction, severity
from gemmwatch.runner.outcome import Reuse
from gemmwatch.runner.session import Session
from gemmwatch.suite.jobs import Job

_SPOT_SECONDS = 1  # with a worker's start and its digests, a run with nothing new stays under 5 s
# Multiply-adds and elements of a case that takes the slowest CPU kernels a tenth of that time,
# and yet is too large for a library to compute without its BLAS.
_SPOT_SIZE = 1 << 20
_NAMED = 4  # differences


def recalled(entries: Sequence[Entry], now: Run) -> Reuse:
    """From the entries of one point, oldest first: the records since the machine last changed."""
    kept: list[Entry] = []
    changed = ""
    for entry in reversed(entries):
        if differences := list(_differences(entry.run, now)):
            more = ["more"] if differences[_NAMED:] else []
            changed = f"since {entry.run.started[:10]}, {' and '.join(differences[:_NAMED] + more)}"
            break
        kept.insert(0, entry)
        if entry.run.supersedes:
            break
    if not kept:
        return Reuse(changed=changed)
    records = {
        record.key: record
        for entry in kept
        for lines in (*(batch.records for batch in entry.batches), entry.records)
        for record in lines
    }
    return Reuse(records, kept[0].run.started[:10])


def _differences(then: Run, now: Run) -> Iterator[str]:
    old, new = (_facts(run) for run in (then, now))
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield f"{name} has changed from {old.get(name, 'unset')} to {new.get(name, 'unset')}"
    # What only a workaround imports is listed only by the runs that used it.
    names = [*then.system.keys() | now.system.keys(), *then.packages.keys() & now.packages.keys()]
    was, is_now = (run.system | run.packages for run in (then, now))
    yield from (
        f"{name} has changed" for name in sorted(names) if was.get(name) != is_now.get(name)
    )


def _facts(run: Run) -> dict[str, object]:
    facts = {item.name: getattr(run.platform, item.name) for item in fields(run.platform)}
    return {**facts.pop("switches"), **facts}


def spot_checked(reuse: Reuse, session: Session, jobs: Sequence[Job]) -> Reuse:
    """`reuse` if a few of its cases give their verdicts again; otherwise nothing of it is kept.

    This notices what no digest shows, such as failing hardware.
    """
    count, end = 0, time.monotonic() + _SPOT_SECONDS
    for job, recorded in _sample(jobs, reuse.records):
        if count and time.monotonic() > end:
            break
        live = session.trial(replace(job, role=Role.CHECKED), derive=False)
        count += 1
        luck = recorded.intermittent and not live.failed
        both_garbage = severity(live).is_garbage and severity(recorded).is_garbage
        if direction(recorded, live) and not (luck or both_garbage or is_infra_failure(live)):
            session.restart()
            return Reuse(
                changed=f"{job.id} was {describe(recorded)} on {reuse.since}, "
                f"and is {describe(live)} now"
            )
    return replace(reuse, spot_checked=count)


def _sample(jobs: Sequence[Job], records: dict[Key, Record]) -> list[tuple[Job, Record]]:
    """One case of each op, dtype and status in turn. What is slow to repeat comes last."""
    groups = defaultdict(list)
    for job in jobs:
        if (
            (record := records.get(job.key))
            and record.patch == job.patch
            and not (record.infra or record.uneventful)
        ):
            case = job.subject if isinstance(job.subject, Case) else job.subject.steps[-1]
            size = (case.flops // 2 + case.elements) * (1 + case.calls // 10)
            slow = size > _SPOT_SIZE or case is not job.subject or record.crash is Crash.HUNG
            groups[slow, record.failed, case.op, case.dtype, record.status].append(
                (size if slow else -size, job, record)
            )
    turns = []
    for slow in (False, True):
        ranked = (
            sorted(members, key=lambda member: member[0])
            for key, members in sorted(groups.items())
            if key[0] is slow
        )
        turns += [member[1:] for turn in zip_longest(*ranked) for member in turn if member]
    return turns
