"""The journal as series: what one machine measured on one kind of a host's builds."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from itertools import chain, pairwise

from gemmwatch.journal.batches import Batch
from gemmwatch.journal.storage import Entry, Run
from gemmwatch.records.record import Key, Record, Role, Status
from gemmwatch.records.severity import weight
from gemmwatch.records.versions import BuildKind, Order, date_in, kind_of

Variant = tuple[str, str]
"""A case's id and a workaround's name, which is empty for the stock kernel."""

_STOPPED_AFTER = {
    BuildKind.NIGHTLY: timedelta(days=3),
    BuildKind.COMMIT: timedelta(days=3),
    BuildKind.RELEASE: timedelta(days=120),  # a run records nothing until there is a new release
}


def conditions(run: Run) -> dict[str, str]:
    """What can move a result, and is not the build's doing."""
    platform = run.platform
    return {
        "configuration": run.setup.label,
        "device": platform.device,
        "driver": platform.driver,
        "OS": platform.os,
    }


def differences(before: Run, after: Run) -> tuple[str, ...]:
    earlier = conditions(before)
    found = tuple(name for name, value in conditions(after).items() if value != earlier[name])
    # A library that only one of the two has loaded is the build's own choice.
    shared = before.system.keys() & after.system.keys()
    if any(before.system[name] != after.system[name] for name in shared):
        return (*found, "system's libraries or CPU features")
    return found


@dataclass(frozen=True)
class Contents:
    records: dict[Variant, Record]
    origins: dict[Variant, Run]
    whole: frozenset[str]
    """The ops whose sweeps and scans ran to their end on the stock kernels."""
    scanned: tuple[Batch, ...]
    """The cases that the scan found right on the stock kernels. They are not among `records`."""
    left_out: dict[str, int]
    """By op, how many cases the scan had no time or memory for."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One build of a series. Its files are read when its records are first asked for."""

    place: int
    entries: tuple[Entry, ...]
    gap: int
    """How many builds just before it this machine is known to have missed."""

    @cached_property
    def run(self) -> Run:
        """The run that measured the most on this build."""
        return max(reversed(self.entries), key=lambda entry: entry.size).run

    @property
    def build(self) -> str:
        return self.run.build

    @property
    def date(self) -> str:
        return self.run.dated[:10]

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries)

    @property
    def records(self) -> dict[Variant, Record]:
        return self._contents.records

    @property
    def whole(self) -> frozenset[str]:
        return self._contents.whole

    def stock(self, id: str) -> Record | None:
        if record := self._contents.records.get((id, "")):
            return record
        if id not in self._passed:
            return None
        return next(replace(b.shared, id=id) for b in self._contents.scanned if id in b.ids)

    def scanned(self, op: str) -> frozenset[str]:
        """The ids of the cases that the scan found right."""
        return _ids(*(batch for batch in self._contents.scanned if batch.shared.op == op))

    def left_out(self, op: str) -> int:
        return self._contents.left_out.get(op, 0)

    def origin(self, variant: Variant) -> Run:
        """A case may have been measured months after the others, under another driver."""
        return self._contents.origins.get(variant, self.run)

    @cached_property
    def by_op(self) -> dict[str, list[Record]]:
        """The stock kernels' records."""
        found = defaultdict(list)
        for record in self.records.values():
            if not record.workaround:
                found[record.op].append(record)
        return dict(found)

    @cached_property
    def unsupported(self) -> set[str]:
        """The ids of the cases that the stock kernels cannot run."""
        records = chain.from_iterable(self.by_op.values())
        return {record.id for record in records if record.status is Status.UNSUPPORTED}

    @cached_property
    def _passed(self) -> frozenset[str]:
        return _ids(*self._contents.scanned)

    @cached_property
    def _contents(self) -> Contents:
        """A later configuration replaces the cases that it measured, and each op that it swept.

        A time outlasts a change of the judge, unless its case is timed again or fails.
        """
        by_label: dict[str, list[Entry]] = {}
        for entry in self.entries:
            label = entry.run.setup.label
            by_label[label] = [*by_label.pop(label, ()), entry]
        found, *later = map(_under_one_configuration, by_label.values())
        for new in later:
            kept = {
                variant: old for variant, old in found.records.items() if old.op not in new.whole
            }
            records = kept | new.records
            times = {
                variant: old
                for variant, old in found.records.items()
                if old.timing and not old.failed and not _has_news(records.get(variant))
            }
            scanned = [batch for batch in found.scanned if batch.shared.op not in new.whole]
            found = Contents(
                records | times,
                found.origins | {v: run for v, run in new.origins.items() if v not in times},
                found.whole | new.whole,
                (*scanned, *new.scanned),
                found.left_out | new.left_out,
            )
        return found


def _has_news(record: Record | None) -> bool:
    return bool(record and (record.timing or record.status is not Status.OK))


def _under_one_configuration(entries: list[Entry]) -> Contents:
    latest: dict[Key, tuple[Record, Run]] = {}
    last_sweeps: dict[str, set[str]] = {}
    scans: dict[str, list[Batch]] = {}
    for entry in entries:
        run = entry.run
        sweeps = defaultdict(set, {op: set(names) for op, names in run.planned.items()})
        for batch in (batch for batch in entry.batches if not batch.shared.workaround):
            scans.setdefault(batch.shared.sweep, []).append(batch)
            sweeps[batch.shared.op].add(batch.shared.sweep)
            for key in [key for key in latest if key[1] is Role.SCAN and key[0] in batch.ids]:
                del latest[key]
        for record in entry.records:
            latest[record.key] = record, run
            if record.sweep and not record.workaround:
                sweeps[record.op].add(record.sweep)
        last_sweeps |= sweeps

    records: dict[Variant, Record] = {}
    origins: dict[Variant, Run] = {}
    for record, run in latest.values():
        variant = record.id, record.workaround
        if variant not in records or weight(record) >= weight(records[variant]):
            records[variant], origins[variant] = record, run
    done = Counter(sweep for _, _, sweep, workaround in latest if not workaround)
    left_out: Counter[str] = Counter()
    for sweep, batches in scans.items():
        checked = frozenset(id for id, _, name, patch in latest if name == sweep and not patch)
        done[sweep] = _count(checked, *batches)
        judged = _count(checked, *(batch for batch in batches if not batch.shared.left_out))
        left_out[batches[0].shared.op] += done[sweep] - judged
    passed = (
        batch for each in scans.values() for batch in each if batch.shared.status is Status.OK
    )
    whole = (op for op, names in last_sweeps.items() if all(is_finished(s, done[s]) for s in names))
    return Contents(records, origins, frozenset(whole), tuple(passed), left_out)


@lru_cache(maxsize=256)  # one build after another has the very same batches
def _count(checked: frozenset[str], *batches: Batch) -> int:
    return len(checked | _ids(*batches))


@lru_cache(maxsize=256)
def _ids(*batches: Batch) -> frozenset[str]:
    return frozenset[str]().union(*(batch.ids for batch in batches))


def is_finished(sweep: str, measured: int) -> bool:
    return measured == int(sweep.partition("-")[0])


@dataclass(frozen=True, eq=False)
class Series:
    machine: str
    host: str
    package: str
    kind: BuildKind
    snapshots: tuple[Snapshot, ...]
    """Oldest first."""
    behind: int
    """How many newer builds other machines have measured."""

    @property
    def name(self) -> str:
        return f"{self.machine}/{self.host}/{self.package}/{self.kind}"

    @property
    def reported(self) -> datetime:
        """When its newest build was first measured. Going back over old builds is no report."""
        return datetime.fromisoformat(self.snapshots[-1].entries[0].run.started).astimezone()

    @property
    def overdue(self) -> datetime | None:
        """The time after which the series counts as having stopped reporting."""
        return self.reported + _STOPPED_AFTER[self.kind] if self.kind in _STOPPED_AFTER else None


def series_of(entries: Iterable[Entry]) -> list[Series]:
    """The entries must be in the order of their start. No records are read."""
    grouped: dict[tuple[str, str, str, BuildKind], dict[str, list[Entry]]] = defaultdict(dict)
    anywhere: dict[tuple[str, str, BuildKind], dict[str, Order]] = defaultdict(dict)
    for entry in entries:
        run = entry.run
        source = run.host, run.platform.package, kind_of(run.build, run.depth)
        grouped[(run.machine, *source)].setdefault(run.build, []).append(entry)
        anywhere[source].setdefault(run.build, run.order)

    all_series = []
    for (machine, host, package, kind), builds in sorted(grouped.items()):
        ordered = sorted(builds.values(), key=lambda entries: entries[0].run.order)
        runs = [entries[0].run for entries in ordered]
        known = [] if kind is BuildKind.LOCAL else sorted(anywhere[host, package, kind].values())
        gaps = [0, *(_missed(*pair, known) for pair in pairwise(runs))]
        snapshots = (Snapshot(at, tuple(each), gaps[at]) for at, each in enumerate(ordered))
        behind = len(known) - bisect_right(known, runs[-1].order)
        all_series.append(Series(machine, host, package, kind, tuple(snapshots), behind))
    return all_series


def _missed(before: Run, after: Run, known: list[Order]) -> int:
    """Nights and commits can be counted. A release is known only if some machine measured it."""
    first, last = date_in(before.build), date_in(after.build)
    nightly = kind_of(after.build, after.depth) is BuildKind.NIGHTLY
    nights = (last - first).days if nightly and first and last else 0
    elsewhere = bisect_left(known, after.order) - bisect_right(known, before.order)
    return max(0, nights - 1, after.depth - before.depth - 1, elsewhere)
