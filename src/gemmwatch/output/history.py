"""Cells and changes as sentences, for the board and `gemmwatch status` alike."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from gemmwatch.builds.upstream import compare_url
from gemmwatch.devices.machine import machine_name
from gemmwatch.history.changes import Change
from gemmwatch.history.overview import OpSummary, Summary
from gemmwatch.history.series import Series
from gemmwatch.history.verdicts import Verdict, of_op
from gemmwatch.journal.storage import Run
from gemmwatch.output.wording import confounded, count, tagged
from gemmwatch.records.severity import Direction
from gemmwatch.records.versions import BuildKind, kind_of

NO_RESULTS = (
    "There are no results yet; `gemmwatch run --host cpu`, or `nox -s bench-cpu`, records some."
)

VERDICTS = {
    Verdict.WRONG: ("✕", "Wrong"),
    Verdict.CRASHED: ("!", "Crashes"),
    Verdict.IMPRECISE: ("≈", "Imprecise"),
    Verdict.INTERMITTENT: ("?", "Intermittent"),
    Verdict.MASKED: ("·", "Fails otherwise"),
    Verdict.PARTIAL: ("…", "Partly measured"),
    Verdict.RIGHT: ("✓", "Right"),
    Verdict.UNSUPPORTED: ("–", "Unsupported"),
    Verdict.UNMEASURED: ("", "Not measured"),
}
"""A sign and a name for each."""

_SECTIONS = {
    Direction.BROKEN: "Newly wrong",
    Direction.ADDED: "Newly wrong",
    Direction.REMOVED: "Newly wrong",
    Direction.SLOWER: "Newly slower",
    Direction.FIXED: "Newly fixed",
    Direction.INTERMITTENT: "Comes and goes",
    Direction.FASTER: "Newly faster",
}
_UNSURE = "Perhaps slower"
_LABELS = {Direction.ADDED: "arrived broken", Direction.REMOVED: "lost"}


def sections(summaries: Iterable[Summary]) -> dict[str, list[tuple[Series, Change]]]:
    """The news of every series under its headings, with the latest builds first."""
    found: dict[str, list[tuple[Series, Change]]] = {
        heading: [] for heading in (*_SECTIONS.values(), _UNSURE)
    }
    news = [(summary.series, change) for summary in summaries for change in summary.news]
    for series, change in sorted(news, key=lambda item: item[1].after.date, reverse=True):
        found[_SECTIONS[change.direction] if change.sure else _UNSURE].append((series, change))
    return found


def series_name(series: Series) -> str:
    name = f"{series.machine} · {series.host}"
    return name if series.kind is BuildKind.RELEASE else f"{name} · {series.kind}"


def silence(series: Series) -> str:
    return f"Stopped reporting: no new build since {series.reported:%Y-%m-%d}"


def lag(series: Series) -> str:
    return f"{count(series.behind, 'build')} behind other machines" if series.behind else ""


@dataclass(frozen=True)
class CellText:
    verdict: Verdict
    findings: str
    """How many findings are known, and how many no report expects."""
    new: bool
    cases: str
    emulated: bool
    notes: tuple[str, ...]
    trend: str
    direction: str
    """`slower`, `faster`, or empty."""


def cell_text(cell: OpSummary) -> CellText:
    new = sum(not finding.report for finding in cell.findings)
    kinds = {"unreported": new, "known": len(cell.findings) - new}
    findings = " and ".join(f"{number} {kind}" for kind, number in kinds.items() if number)
    if findings:
        findings += " findings" if len(cell.findings) > 1 else " finding"
    notes = []
    if not cell.whole and cell.last_whole:
        earlier = VERDICTS[of_op(cell.last_whole, cell.op)][1].lower()
        notes.append(f"last in full on {cell.last_whole.build}: {earlier}")
    elif not cell.whole:
        notes.append("no full sweep")
    if cell.unchecked:
        notes.append(f"{count(len(cell.unchecked), 'earlier finding')} not rechecked")
    failed = ", ".join(f"{cell.failed[each]:,} {each}" for each in Verdict if cell.failed[each])
    cases = " of ".join(filter(None, (failed, count(cell.cases, "case")))) if cell.cases else ""
    return CellText(
        cell.verdict, findings, bool(new), cases, cell.emulated, (*notes,), *_trend(cell)
    )


def _trend(cell: OpSummary) -> tuple[str, str]:
    sure = [change for change in cell.steps if change.sure]
    parts = {}
    for direction in (Direction.SLOWER, Direction.FASTER):
        moves = [move for change in sure if change.direction is direction for move in change.moves]
        if moves:
            cases = count(len({move.id for move in moves}), "case")
            parts[str(direction)] = f"{cases} {_factors(move.ratio for move in moves)} {direction}"
    if parts:
        return ", ".join(parts.values()), next(iter(parts))
    if cell.steps:
        cases = count(len({move.id for change in cell.steps for move in change.moves}), "case")
        return f"speed unclear in {cases}", ""
    if not cell.timed:
        return "", ""
    if cell.noisy:
        return "too noisy for a trend", ""
    return "speed steady" if cell.comparable else "too few builds for a trend", ""


def _factors(ratios: Iterable[float]) -> str:
    factors = sorted(max(ratio, 1 / ratio) for ratio in ratios)
    ends = (f"{each:.1f}" if each < 10 else f"{each:,.0f}" for each in (factors[0], factors[-1]))
    return "–".join(dict.fromkeys(ends)) + "×"


@dataclass(frozen=True)
class ChangeText:
    direction: Direction
    label: str
    """The direction as the reader sees it, such as `partly fixed`."""
    op: str
    title: str
    report: str
    span: str
    example: str
    """The id of the case that shows it best."""
    cases: str
    detail: str
    caveats: tuple[str, ...]
    link: str
    commands: tuple[str, ...]


def change_text(change: Change) -> ChangeText:
    first, direction = change.moves[0], change.direction
    before, after = (each.origin((first.id, "")) for each in (change.before, change.after))
    chance = direction is Direction.INTERMITTENT
    title = change.finding.title
    if change.of_speed:
        title = f"{_factors(move.ratio for move in change.moves)} {direction}"
    ends = dict.fromkeys((change.before.build, change.after.build))
    shown = change.after.stock(first.id)  # an episode may end on a build without this case
    blamed = not (chance or change.confounders)
    return ChangeText(
        direction=direction,
        label=_label(change),
        op=tagged(change.finding.op, bool(shown and shown.emulated)),
        title=title,
        report=change.finding.report,
        span=(" … " if chance else " → ").join(ends),
        example=first.id,
        cases=count(len(change.moves), "more case" if _spreads(change) else "case"),
        detail=first.now if chance else f"{first.was} → {first.now}",
        caveats=tuple(_caveats(change)),
        link=compare_url(after.repository, before.commit, after.commit) if blamed else "",
        commands=tuple(_commands(change, before, after)),
    )


def _spreads(change: Change) -> bool:
    return change.breaks and bool(change.earlier)


def _label(change: Change) -> str:
    if change.unresolved:
        return "partly fixed"
    if _spreads(change) and change.finding.report:  # unreported ones share only their symptom
        return "spread"
    return "arrived" if change.masked else _LABELS.get(change.direction, str(change.direction))


def _caveats(change: Change) -> Iterable[str]:
    if change.confounders:
        yield confounded(change.confounders)
    if not change.sure:
        yield "it may be noise: too few builds show it, or the machine was busy"
    if change.rare:
        yield "only some calls fail, so earlier builds may have passed by chance"
    if change.masked:
        yield "these cases had another fault before, which may have hidden this one"
    if change.unresolved:
        yield f"not cleared in {count(change.unresolved, 'other case')}"


def build_options(run: Run) -> list[str]:
    """What makes a command run on this build. A local one must be at hand already."""
    local = kind_of(run.build, run.depth) is BuildKind.LOCAL
    return [] if local else [*_host_options(run), "--build", _spec(run)]


def _host_options(run: Run) -> list[str]:
    """`--kernel` adds each kernel's name to the host's, and no file in hosts/ has that name."""
    kernels = [pin.rpartition("@")[0] for pin in run.setup.pins.get("kernels", "").split()]
    added = "".join(f"-{kernel.rpartition(':')[2].replace('.', '-')}" for kernel in kernels)
    given = kernels if run.host.endswith(added) else []
    return ["--host", run.host.removesuffix(added), *(w for k in given for w in ("--kernel", k))]


def _spec(run: Run) -> str:
    return f"git:{run.build}" if run.depth else run.build


def _commands(change: Change, before: Run, after: Run) -> Iterable[str]:
    """The next step: a command that confirms an unsure change, or else one that narrows it down."""
    kind, id = kind_of(after.build, after.depth), change.moves[0].id
    if kind is BuildKind.LOCAL:
        return
    builds, host = (_spec(before), _spec(after)), _host_options(after)
    if change.direction is Direction.INTERMITTENT:
        yield shlex.join(["gemmwatch", "check", id, *build_options(after)])
        return
    if change.confounders or not change.sure:
        yield shlex.join(["gemmwatch", "compare", *builds, id, *host])
        return
    options = [id, *host]
    if after.machine != machine_name(after.platform.device):
        options += ["--machine", after.machine]
    if change.of_speed:
        options.append("--speed")
    adjacent = change.after.place - change.before.place == 1 and not change.after.gap
    if not adjacent or (kind is BuildKind.RELEASE and _may_skip(before.build, after.build)):
        yield shlex.join(["gemmwatch", "bisect", *builds, *options])
    from_source = after.repository and before.commit and after.commit
    if adjacent and from_source and kind is not BuildKind.COMMIT:
        commits = (f"git:{run.commit}" for run in (before, after))
        yield shlex.join(["gemmwatch", "bisect", *commits, *options])
    if change.breaks:
        yield shlex.join(["gemmwatch", "explain", id, *build_options(after), "--out", "bug"])


def _may_skip(earlier: str, later: str) -> bool:
    """Whether a release that no machine has measured could lie between two."""
    start, _, last = earlier.rpartition(".")
    return not last.isdecimal() or later != f"{start}.{int(last) + 1}"
