"""What the journal knows of a failure on this kind of device."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gemmwatch.history.series import differences
from gemmwatch.history.spells import spells
from gemmwatch.journal.storage import Measured, Run
from gemmwatch.records.record import Platform, Record, Status
from gemmwatch.records.severity import severity
from gemmwatch.records.symptom import Symptom
from gemmwatch.records.versions import BuildKind, Order, kind_of, order_of


@dataclass(frozen=True)
class Span:
    """The recorded builds around the unbroken run of those that have the failure."""

    id: str
    """The case whose records these are."""
    first_bad: Run | None
    """None if the run starts with a build that is not recorded: the one being explained."""
    before: tuple[Run, Record] | None
    next_good: Run | None
    confounders: tuple[str, ...]
    """What else changed with the first bad build."""


def on_device(history: Iterable[Measured], platform: Platform) -> list[Measured]:
    def kind(each: Platform) -> tuple[str, ...]:
        patch = each.switches.get("workaround", "")  # only the stock records are looked at
        return each.backend, each.package, each.device, each.kernels, patch

    return [measured for measured in history if kind(measured.run.platform) == kind(platform)]


def causes(history: Sequence[Measured], platform: Platform, id: str) -> tuple[str, ...]:
    """The cases after which this one failed on this build, if it passed alone."""
    here = [measured for measured in history if _is_build(measured.run, platform)]
    latest = sorted(here, key=lambda measured: measured.run.started, reverse=True)
    return next((r.after for measured in latest for r in _stock(measured, id) if r.after), ())


def span(
    history: Sequence[Measured], platform: Platform, ids: Sequence[str], symptom: Symptom
) -> Span | None:
    """Searches the series that have this build, or else all; each has one configuration."""
    series: dict[tuple[object, ...], list[tuple[Run, Record]]] = {}
    for id in dict.fromkeys(ids):
        for measured in history:
            run, records = measured.run, _stock(measured, id)
            if records and (kind := kind_of(run.build, run.depth)) is not BuildKind.LOCAL:
                record = max(records, key=severity)
                key = id, run.machine, run.host, run.setup.label, kind
                series.setdefault(key, []).append((run, record))
    own = [each for each in series.values() if any(_is_build(run, platform) for run, _ in each)]
    longest = sorted(own or series.values(), key=len, reverse=True)
    return next(filter(None, (_span(each, platform, symptom) for each in longest)), None)


def _span(series: list[tuple[Run, Record]], platform: Platform, symptom: Symptom) -> Span | None:
    series = sorted(series, key=lambda item: item[0].order)
    own = next((run for run, _ in series if _is_build(run, platform)), None)
    place = own.order if own else _place(platform, series[0][0])
    if place is None:
        return None

    def is_bad(record: Record) -> bool | None:
        return False if record.status is Status.OK else symptom.shown_by(record) or None

    seen: list[tuple[tuple[Run, Record] | None, bool | None]] = [
        (item, is_bad(item[1])) for item in series
    ]
    end = sum(run.order <= place for run, _ in series)
    earlier, later = seen[:end] if own else [*seen[:end], (None, True)], seen[end:]
    if not earlier[-1][1]:
        return None  # it passed here then, so its passing elsewhere says nothing
    spell = spells([*earlier, *later])[len(spells(earlier)) - 1]
    before = spell.before
    first_bad, first_good = (
        item[0] if item else None for item in (spell.first_bad, spell.first_good)
    )
    also = (
        differences(before[0], first_bad or replace(before[0], platform=platform)) if before else ()
    )
    found = Span(series[0][1].id, first_bad, before, first_good, also)
    return found if found.first_bad or found.before or found.next_good else None


def _place(platform: Platform, other: Run) -> Order | None:
    """The place of a build that is not recorded, if its version puts it in the same series."""
    name = platform.version.partition("+")[0]
    from_source = platform.commit and platform.commit[:7] in platform.version
    if from_source or kind_of(name) is not kind_of(other.build, other.depth):
        return None
    try:
        return order_of(name)
    except ValueError:
        return None


def _is_build(run: Run, platform: Platform) -> bool:
    return (run.platform.version, run.platform.commit) == (platform.version, platform.commit)


def _stock(measured: Measured, id: str) -> list[Record]:
    return [each for each in measured.records.values() if each.id == id and not each.workaround]
