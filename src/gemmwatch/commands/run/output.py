"""What a run has to say of speed, beyond its table of times."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gemmwatch.history.changes import Change, Move
from gemmwatch.history.finding_keys import FindingKey
from gemmwatch.history.series import Snapshot
from gemmwatch.ops.ids import last_case
from gemmwatch.output.history import change_text
from gemmwatch.output.terminal import Note
from gemmwatch.records.record import Record, Retest, Timing
from gemmwatch.records.severity import Direction
from gemmwatch.runner.outcome import Outcome
from gemmwatch.stats.ratios import Speed

_FAR_BELOW = 0.05  # torch's bf16 on a CPU without instructions for it still reaches a tenth


def notes(outcome: Outcome, series: Sequence[Snapshot]) -> list[Note]:
    """`series` ends in this build. It is needed only if a case is slower."""
    records = [*outcome.records, *outcome.variants]
    timed = [(record, record.timing) for record in records if record.timing]
    return [*_retests(outcome, series), *_disturbed(timed), *_far_below(timed), *_costs(records)]


def _retests(outcome: Outcome, series: Sequence[Snapshot]) -> Iterator[Note]:
    groups: dict[tuple[Speed, str, bool], list[tuple[Record, Retest]]] = defaultdict(list)
    for record in outcome.records:
        for retest in record.retests:
            if retest.speed is not Speed.SAME:
                groups[retest.speed, retest.build, retest.live].append((record, retest))
    for (speed, build, live), members in groups.items():
        members.sort(key=lambda each: each[1].ratio.value, reverse=speed is not Speed.FASTER)
        record, retest = members[0]
        how = "timed side by side" if live else "by its recorded times, since it cannot run"
        lines = [f"takes {retest.ratio} as long as on {build}, {how}"]
        if speed is Speed.SLOWER:
            lines += [f"and {other.id}: {its.ratio}" for other, its in members[1:]]
            lines.append(_next_step(record, build, series))
        style = {Speed.SLOWER: "bold red", Speed.FASTER: "bold green"}.get(speed, "bold yellow")
        yield Note(speed.upper(), style, [each for each, _ in members], lines)


def _next_step(record: Record, build: str, series: Sequence[Snapshot]) -> str:
    """The command that `status` and the board give for it."""
    finding, moves = FindingKey(record.op, "", ""), (Move(record.id, "", ""),)
    for before in (snapshot for snapshot in series if snapshot.build == build):
        change = Change(Direction.SLOWER, finding, before, series[-1], (), moves=moves)
        for command in change_text(change).commands:
            return f"next: {command}"
    return (
        "no build between the two is known; with commits from a host's repository, "
        "`gemmwatch bisect git:A git:B --speed` narrows it down"
    )


def _disturbed(timed: list[tuple[Record, Timing]]) -> Iterator[Note]:
    groups = defaultdict(list)
    for record, timing in timed:
        if timing.disturbed:
            groups[timing.disturbed].append(record)
    for cause, members in groups.items():
        text = f"disturbed ({cause}), so it is in no trend; the same command takes it again"
        yield Note("NOISY", "bold yellow", members, [text])


def _far_below(timed: list[tuple[Record, Timing]]) -> Iterator[Note]:
    """The worst of each op and dtype. An emulated case is slow by design."""
    groups = defaultdict(list)
    for record, timing in sorted(timed, key=lambda each: each[1].roofline or 1):
        at_best = (timing.roofline or 1) * timing.median / min(timing.samples)
        if at_best < _FAR_BELOW and not record.emulated:
            groups[record.op, last_case(record.id).dtype, record.workaround].append(
                (record, timing)
            )
    for (_, _, workaround), members in groups.items():
        timing = members[0][1]
        text = f"reaches {100 * (timing.roofline or 0):.2g}% of this device's roofline"
        text += f" with {workaround}" if workaround else ""
        text += f", which is set by {timing.bottleneck}"
        yield Note("SLOW", "bold yellow", [record for record, _ in members], [text])


def _costs(records: Sequence[Record]) -> Iterator[Note]:
    for record in records:
        if record.cost:
            text = f"with {record.workaround} it takes {record.cost} as long as the stock kernel"
            yield Note("COST", "bold", [record], [text])
