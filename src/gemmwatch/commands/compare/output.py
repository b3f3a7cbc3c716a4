"""A comparison as text, as Markdown and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from gemmwatch.commands.compare.comparison import Comparison, Pair
from gemmwatch.output import markdown, wording
from gemmwatch.output.tables import aligned
from gemmwatch.records.record import Status
from gemmwatch.records.severity import Direction, describe
from gemmwatch.suite.findings import size
from gemmwatch.words import duration

Table = list[list[str]]
"""The first row is the heading, and the last column the case."""


def as_text(comparison: Comparison) -> str:
    return _render(
        comparison, "", lambda rows: aligned(rows, left=range(len(rows[0]))), untimed=True
    )


def as_markdown(comparison: Comparison) -> str:
    def table(rows: Table) -> list[str]:
        body = ([*row[:-1], markdown.code(row[-1])] for row in rows[1:])
        return ["", markdown.table(rows[0], body)]

    return _render(comparison, "### ", table, untimed=False)


def as_json(comparison: Comparison) -> dict[str, Any]:
    """`cases` holds those whose speed was asked for, and `changes` any whose verdict differs."""

    def entry(pair: Pair) -> dict[str, Any]:
        ratio = pair.ratio
        return {
            "id": pair.after.id,
            "emulated": pair.before.emulated or pair.after.emulated,
            "before": describe(pair.before),
            "after": describe(pair.after),
            "errors": pair.errors,
            "speed": pair.speed,
            "ratio": ratio and ratio.value,
            "interval": ratio and [ratio.low, ratio.high],
            "seconds": ratio and ratio.seconds,
        }

    return {
        "before": comparison.names[0],
        "after": comparison.names[1],
        "backends": [
            each.backend
            for each in (comparison.first_platform or comparison.platform, comparison.platform)
        ],
        "cases": [entry(pair) for pair in comparison.pairs if pair.timed],
        "changes": [entry(pair) for pair in comparison.pairs if pair.change],
    }


def _render(
    comparison: Comparison, mark: str, table: Callable[[Table], list[str]], untimed: bool
) -> str:
    """`untimed` keeps the rows of speed that have no ratio."""
    (before, after), platform = comparison.names, comparison.platform
    lines = [f"{platform.package} {before} → {after} on {platform.device} ({platform.backend})"]
    if other := comparison.first_platform:
        lines = [f"{wording.heading(other)} → {wording.heading(platform)}"]
        before, after = other.backend, platform.backend
    timed = [
        pair
        for pair in comparison.pairs
        if pair.timed and pair.after.status is not Status.UNSUPPORTED
    ]
    for title, empty, heading, rows in (
        (
            "Status",
            "No change.",
            ["change", before, after, "cases", "smallest case"],
            _statuses(comparison),
        ),
        (
            "Accuracy, as error over that of rounding",
            "No change.",
            [before, after, "case"],
            _accuracies(timed),
        ),
        (
            "Speed",
            "Nothing was timed.",
            ["verdict", "time ratio", before, after, "case"],
            [_speed(pair) for pair in timed if pair.ratio or untimed],
        ),
    ):
        lines += ["", mark + title, *(table([heading, *rows]) if rows else [empty])]
    speeds = Counter(pair.speed for pair in timed)
    summary = [f"{count} {speed}" for speed, count in speeds.most_common()]
    changed = sum(1 for pair in comparison.pairs if pair.change)
    verdicts = f"{changed:,} of {wording.count(len(comparison.pairs), 'verdict')} changed"
    return "\n".join([*lines, "", f"{verdicts}; speed: {', '.join(summary) or 'none timed'}."])


def _statuses(comparison: Comparison) -> Table:
    """Changes, worst first, and then what fails on both sides."""
    groups: dict[tuple[str, ...], list[Pair]] = defaultdict(list)
    for pair in comparison.pairs:
        if pair.change or pair.after.failed:
            how = pair.change or "still"
            groups[how, describe(pair.before), describe(pair.after), pair.after.op].append(pair)
    order = [*Direction, "still"]
    return [
        [*key[:3], f"{len(pairs):,}", wording.label(min((p.after for p in pairs), key=size))]
        for key, pairs in sorted(groups.items(), key=lambda g: (order.index(g[0][0]), -len(g[1])))
    ]


def _accuracies(timed: list[Pair]) -> Table:
    return [
        [*(f"{error:.3g}" for error in pair.errors), wording.label(pair.after)]
        for pair in timed
        if pair.errors and pair.accuracy_moved
    ]


def _speed(pair: Pair) -> list[str]:
    if pair.ratio:
        cells = [str(pair.ratio), *map(duration, pair.ratio.seconds)]
    else:
        cells = ["not timed", pair.before.status, pair.after.status]
    return [pair.speed, *cells, wording.label(pair.after)]
