"""Each series' newest build, op by op, and what has changed lately."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gemmwatch.history.changes import Change, standing
from gemmwatch.history.finding_keys import FindingIndex, FindingKey
from gemmwatch.history.flips import SETTLED, verdict_changes
from gemmwatch.history.series import Series, Snapshot
from gemmwatch.history.steps import HELD, Timed, is_noisy, speed_changes, timed_points
from gemmwatch.history.verdicts import (
    Strips,
    Verdict,
    of_case,
    of_op,
    runs,
    strips_of,
)
from gemmwatch.ops.op_table import OPS
from gemmwatch.records.record import Status
from gemmwatch.records.severity import Direction
from gemmwatch.records.versions import BuildKind

RECENT = 7
"""A change is news for this many builds."""
_WELCOME = (Direction.FIXED, Direction.FASTER)
_CONTEXT = 30  # the full builds, a month of nightlies, that are read to tell news from noise


@dataclass(frozen=True)
class OpSummary:
    """One op on a series' newest build."""

    op: str
    verdict: Verdict
    cases: int
    """The number of cases that could run."""
    failed: Counter[Verdict]
    emulated: bool
    whole: bool
    findings: tuple[FindingKey, ...]
    unchecked: tuple[FindingKey, ...]
    """Findings of earlier builds that this one has neither shown nor cleared."""
    last_whole: Snapshot | None
    timed: bool
    comparable: bool
    """Whether enough builds have timed it to call its speed steady."""
    noisy: bool
    steps: tuple[Change, ...]


@dataclass(frozen=True)
class Shown:
    """A finding that is not cleared, as the last build that showed it had it."""

    finding: FindingKey
    snapshot: Snapshot
    verdict: Verdict
    urgency: int
    ids: tuple[str, ...]
    """Its cases, with the best example first."""


def _open_findings(newest: Snapshot, strips: Strips, index: FindingIndex) -> list[Shown]:
    """The most urgent first. Among equals, those that no report expects, and then the widest."""
    found = []
    for finding, strip in strips.items():
        if strip[newest].unresolved:
            last = next(snapshot for snapshot in reversed(strip) if strip[snapshot].failed)
            ids = index.examples(finding, last)
            found.append(Shown(finding, last, strip[last].verdict, strip[last].urgency, ids))
    return sorted(
        found, key=lambda each: (-each.urgency, bool(each.finding.report), -len(each.ids))
    )


@dataclass(frozen=True)
class Summary:
    series: Series
    window: tuple[Snapshot, ...]
    """The builds that it rests on, up to the newest."""
    recent: int
    """The place of the oldest build whose changes are news."""
    steps: tuple[Change, ...]
    """All recent changes in speed, those since undone included."""
    news: tuple[Change, ...]
    cells: dict[str, OpSummary]
    """An op that none of these builds could run has none."""
    shown: tuple[Shown, ...]

    @property
    def newest(self) -> Snapshot:
        return self.window[-1]


def summarise(series: Series, index: FindingIndex) -> Summary:
    """It reads only the newest builds, so it costs the same however long the history."""
    window = _window(series.snapshots)
    swept = [snapshot.place for snapshot in window if snapshot.whole]
    recent = min([window[-1].place - RECENT + 1, *swept[-1:]])
    strips = strips_of(window, index)
    changes = [
        *verdict_changes(window, index, strips),
        *speed_changes(window, earlier=series.snapshots),
    ]
    changes = [change for change in changes if change.after.place >= recent]
    news = [change for change in standing(changes) if _is_news(change)]
    steps = tuple(change for change in changes if change.of_speed)
    points = timed_points(window)
    cells = {op: _cell(op, window, strips, news, standing(steps), points) for op in ops_of(window)}
    shown = tuple(_open_findings(window[-1], strips, index))
    return Summary(series, window, recent, steps, tuple(news), cells, shown)


def _is_news(change: Change) -> bool:
    """An unsure slowdown is worth a comparison, but an unsure gain can wait."""
    unsure_gain = change.direction is Direction.FASTER and not change.sure
    return change.direction is not Direction.CHANGED and not unsure_gain


def ordered(ops: set[str]) -> list[str]:
    return [*(op for op in OPS if op in ops), *sorted(ops - OPS.keys())]


def ops_of(snapshots: Sequence[Snapshot]) -> list[str]:
    """The ops that ran on any of these builds."""
    tried = {op for snapshot in snapshots for op in snapshot.by_op}
    return ordered({op for op in tried if any(runs(snapshot, op) for snapshot in snapshots)})


def main_summaries(summaries: Sequence[Summary]) -> list[Summary]:
    """The worst first, without those that a bisection or a local build left beside a main one."""

    def is_main(summary: Summary) -> bool:
        swept = summary.newest.whole and summary.series.kind is not BuildKind.LOCAL
        return bool(swept) or summary.series.kind in (BuildKind.RELEASE, BuildKind.NIGHTLY)

    served = {(each.series.machine, each.series.host) for each in summaries if is_main(each)}
    kept = (s for s in summaries if is_main(s) or (s.series.machine, s.series.host) not in served)
    return sorted(kept, key=_trouble, reverse=True)


def _trouble(summary: Summary) -> tuple[object, ...]:
    worst = [(each.urgency, not each.finding.report) for each in summary.shown[:1]]
    worse = any(change.sure and change.direction not in _WELCOME for change in summary.news)
    return worst, worse, any(cell.verdict is not Verdict.RIGHT for cell in summary.cells.values())


def _window(snapshots: tuple[Snapshot, ...]) -> tuple[Snapshot, ...]:
    """A build with only a few cases, going by the size of its files, does not use up the window."""
    largest = max(snapshot.size for snapshot in snapshots)
    full = [snapshot.place for snapshot in snapshots if 4 * snapshot.size >= largest]
    return snapshots[full[-_CONTEXT] if len(full) > _CONTEXT else 0 :]


def _cell(
    op: str,
    window: Sequence[Snapshot],
    strips: Strips,
    news: list[Change],
    steps: list[Change],
    points: dict[str, list[Timed]],
) -> OpSummary:
    newest, changes = window[-1], [change for change in news if change.finding.op == op]
    records = [r for r in newest.by_op.get(op, ()) if r.status is not Status.UNSUPPORTED]
    marks = {finding: strip[newest] for finding, strip in strips.items() if finding.op == op}
    timed = [record.id for record in records if record.timing and not record.failed]
    lasting = [points[id][-RECENT:] for id in timed if len(points[id]) >= HELD]
    verdict = of_op(newest, op)
    if verdict is Verdict.RIGHT and any(is_unsettled(change, newest) for change in changes):
        verdict = Verdict.INTERMITTENT
    return OpSummary(
        op=op,
        verdict=verdict,
        cases=len(records),
        failed=Counter(of_case(record) for record in records if record.failed),
        emulated=any(record.emulated for record in records),
        whole=op in newest.whole,
        findings=tuple(finding for finding, mark in marks.items() if mark.failed),
        unchecked=tuple(t for t, mark in marks.items() if mark.unresolved and not mark.failed),
        last_whole=next((snapshot for snapshot in reversed(window) if op in snapshot.whole), None),
        timed=bool(timed),
        comparable=bool(lasting),
        noisy=2 * sum(map(is_noisy, lasting)) > len(lasting),
        steps=tuple(change for change in steps if change.finding.op == op),
    )


def is_unsettled(change: Change, snapshot: Snapshot) -> bool:
    """Whether a pass on this build may be the luck of an intermittent fault."""
    within = change.before.place <= snapshot.place < change.after.place + SETTLED
    return change.direction is Direction.INTERMITTENT and within
