"""Keep two workers busy with checks, since the oracle uses only one core."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from threading import Lock

from gemmwatch import progress
from gemmwatch.devices import machine
from gemmwatch.records.record import Depth, Key, Record, Role, Status
from gemmwatch.runner.allowances import with_allowances
from gemmwatch.runner.rounds import time_in_rounds
from gemmwatch.runner.session import Session
from gemmwatch.suite.jobs import Job
from gemmwatch.suite.ordering import most_telling_first, within

_WORTH_A_WORKER = 200  # cases

Keep = Callable[[Session, Record], None]


def measure_all(
    session: Session, jobs: Sequence[Job], keep: Callable[..., None] = lambda *records: None
) -> dict[Key, Record]:
    """Measure the jobs, and hand each record to `keep` as soon as it exists.

    The scan's uneventful records are many and quick to make again, so they come together, last.
    """
    records, platform = {}, session.platform
    uneventful: list[Record] = []
    patch = f" with {jobs[0].workaround.name}" if jobs and jobs[0].workaround else ""
    with progress.track(f"{platform.package} {platform.version}{patch}", len(jobs)) as advance:

        def finish(_: Session, record: Record) -> None:
            (uneventful.append if record.uneventful else keep)(record)
            records[record.key] = record
            advance(record.id)

        try:
            _spread(session, jobs, finish)
        finally:
            if uneventful:
                keep(*uneventful)
    return _with_hints(session, jobs, records)


def measure_within(session: Session, jobs: Sequence[Job], seconds: float) -> dict[Key, Record]:
    """Measure the most telling jobs that there is time for. The others are left out."""
    reason = f"the budget of {seconds:g} s did not reach them"
    left = (
        job.stamp(Record(job.id, Status.UNSUPPORTED, depth=Depth.NONE, reason=reason))
        for job in jobs
    )
    records = {record.key: record for record in left}
    with progress.track("within the budget", None) as advance:
        for job in within(most_telling_first(jobs, slow=True), seconds):
            records[job.key] = session.measure(job)
            advance(job.id)
    return _with_hints(session, jobs, records)


def _with_hints(
    session: Session, jobs: Sequence[Job], records: dict[Key, Record]
) -> dict[Key, Record]:
    if not (jobs and session.platform.kernels):
        return records
    allowance = partial(session.allowance, workaround=jobs[0].workaround)
    return {each.key: each for each in with_allowances(list(records.values()), allowance)}


def check_on_each(sessions: Sequence[Session], jobs: Sequence[Job]) -> list[dict[Key, Record]]:
    """The same untimed jobs in every session at once."""
    records: dict[Session, dict[Key, Record]] = {session: {} for session in sessions}
    with progress.track("checking", len(sessions) * len(jobs)) as advance:

        def finish(session: Session, record: Record) -> None:
            records[session][record.key] = record
            advance(record.id)

        _side_by_side(dict.fromkeys(sessions, jobs), finish)
    return list(records.values())


def _spread(session: Session, jobs: Sequence[Job], keep: Keep) -> None:
    """Timed cases come first, with nothing running beside them.

    The second worker takes every other case of the sweeps, so what has run before a case in its
    worker is the same on every run.
    """
    timed, checked, swept, scanned = (
        [job for job in jobs if job.role is role]
        for role in (Role.TIMED, Role.CHECKED, Role.SWEEP, Role.SCAN)
    )
    huge = [job for job in scanned if not job.optional]  # two at once might not fit in memory
    swept += [job for job in scanned if job.optional]
    if len(checked) >= _WORTH_A_WORKER:  # a long case file; the reports' cases are far fewer
        checked, swept = [], checked + swept
    ranked = [job for job in swept if job.ranked]  # one worker starts the ranks, once
    swept = [job for job in swept if not job.ranked]
    for record in time_in_rounds(session, timed):
        keep(session, record)
    if len(swept) < _WORTH_A_WORKER or machine.cores() < 2:
        rest = checked + swept + ranked + huge
    else:
        with session.sibling() as sibling:
            _side_by_side({session: checked + swept[::2], sibling: ranked + swept[1::2]}, keep)
        rest = huge
    for job in rest:
        keep(session, session.measure(job))


def _side_by_side(shares: Mapping[Session, Sequence[Job]], keep: Keep) -> None:
    """`keep` is called with one record at a time."""
    lock = Lock()

    def lane(session: Session) -> None:
        for job in shares[session]:
            record = session.measure(job)
            with lock:
                keep(session, record)

    with ThreadPoolExecutor(len(shares)) as pool:
        lanes = [pool.submit(lane, session) for session in shares]
        try:
            for finished in wait(lanes, return_when=FIRST_EXCEPTION).done:
                finished.result()
        except BaseException:
            for session in shares:
                session.cancel()
            raise
