"""Where verdicts changed: breaks, fixes, and faults that come and go."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from gemmwatch.history.changes import Change, Move, confounders, gather
from gemmwatch.history.finding_keys import FindingIndex, FindingKey
from gemmwatch.history.series import Snapshot
from gemmwatch.history.spells import spells
from gemmwatch.history.verdicts import Strips
from gemmwatch.records.record import Crash, Record, Status
from gemmwatch.records.severity import Direction, describe, direction, is_broken, severity

SETTLED = 5
"""The builds in a row after which a verdict is no longer put down to chance."""
_STRAYS = 3  # times the cases of an episode; more than that at once is a change of its own
_COMES_AND_GOES = "comes and goes from build to build"


def unsteady(failed: Sequence[bool], rare: Sequence[bool]) -> list[range]:
    """The stretches in which a case came and went, each from a failure to the last flip.

    A fix that is reverted, or a break that is, flips twice and is no chance. Three flips in quick
    succession are, and so is a short spell of failures that each might have passed.
    """
    flips = [
        at for each in spells(enumerate(failed)) for at in (each.first_bad, each.first_good) if at
    ]
    clusters: list[list[int]] = []
    for at in flips:
        if clusters and at - clusters[-1][-1] < SETTLED:
            clusters[-1].append(at)
        else:
            clusters.append([at])
    found = []
    for cluster in clusters:
        first, last = cluster[0], cluster[-1]
        start = 0 if failed[0] and first == flips[0] and first < SETTLED else first
        spell = [rare[at] for at in range(start, last) if failed[at]]
        if len(cluster) >= 3 or (spell and all(spell)):
            found.append(range(start, last + 1))
    return found


def verdict_changes(
    snapshots: Sequence[Snapshot], index: FindingIndex, strips: Strips
) -> list[Change]:
    ids = sorted({id for each in snapshots for id in index.of(each)})
    changes = gather(pair for id in ids for pair in _of_case(id, snapshots, index, strips))
    chance: dict[FindingKey, list[Change]] = {}
    for change in changes:
        if change.direction is Direction.INTERMITTENT:
            chance.setdefault(change.finding, []).append(change)
    steady, stray = [], []
    for change in changes:
        if change.direction is Direction.INTERMITTENT:
            stray.append(change)
        elif _is_stray(change, chance.get(change.finding, ())):
            stray.append(_by_chance(change))
        else:
            steady.append(_qualified(change, strips))
    ranked = (_best_first(change, index) for change in (*steady, *_episodes(stray)))
    return [*ranked, *gather(_losses(snapshots))]


def _best_first(change: Change, index: FindingIndex) -> Change:
    """An episode's example must fail on its last build, where the next command runs it."""

    def rank(move: Move) -> tuple[object, ...]:
        stale = change.direction is Direction.INTERMITTENT and move.id not in index.of(change.after)
        return stale, index.example_rank(change.finding, move.id, change.before, change.after)

    return replace(change, moves=tuple(sorted(change.moves, key=rank)))


def _losses(snapshots: Sequence[Snapshot]) -> Iterator[tuple[Change, Move]]:
    """Cases that stop running, and their return. Those that never ran are not followed."""
    unsupported = set[str]().union(*(each.unsupported for each in snapshots))
    ran = {id for each in snapshots for id in unsupported - each.unsupported if each.stock(id)}
    for id in sorted(ran):
        seen = [(each, r) for each in snapshots if (r := each.stock(id)) and not r.infra]
        for spell in spells(enumerate(id in each.unsupported for each, _ in seen)):
            if spell.before is None:
                continue
            for at, way in (
                (spell.first_bad, Direction.REMOVED),
                (spell.first_good, Direction.FIXED),
            ):
                if at and not seen[at][1].failed:
                    (before, was), (after, now) = seen[at - 1 : at + 1]
                    finding = FindingKey(now.op, "", "cases no longer run")
                    change = Change(way, finding, before, after, confounders(id, before, after))
                    yield change, Move(id, describe(was), describe(now))


def _by_chance(change: Change) -> Change:
    shown = change.before if change.direction is Direction.FIXED else change.after
    moves = tuple(Move(move.id, "", _COMES_AND_GOES) for move in change.moves)
    return Change(Direction.INTERMITTENT, change.finding, shown, shown, (), moves=moves)


def _is_stray(change: Change, episodes: Iterable[Change]) -> bool:
    """A few more cases that flip while their finding comes and goes are more of the same."""
    return change.direction is not Direction.CHANGED and any(
        episode.before.place - SETTLED < change.after.place < episode.after.place + SETTLED
        and len(change.moves) <= _STRAYS * len(episode.moves)
        for episode in episodes
    )


def _of_case(
    id: str, snapshots: Sequence[Snapshot], index: FindingIndex, strips: Strips
) -> Iterator[tuple[Change, Move]]:
    seen = [(snapshot, record) for snapshot in snapshots if (record := snapshot.stock(id))]
    named = [index.of(snapshot).get(id, ()) for snapshot, _ in seen]
    rare = [
        any(strips[finding][snapshot].rare for finding in each)
        for (snapshot, _), each in zip(seen, named, strict=True)
    ]
    stretches = unsteady([record.failed for _, record in seen], rare)
    for stretch in stretches:
        failing = [at for at in stretch if named[at]]
        first, last = seen[failing[0]][0], seen[failing[-1]][0]
        change = Change(Direction.INTERMITTENT, named[failing[-1]][0], first, last, ())
        yield change, Move(id, "", _COMES_AND_GOES)

    by_chance = {at for stretch in stretches for at in stretch}
    for at in range(1, len(seen)):
        (before, was), (after, now) = seen[at - 1], seen[at]
        if was is now or at in by_chance or not (named[at - 1] or named[at]):
            continue
        for way, finding in _ways(id, before, after, index):
            change = Change(way, finding, before, after, confounders(id, before, after))
            yield change, Move(id, describe(was), describe(now))


def _ways(
    id: str, before: Snapshot, after: Snapshot, index: FindingIndex
) -> list[tuple[Direction, FindingKey]]:
    """Which findings of a case came and went. One that replaces another gives a change for each."""
    was, now = before.stock(id), after.stock(id)
    assert was and now
    earlier, later = (index.of(snapshot).get(id, ()) for snapshot in (before, after))
    way = direction(was, now)
    if way is None or way is Direction.REMOVED:
        return []
    if not (was.failed and now.failed):
        return [(way, finding) for finding in later or earlier]
    gone = [
        finding
        for finding in earlier
        if finding not in later
        and all(symptom.judge(now) is False for symptom in index.symptoms(finding, was))
    ]
    came = [
        finding
        for finding in later
        if finding not in earlier
        and not all(symptom.shown_by(was) for symptom in index.symptoms(finding, now))
    ]
    old = {"", *(report.name for report in index.expected(before))}
    if _may_be_one_fault(was, now) and any(finding.report in old for finding in later):
        gone, came = [], []
    came = came or (list(later) if is_broken(was, now) else [])
    found = [(Direction.FIXED, each) for each in gone] + [(Direction.BROKEN, each) for each in came]
    return found or [(Direction.CHANGED, finding) for finding in earlier]


def _may_be_one_fault(*records: Record) -> bool:
    """A kernel that corrupts memory is wrong, dies or hangs by chance. It does not raise."""
    died = any(r.status is Status.CRASHED and r.crash is not Crash.RAISED for r in records)
    return died and all(severity(record).is_garbage for record in records)


def _qualified(change: Change, strips: Strips) -> Change:
    mark = strips[change.finding][change.after]
    if change.direction is Direction.FIXED:
        return replace(change, unresolved=mark.unresolved)
    earlier = strips[change.finding][change.before].failed
    records = (change.before.stock(move.id) for move in change.moves)
    masked = not earlier and all(record and severity(record).is_garbage for record in records)
    return replace(change, rare=mark.rare, earlier=earlier, masked=masked)


def _episodes(changes: list[Change]) -> Iterator[Change]:
    """A rare fault strikes another case each night, so a finding's stretches are joined."""
    ordered = sorted(changes, key=lambda change: (change.finding, change.before.place))
    for _, (episode, *later) in groupby(ordered, lambda change: change.finding):
        for change in later:
            if change.before.place - episode.after.place > SETTLED:
                yield episode
                episode = change
                continue
            last = max(episode, change, key=lambda each: each.after.place)
            moves = {move.id: move for move in (*last.moves, *episode.moves, *change.moves)}
            episode = replace(episode, after=last.after, moves=tuple(moves.values()))
        yield episode
