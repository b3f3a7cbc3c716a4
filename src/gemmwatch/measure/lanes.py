"""Spread the sweeps over two workers, since the oracle keeps only one core busy."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from threading import Lock

from gemmwatch import machine
from gemmwatch.measure.cliffs import with_cliff
from gemmwatch.measure.outcome import Progress
from gemmwatch.measure.session import Session
from gemmwatch.results.records import Key, Record, Role
from gemmwatch.suite.jobs import Job

_WORTH_A_WORKER = 200  # cases


def measure_all(
    session: Session,
    jobs: Sequence[Job],
    progress: Progress,
    keep: Callable[[Record], None] = lambda record: None,
) -> dict[Key, Record]:
    """Measure the jobs, and hand each record to `keep` as soon as it exists."""
    records, platform = {}, session.platform
    patch = f" with {jobs[0].workaround.name}" if jobs and jobs[0].workaround else ""
    with progress.track(f"{platform.package} {platform.version}{patch}", len(jobs)) as advance:

        def finish(record: Record) -> None:
            keep(record)
            records[record.key] = record
            advance(record.id)

        _spread(session, jobs, finish)
    return records


def _spread(session: Session, jobs: Sequence[Job], keep: Callable[[Record], None]) -> None:
    """Call `keep` with one record at a time.

    Timed cases come first, with nothing running beside them. The second worker takes every other
    case of the sweeps, so what has run before a case in its worker is the same on every run.
    """
    turn = Lock()

    def lane(worker: Session, share: Sequence[Job]) -> None:
        for job in share:
            record = with_cliff(worker, job, worker.measure(job))
            with turn:
                keep(record)

    timed, checked, swept = (
        [job for job in jobs if job.role is role] for role in (Role.TIMED, Role.CHECKED, Role.SWEEP)
    )
    if len(checked) >= _WORTH_A_WORKER:  # a long case file; the reports' cases are far fewer
        checked, swept = [], checked + swept
    lane(session, timed)
    if len(swept) < _WORTH_A_WORKER or machine.cores() < 2:
        lane(session, checked + swept)
        return
    with session.sibling() as sibling, ThreadPoolExecutor(2) as pool:
        shares = {session: checked + swept[::2], sibling: swept[1::2]}
        lanes = [pool.submit(lane, worker, share) for worker, share in shares.items()]
        try:
            for finished in wait(lanes, return_when=FIRST_EXCEPTION).done:
                finished.result()
        except BaseException:
            for worker in shares:
                worker.cancel()
            raise
