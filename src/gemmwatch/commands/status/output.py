"""The overview and its changes, for a terminal and as Markdown."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.console import Console
from rich.text import Text

from gemmwatch.history.overview import RECENT, Summary, ordered
from gemmwatch.history.series import Series
from gemmwatch.history.verdicts import Verdict
from gemmwatch.output import history as words
from gemmwatch.output.history import CellText, ChangeText
from gemmwatch.output.markdown import code, plain, table
from gemmwatch.output.tables import aligned
from gemmwatch.output.wording import count
from gemmwatch.records.severity import Direction
from gemmwatch.words import printable

_LISTED = 10  # changes in one section
_NOTHING = f"Nothing has changed in the newest {RECENT} builds."
_STYLES = {Verdict.RIGHT: "green", Verdict.WRONG: "red", Verdict.CRASHED: "red"}
_STYLES |= dict.fromkeys((Verdict.IMPRECISE, Verdict.INTERMITTENT, Verdict.PARTIAL), "yellow")


def show(summaries: Sequence[Summary], now: datetime) -> None:
    lines: list[tuple[str, str]] = []
    for summary in summaries:
        series = summary.series
        lines.append((f"{_build(summary)} on {words.series_name(series)}", "bold"))
        lines += [(f"  {warning}", "bold yellow") for warning in _warnings(series, now)]
        cells = {op: words.cell_text(cell) for op, cell in summary.cells.items()}
        rows = [[op, _verdict(cell), "; ".join(_facts(cell))] for op, cell in cells.items()]
        styles = (_STYLES.get(cell.verdict, "dim") for cell in cells.values())
        lines += zip((f"  {row}" for row in aligned(rows, left=range(3))), styles, strict=True)
        lines.append(("", ""))
    sections = list(_sections(summaries))
    for heading, changes, more in sections:
        lines.append((heading, "bold"))
        for series, text in changes:
            lines.append((f"  {_headline(series, text)}", ""))
            details = [f"{text.example}: {text.detail}", *text.caveats, text.link]
            details += [f"next: {command}" for command in text.commands[:1]]
            lines += [(f"      {line}", "dim") for line in details if line]
        lines += [*((f"  {line}", "") for line in more), ("", "")]
    lines[-1:] = [] if sections else [("", ""), (_NOTHING, "")]
    # Soft wrapping leaves ids and commands whole, so that they can be copied.
    text_lines = (Text(printable(line), style) for line, style in lines)
    Console(soft_wrap=True, highlight=False).print(Text("\n").join(text_lines))


def as_markdown(summaries: Sequence[Summary], now: datetime, problems: Sequence[str]) -> str:
    ops = ordered({op for summary in summaries for op in summary.cells})
    rows = []
    for summary in summaries:
        about = [plain(_build(summary))]
        about += [f"**⚠ {plain(warning)}**" for warning in _warnings(summary.series, now)]
        rows.append(["<br>".join([f"**{plain(words.series_name(summary.series))}**", *about])])
        for op in ops:
            cell = words.cell_text(summary.cells[op]) if op in summary.cells else None
            parts = [f"**{_verdict(cell)}**", *map(plain, _facts(cell))] if cell else []
            rows[-1].append("<br>".join(parts) or words.VERDICTS[Verdict.UNMEASURED][1])
    lines = ["## gemmwatch", "", table(["Machine", *map(plain, ops)], rows), ""]
    sections = list(_sections(summaries))
    for heading, changes, more in sections:
        lines += [f"### {heading}", ""]
        for series, text in changes:
            link = re.sub(r"[<>\s\\]", "", text.link)
            commits = f" ([commits](<{link}>))" if link else ""
            lines.append(f"- {plain(_headline(series, text))}{commits}")
            lines.append(f"  - {code(text.example)}: {plain(text.detail)}")
            lines += [f"  - {plain(caveat)}" for caveat in text.caveats]
            lines += [f"  - {code(command)}" for command in text.commands[:1]]
        lines += [*(f"- {line}" for line in more), ""]
    lines += [] if sections else [_NOTHING, ""]
    if problems:
        lines += ["### Left out", "", *(f"- {plain(each)}" for each in problems[:_LISTED]), ""]
    return "\n".join(lines)


def _sections(
    summaries: Sequence[Summary],
) -> Iterator[tuple[str, list[tuple[Series, ChangeText]], list[str]]]:
    """Each heading with its first few changes, and a line for the rest if there are more."""
    for heading, news in words.sections(summaries).items():
        listed = [(series, words.change_text(change)) for series, change in news[:_LISTED]]
        rest = len(news) - len(listed)
        more = [f"and {count(rest, 'more change')} on the board"] if rest else []
        if listed:
            yield heading, listed, more


def _build(summary: Summary) -> str:
    return f"{summary.series.package} {summary.newest.build}"


def _warnings(series: Series, now: datetime) -> list[str]:
    stopped = series.overdue and now > series.overdue
    return list(filter(None, (words.silence(series) if stopped else "", words.lag(series))))


def _verdict(cell: CellText) -> str:
    return " ".join(words.VERDICTS[cell.verdict]).strip() + (" (emulated)" if cell.emulated else "")


def _facts(cell: CellText) -> list[str]:
    found = ": ".join(filter(None, (cell.findings, cell.cases)))
    return list(filter(None, (found, *cell.notes, cell.trend)))


def _headline(series: Series, text: ChangeText) -> str:
    implied = text.label == text.direction and text.direction is not Direction.INTERMITTENT
    notes = [] if implied else [text.label]  # the section's heading gives a plain direction
    notes += [text.cases, *([f"known: {text.report}"] if text.report else [])]
    return (
        f"{text.op}: {text.title} ({', '.join(notes)}), {text.span} on {words.series_name(series)}"
    )
