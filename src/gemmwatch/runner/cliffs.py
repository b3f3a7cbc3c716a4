"""Time a case beside its equivalent forms, in one worker, and name one that is much faster."""

from contextlib import suppress
from dataclasses import replace

from gemmwatch.ops.cases import steps_of
from gemmwatch.ops.equivalents import Equivalent, equivalents
from gemmwatch.records.record import Cliff, Record, Role, Status
from gemmwatch.runner.session import Session, unpaused_clock
from gemmwatch.runner.worker import WorkerDied
from gemmwatch.stats.ratios import ALPHA, PairedSamples, estimate, interleave
from gemmwatch.suite.jobs import Job

_CLIFF = 2
_SUSPECT = 1.6  # by a few samples, against the case's own earlier timing
_GLANCES = 3
_LEAST_SECONDS, _MOST_SECONDS = 0.05, 0.4  # near the limit; four times what `compare` spends
_MOST_PAIRS = 32  # of a slow call; enough for a 99% interval to leave out half of them


def with_cliff(session: Session, job: Job, record: Record) -> Record:
    """An emulated case is slow by design."""
    if record.timing is None or record.emulated:
        return record
    found = []
    for form in equivalents(steps_of(job.subject)[-1]):
        with suppress(WorkerDied):  # another form's crash is no verdict on this one
            found.append(_cliff(session, job, record.timing.median, form))
    return replace(record, cliff=max(filter(None, found), key=lambda c: c.ratio, default=None))


def _cliff(session: Session, job: Job, seconds: float, form: Equivalent) -> Cliff | None:
    other = session.load(job, form.cases)
    if other is None or seconds < _SUSPECT * min(other(anew=False) for _ in range(_GLANCES)):
        return None
    own = session.load(job)
    assert own
    ratio = estimate(interleave(other, own, unpaused_clock(own), _is_decided), ALPHA)
    largest = max(form.cases, key=lambda case: case.flops)
    equal = replace(job, subject=largest, role=Role.CHECKED)
    if ratio.low <= _CLIFF or session.trial(equal).status is not Status.OK:
        return None  # a wrong result may well be quick
    figures = (float(f"{value:.3g}") for value in (ratio.value, ratio.low, ratio.high))
    return Cliff(equal.id, form.how, *figures)


def _is_decided(pairs: PairedSamples, spent: float) -> bool:
    """Far from the limit, the fewest pairs that give an interval are enough."""
    ratio = estimate(pairs, ALPHA)
    if ratio.low > 1.5 * _CLIFF or ratio.high < _CLIFF / 1.1:
        return True
    if ratio.low <= _CLIFF < ratio.high:
        return spent >= _MOST_SECONDS and len(pairs) >= _MOST_PAIRS
    return spent >= _LEAST_SECONDS
