"""An outcome, for a person at a terminal."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence, Sized
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from gemmwatch.backends.names import BACKENDS
from gemmwatch.ops.ids import last_case
from gemmwatch.output import wording
from gemmwatch.output.tables import aligned
from gemmwatch.records.infra import is_infra_failure
from gemmwatch.records.record import Cliff, Depth, Record, Role, Status, Timing
from gemmwatch.runner.outcome import Outcome, is_patch_unreached
from gemmwatch.suite.findings import Finding, size
from gemmwatch.words import duration

_INDENT = " " * 9
_STDERR_LINES = 8
_LISTED_CASES = 12
_WIDE_INTERVAL = 0.05  # beyond this the two sides of an interval differ enough to mislead
_LEGEND = (
    "roofline: the share of this device's top speed, and what limits it; "
    "error: a multiple of that of rounding"
)
_SCANNED, _UNSUPPORTED, _LEFT_OUT = "scanned", "unsupported", "left out"


class Note(NamedTuple):
    """A block that a command adds to the outcome. The first of its cases is named."""

    word: str
    style: str
    members: Sequence[Record]
    lines: Sequence[str]


def show(outcome: Outcome, rerun: Sequence[str], notes: Sequence[Note] = ()) -> None:
    """`rerun` holds the options with which another command reaches the same environment."""
    records = outcome.records
    patch = "".join({f", with {record.workaround}" for record in records if record.workaround})
    if is_patch_unreached(records):
        patch += ", whose code no case ran"
    lines = [Text(wording.heading(outcome.platform) + patch, "bold"), Text()]
    timed = [record for record in (*records, *outcome.variants) if record.role is Role.TIMED]
    if timed:
        lines += [*_timings(timed), Text()]
    elif len(records) <= _LISTED_CASES:
        lines += [_right(record) for record in records if record.status is Status.OK]
    for finding in outcome.findings:
        lines += [*_finding(finding, rerun), Text()]
    lines += [*_lost(outcome), *_interferences(records), *_cliffs(records)]
    for word, style, members, texts in notes:
        lines += _block(word, style, members, f"\n{_INDENT}".join(texts), members[0])
    for report in outcome.vanished:
        gone = f"{report.name} no longer shows here: {report.title}"
        lines += [Text.assemble(("GONE".ljust(len(_INDENT)), "bold green"), gone), Text()]
    for name, result in outcome.workaround_results.items():
        verdict = f"{name}: {result.verdict}{wording.trade(result)}"
        lines += [Text.assemble(("PATCH".ljust(len(_INDENT)), "bold"), verdict), Text()]
    lines += [*_ops(records), *_facts(records), Text()]
    lines += [Text(f"Measured anew: {outcome.reuse.changed}")] if outcome.reuse.changed else []
    lines.append(_verdict(outcome))
    # Soft wrapping leaves ids and commands whole, so that they can be copied.
    Console(soft_wrap=True, highlight=False).print(Text("\n").join(lines))


def _timings(records: list[Record]) -> list[Text]:
    rows = [["time", "95% CI", "TFLOP/s", "GB/s", "roofline", "error", "case"]]
    styles = ["bold"]
    for record in records:
        label = " with ".join(filter(None, (wording.label(record), record.workaround)))
        error = f"{max(record.errors.values()):.3g}" if record.errors else ""
        if timing := record.timing:
            speed = [_interval(timing), f"{timing.tflops:.3g}", f"{timing.gb_per_s:.1f}"]
            speed.append(f"{timing.roofline:.1%} {timing.bottleneck:10}" if timing.roofline else "")
            rows.append([duration(timing.median), *speed, error, label])
            styles.append("")
        elif record.failed and not is_infra_failure(record):
            rows.append([record.status.upper(), "", "", "", "", error, label])
            styles.append("red")
    lines = [*aligned(rows, left=[6]), _LEGEND]
    return [Text(line, style) for line, style in zip(lines, [*styles, "dim"], strict=True)]


def _interval(timing: Timing) -> str:
    farther = max(timing.median - timing.low, timing.high - timing.median) / timing.median
    if farther > _WIDE_INTERVAL:
        return f"{duration(timing.low)} to {duration(timing.high)}"
    return f"±{farther:.1%}"


def _lost(outcome: Outcome) -> list[Text]:
    """The lost cases, folded by op and reason."""
    groups: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for record in outcome.records:
        if record.id in outcome.lost:
            groups[record.op, record.reason].append(record)
    lines = []
    for members in groups.values():
        first = min(members, key=size)
        text = f"ran on {outcome.lost[first.id]}, but now: {first.reason}"
        lines += _block("LOST", "bold red", members, text, first)
    return lines


def _interferences(records: Sequence[Record]) -> list[Text]:
    """What the machine kept from a verdict, and what it may have held up."""
    groups: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for record in records:
        if is_infra_failure(record):
            groups["UNJUDGED", record.reason].append(record)
        elif record.status is Status.OK and record.reason:
            word = "DOUBTFUL" if record.role is Role.SCAN else "STALLED"
            groups[word, record.reason].append(record)
    return [
        line
        for (word, reason), members in groups.items()
        for line in _block(word, "bold yellow", members, reason, members[0])
    ]


def _block(word: str, style: str, members: Sized, text: str, first: Record) -> list[Text]:
    cases = wording.and_more(first.id, len(members), ", and ")
    heading = Text.assemble((word.ljust(len(_INDENT)), style), cases)
    return [heading, Text(_INDENT + text), Text()]


def _cliffs(records: Sequence[Record]) -> list[Text]:
    """The steepest cliff of each op, dtype and faster form."""
    groups: dict[tuple[str, str, str], list[tuple[Cliff, Record]]] = defaultdict(list)
    for record in records:
        if cliff := record.cliff:
            dtype = last_case(record.id).dtype
            groups[record.op, dtype, cliff.how].append((cliff, record))
    lines = []
    for members in groups.values():
        cliff, record = max(members, key=lambda member: member[0].ratio)
        ratio = f"{cliff.ratio:g}× ({cliff.low:g} to {cliff.high:g})"
        text = f"takes {ratio} as long as the same product {cliff.how}"
        lines += _block("CLIFF", "bold yellow", members, text, record)
    return lines


def _right(record: Record) -> Text:
    return Text.assemble(("ok".ljust(len(_INDENT)), "green"), wording.label(record))


def _finding(finding: Finding, rerun: Sequence[str]) -> list[Text]:
    first = finding.records[0]
    style = "bold yellow" if finding.known else "bold red"
    heading = Text.assemble((first.status.upper().ljust(len(_INDENT)), style), wording.label(first))
    lines = wording.finding_lines(finding, _STDERR_LINES)
    for word, reports in (("known", finding.known), ("new here, but like", finding.alike)):
        for report in reports:
            lines.append(f"{word}: {report.name}, {report.title} {report.url}".rstrip())
            if report.workarounds and not first.workaround:
                lines.append(f"  workaround: {' or '.join(report.workarounds)}")
    words = ["gemmwatch", "explain", wording.rerun_id(first), *rerun, "--out", "bug"]
    lines.append(f"next: {shlex.join(words)}")
    return [heading, *(Text(_INDENT + line) for line in lines)]


def _ops(records: Sequence[Record]) -> list[Text]:
    """Counts by op, and the reasons for what could not run."""
    tallies: dict[str, Counter[str]] = {}
    emulated = {record.op for record in records if record.emulated}
    for record in records:
        tallies.setdefault(record.op, Counter())[_column(record)] += 1
    # An op that cannot run at all takes no room, unless that is the whole answer.
    absent = {op for op, tally in tallies.items() if tally.keys() == {_UNSUPPORTED}}
    if absent != tallies.keys():
        records = [record for record in records if record.op not in absent]
        tallies = {op: tally for op, tally in tallies.items() if op not in absent}
    seen = {word for tally in tallies.values() for word in tally}
    columns = [*map(str, Status), *(word for word in (_SCANNED, _LEFT_OUT) if word in seen)]
    columns.sort(key=lambda word: word not in (Status.OK, _SCANNED))
    rows = [["", *columns]] + [
        [wording.tagged(op, op in emulated), *(f"{tally[word]:,}" for word in columns)]
        for op, tally in tallies.items()
    ]
    lines = [Text(line) for line in aligned(rows, left=[0])] if len(records) > _LISTED_CASES else []
    for word, style in ((_UNSUPPORTED, "dim"), (_LEFT_OUT, "yellow")):
        reasons = Counter(record.reason for record in records if _column(record) == word)
        lines += [
            Text(f"{word} ({wording.count(number, 'case')}): {reason}", style)
            for reason, number in reasons.most_common()
        ]
    return lines


def _column(record: Record) -> str:
    if record.left_out:
        return _LEFT_OUT
    return _SCANNED if record.depth is Depth.SCAN else str(record.status)


def _facts(records: Sequence[Record]) -> list[Text]:
    """In how many right cases the bits vary, from call to call or with the batch."""
    right = [record for record in records if record.status is Status.OK]
    lines = []
    for fact, answers in (
        ("bits vary from call to call", [record.repeatable for record in right]),
        ("a row's bits depend on its batch", [record.batch_invariant for record in right]),
    ):
        if known := [answer for answer in answers if answer is not None]:
            share = f"{known.count(False):,} of {wording.count(len(known), 'right case')}"
            lines.append(Text(f"{fact} in {share}", "dim"))
    return lines


def _verdict(outcome: Outcome) -> Text:
    """The closing line: how much was judged, how much was not, and what that rests on."""
    records, findings = outcome.records, outcome.findings
    unjudged = sum(map(is_infra_failure, records))
    judged = (r for r in records if not is_infra_failure(r) and r.id not in outcome.lost)
    statuses = Counter(map(_column, judged))
    counts = {
        "right": statuses[Status.OK],
        _SCANNED: statuses[_SCANNED],
        "wrong": statuses[Status.WRONG],
        "crashed": statuses[Status.CRASHED],
        "lost": sum(record.id in outcome.lost for record in records),
        "unsupported": statuses[Status.UNSUPPORTED],
        _LEFT_OUT: statuses[_LEFT_OUT],
        "not judged": unjudged,
    }
    tally = ", ".join(f"{n:,} {word}" for word, n in counts.items() if n) or "no case"
    calls = wording.count(sum(record.calls for record in records), "call")
    parts = [f"{tally} ({calls}, {outcome.seconds:.1f} s)"]
    recalled = outcome.reused and not outcome.reuse.spot_checked
    if recalled:
        parts.append(f"recorded on {outcome.reuse.since}, not measured now")
    elif outcome.reused:
        share = "all" if outcome.reused == len(records) else f"{outcome.reused:,}"
        parts.append(f"{share} already recorded on {outcome.reuse.since}")
        parts.append(f"{outcome.reuse.spot_checked:,} checked again now")
    parts += [
        f"{BACKENDS[name].framework} is installed too, but was not checked (--backend {name})"
        for name in outcome.unchecked
    ]
    if is_patch_unreached(records):
        head, style = "The workaround was not tested", "bold yellow"
    elif findings:
        new = sum(not finding.known for finding in findings)
        head, style = f"{wording.count(len(findings), 'finding')} ({new} new)", "bold red"
    elif outcome.lost:
        head, style = "Cases were lost", "bold red"
    elif outcome.slower:
        head, style = f"Slower in {wording.count(len(outcome.slower), 'case')}", "bold red"
    elif unjudged or not (statuses[Status.OK] or statuses[_SCANNED]):
        head, style = "No verdict" if unjudged else "Nothing could run", "bold yellow"
    else:
        head, style = ("No finding then", "bold") if recalled else ("All right", "bold green")
    return Text(f"{head}: {'; '.join(parts)}", style)
