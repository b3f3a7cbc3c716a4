"""All that `explain` finds out, in the order in which it does."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from gemmwatch import progress
from gemmwatch.commands.explain import history
from gemmwatch.commands.explain.diagnosis import Diagnosis, Search
from gemmwatch.commands.explain.initial_failure import InitialFailure, first_failure
from gemmwatch.commands.explain.plain import PlainExample, entry_point, plain_example
from gemmwatch.commands.explain.reproducing import Reproduction, reproduce
from gemmwatch.commands.explain.trials import Steps, TrialRunner
from gemmwatch.errors import CannotRun, PatchFailed
from gemmwatch.journal.storage import Journal
from gemmwatch.ops import cases
from gemmwatch.ops.ids import format_id, parse_id, seed_of
from gemmwatch.records.record import Platform, Record, Status
from gemmwatch.records.symptom import Symptom
from gemmwatch.runner.session import Session
from gemmwatch.suite.findings import Failure, failures
from gemmwatch.suite.reports import Report
from gemmwatch.suite.workarounds import Workaround


@dataclass(frozen=True)
class Explanation:
    platform: Platform
    given: str
    diagnosis: Diagnosis
    reproduction: Reproduction
    workarounds: tuple[tuple[Workaround, Record], ...]
    """What the failing case gave under each."""
    span: history.Span | None
    trials: int
    entry: str
    """The library's function, as in mx.segmented_mm, or the user's kernels; empty if unknown."""
    plain: PlainExample | None
    reports: tuple[Report, ...]
    """Those that describe the failure on this library and device, in whichever version."""


@dataclass(frozen=True)
class Passed:
    platform: Platform
    processes: int
    replayed: int
    """How many earlier cases from the journal were run before it too."""


def id_of(steps: Steps) -> str:
    return format_id(cases.Sequence(steps))


def explain(
    session: Session,
    subject: cases.Subject,
    journal: Journal,
    seconds: float,
    workarounds: Sequence[Workaround],
    reports: Sequence[Report],
) -> Explanation | Passed:
    platform, steps = session.platform, cases.steps_of(subject)
    points = journal.read(lambda point: point.package == platform.package)
    past = history.on_device(points.values(), platform)
    label = f"{platform.package} {platform.version}, trials"
    with progress.track(label, None) as advance, closing(TrialRunner(session, advance)) as runner:
        initial = first_failure(runner, steps)
        if isinstance(initial, Record) and initial.status is Status.UNSUPPORTED:
            raise CannotRun(f"{initial.id} cannot run here: {initial.reason}")
        earlier = history.causes(past, platform, format_id(steps[-1]))
        if earlier and not _fails_last(initial, steps):
            progress.say(f"replaying the {len(earlier):,} cases that the journal has before it")
            recalled = [case for id in earlier for case in cases.steps_of(parse_id(id))]
            replayed = first_failure(runner, (*recalled, steps[-1]))
            initial = replayed if _fails_last(replayed, steps) else initial
        if isinstance(initial, Record):
            return Passed(platform, runner.trials, len(earlier))

        found = Search(runner, initial, seconds).run()
        plain = plain_example(runner, found)
        first = (plain.steps, plain.wanted) if plain else None
        reproduction = reproduce(runner, session.target, platform, found, first)
        entry = platform.kernels or entry_point(runner, found)
        patched = []
        for workaround in workarounds:
            if workaround.fits(platform.backend):
                with suppress(PatchFailed):
                    effort = replace(found.effort, fresh=True)
                    if record := runner.record(found.origin, found.symptom, effort, workaround):
                        patched.append((workaround, record))
    ids = [format_id(subject), initial.record.id, id_of(found.minimal)]
    span = history.span(past, platform, ids, found.symptom)
    return Explanation(
        platform=platform,
        given=ids[0],
        diagnosis=found,
        reproduction=reproduction,
        workarounds=tuple(patched),
        span=span,
        trials=runner.trials,
        entry=entry,
        plain=plain,
        reports=_describing(found, [report for report in reports if report.concerns(platform)]),
    )


def _describing(found: Diagnosis, reports: Sequence[Report]) -> tuple[Report, ...]:
    """It must fit the given case too, or a wider fault would pass for it where the two meet."""

    def fits(report: Report, record: Record) -> bool:
        return any(each.fits(report) and _is_of(each, found.symptom) for each in failures(record))

    return tuple(r for r in reports if fits(r, found.record) and fits(r, found.initial.record))


def _is_of(failure: Failure, symptom: Symptom) -> bool:
    shown = failure.shown
    return isinstance(shown, str) or Symptom(shown.output, shown.kind) == symptom


def _fails_last(initial: InitialFailure | Record, steps: Steps) -> bool:
    return isinstance(initial, InitialFailure) and (
        initial.stands_in or seed_of(initial.steps[-1]) == seed_of(steps[-1])
    )
