"""A change between two builds, in however many cases it showed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from gemmwatch.history.finding_keys import FindingKey
from gemmwatch.history.series import Snapshot, differences
from gemmwatch.records.severity import Direction


@dataclass(frozen=True)
class Move:
    """What one case did."""

    id: str
    was: str
    now: str
    ratio: float = 1
    """The later time over the earlier."""


@dataclass(frozen=True)
class Change:
    direction: Direction
    """A case that is added is a change only if it fails."""
    finding: FindingKey
    """For a change in speed, only its op is set."""
    before: Snapshot
    after: Snapshot
    confounders: tuple[str, ...]
    """What else differed between the two runs. If anything did, the build is not to blame."""
    sure: bool = True
    """False for a step in time that too few builds have shown, or that a busy machine explains."""
    moves: tuple[Move, ...] = ()
    """The cases that changed, with the best example first."""
    unresolved: int = 0
    """After a fix, how many of the finding's cases still fail or were not measured again."""
    rare: bool = False
    """After a break, whether each failure might have been a pass."""
    earlier: int = 0
    """After a break, how many of the finding's cases had failed on the build before."""
    masked: bool = False
    """After a break, whether all of its cases had crashed or given garbage on the build before."""

    @property
    def breaks(self) -> bool:
        return self.direction in (Direction.BROKEN, Direction.ADDED)

    @property
    def of_speed(self) -> bool:
        return self.direction in (Direction.SLOWER, Direction.FASTER)


def confounders(id: str, before: Snapshot, after: Snapshot) -> tuple[str, ...]:
    return differences(before.origin((id, "")), after.origin((id, "")))


def gather(found: Iterable[tuple[Change, Move]]) -> list[Change]:
    """Joins the cases that changed alike, keeping their order."""
    moves: dict[Change, list[Move]] = {}
    for change, move in found:
        moves.setdefault(change, []).append(move)
    return [replace(change, moves=tuple(each)) for change, each in moves.items()]


def newest_first(changes: Iterable[Change]) -> list[Change]:
    order = list(Direction)
    return sorted(
        changes,
        key=lambda c: (-c.after.place, order.index(c.direction), not c.sure, -len(c.moves)),
    )


_UNDOES = {
    Direction.FIXED: (Direction.BROKEN, Direction.ADDED, Direction.REMOVED, Direction.CHANGED),
    Direction.BROKEN: (Direction.FIXED, Direction.REMOVED),
    Direction.ADDED: (Direction.FIXED, Direction.REMOVED),
    Direction.REMOVED: (Direction.FIXED,),
    Direction.INTERMITTENT: (Direction.FIXED,),
    Direction.SLOWER: (Direction.FASTER,),
    Direction.FASTER: (Direction.SLOWER,),
}


def standing(changes: Sequence[Change]) -> list[Change]:
    """The changes, less the cases in which a later change has undone them."""
    undone: set[tuple[str, Direction, FindingKey | None]] = set()
    kept = []
    for _, group in groupby(newest_first(changes), lambda change: change.after):
        together = list(group)
        for change in together:
            keys = ((change.direction, None), (change.direction, change.finding))
            moves = [m for m in change.moves if not any((m.id, *key) in undone for key in keys)]
            if moves:
                kept.append(replace(change, moves=tuple(moves)))
        undone.update(key for change in together if change.sure for key in _undone_by(change))
    return kept


def _undone_by(change: Change) -> Iterator[tuple[str, Direction, FindingKey | None]]:
    """A fix after which the case still fails undoes only its own finding."""
    for move in change.moves:
        record = change.after.stock(move.id)
        partly = change.direction is Direction.FIXED and record and record.failed
        for direction in _UNDOES.get(change.direction, ()):
            yield move.id, direction, change.finding if partly else None
