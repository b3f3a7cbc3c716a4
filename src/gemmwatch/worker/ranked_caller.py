"""Make each call of a check on several ranks, and bring every rank's outputs back."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from gemmwatch.backends.backend import Backend
from gemmwatch.checks.caller import Caller, Loaded, Result
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import Case
from gemmwatch.ops.probe import Probe
from gemmwatch.oracle.formats import Array
from gemmwatch.worker.patching import Patch
from gemmwatch.worker.rank_group import RankGroup

_groups: dict[int, RankGroup | Unsupported] = {}  # by size; each is started once, if it lasts
_keys = count()


def caller_for(
    case: Case, backend: Backend, beat: Callable[[], None], derives: bool, patch: Patch
) -> Caller:
    if case.ranks == 1:
        return Caller(backend, beat, derives)
    group = _groups.get(case.ranks)
    if group is None or (isinstance(group, RankGroup) and not group.alive):
        try:
            group = RankGroup(case.ranks, backend.device.name, patch.path, beat)
        except Unsupported as reason:
            group = reason
        _groups[case.ranks] = group
    if isinstance(group, Unsupported):
        raise group
    return _RankedCaller(backend, beat, derives=False, group=group, patch=patch)


def end_ranks() -> None:
    """Each holds a framework's memory. A later case that needs them starts them anew."""
    for size, group in list(_groups.items()):
        if isinstance(group, RankGroup):
            group.close()
            del _groups[size]


class _OnRanks(Loaded):
    def __init__(self, group: RankGroup, probe: Probe, guarded: bool) -> None:
        self.probe, self.key, self._group = probe, next(_keys), group
        dropped, group.dropped[:] = [*group.dropped], []
        group.ask("load", self.key, probe, guarded, dropped)
        weakref.finalize(self, group.dropped.append, self.key)

    def update(self, probe: Probe) -> None:
        self.probe = probe
        self._group.ask("update", self.key, probe)

    def digest(self) -> str:
        return str(self._group.ask("digest", self.key)[0])


@dataclass(frozen=True, kw_only=True)
class _RankedCaller(Caller):
    group: RankGroup
    patch: Patch

    def load(self, probe: Probe, guarded: bool = False) -> Loaded:
        return _OnRanks(self.group, probe, guarded)

    def watch(self, result: Result) -> Callable[[], list[str]]:
        self.group.ask("watch")
        return lambda: sorted({name for names in self.group.ask("overwritten") for name in names})

    def call(self, loaded: Loaded, training: bool = True, strict: bool = False) -> Result:
        """Where ranks disagree, `arrays` has the version that the fewest of them hold."""
        assert isinstance(loaded, _OnRanks)
        self.beat()
        results, idle = zip(*self.group.ask("call", loaded.key, training, strict), strict=True)
        self.beat()
        self.patch.idle &= all(idle)
        found = {n: _versions([each.arrays[n] for each in results]) for n in results[0].arrays}
        changed = sorted({name for each in results for name in each.changed_inputs})
        copies = {name: versions for name, versions in found.items() if len(versions) > 1}
        return Result({}, {name: each[0][1] for name, each in found.items()}, changed, copies)


def _versions(arrays: list[Array | None]) -> list[tuple[tuple[int, ...], Array | None]]:
    holders: dict[object, list[int]] = {}
    for rank, array in enumerate(arrays):
        key = None if array is None else (array.shape, array.dtype, array.tobytes())
        holders.setdefault(key, []).append(rank)
    return [(tuple(ranks), arrays[ranks[0]]) for ranks in sorted(holders.values(), key=len)]
