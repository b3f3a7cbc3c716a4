"""An outcome, for a person at a terminal."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from gemmwatch.measure.outcome import Outcome
from gemmwatch.ops.ids import last_case
from gemmwatch.report import wording
from gemmwatch.report.tables import aligned
from gemmwatch.results.findings import Finding
from gemmwatch.results.records import Cliff, Record, Role, Status
from gemmwatch.words import duration

_INDENT = " " * 9
_STDERR_LINES = 8
_LISTED_CASES = 12


def show(outcome: Outcome, rerun: Sequence[str]) -> None:
    """`rerun` holds the options with which another command reaches the same environment."""
    records = outcome.records
    patch = "".join({f", with {record.workaround}" for record in records if record.workaround})
    if any(record.bypassed for record in records) and all(r.bypassed or r.reason for r in records):
        patch += ", whose code no case ran"
    lines = [Text(wording.heading(outcome.platform) + patch, "bold"), Text()]
    timed = [record for record in (*records, *outcome.variants) if record.role is Role.TIMED]
    if timed:
        lines += [*_timings(timed), Text()]
    elif len(records) <= _LISTED_CASES:
        lines += [_right(record) for record in records if record.status is Status.OK]
    for finding in outcome.findings:
        lines += [*_finding(finding, rerun), Text()]
    lines += _cliffs(records)
    for report in outcome.vanished:
        gone = f"{report.name} no longer shows here: {report.title}"
        lines += [Text.assemble(("GONE".ljust(len(_INDENT)), "bold green"), gone), Text()]
    for name, remedy in outcome.remedies.items():
        verdict = f"{name}: {remedy.verdict}{wording.trade(remedy)}"
        lines += [Text.assemble(("PATCH".ljust(len(_INDENT)), "bold"), verdict), Text()]
    lines += [*_ops(records), *_facts(records), Text(), _verdict(outcome)]
    # Soft wrapping leaves ids and commands whole, so that they can be copied.
    Console(soft_wrap=True, highlight=False).print(Text("\n").join(lines))


def _timings(records: list[Record]) -> list[Text]:
    rows = [["time", "95% CI", "TFLOP/s", "GB/s", "error", "case"]]
    for record in records:
        label = wording.label(record) + f" with {record.workaround}" * bool(record.workaround)
        error = f"{max(record.errors.values()):.3g}" if record.errors else ""
        if timing := record.timing:
            spread = (timing.high - timing.low) / 2 / timing.median
            speed = [f"±{spread:.1%}", f"{timing.tflops:.3g}", f"{timing.gb_per_s:.1f}"]
            rows.append([duration(timing.median), *speed, error, label])
        elif record.failed:
            rows.append([record.status.upper(), "", "", "", error, label])
    styles = ["bold", *("red" if row[0].isupper() else "" for row in rows[1:])]
    return [Text(line, style) for line, style in zip(aligned(rows, left=[5]), styles, strict=True)]


def _cliffs(records: Sequence[Record]) -> list[Text]:
    """Folded by op, dtype and the form that is faster, with the steepest of each."""
    groups: dict[tuple[str, str, str], list[tuple[Cliff, Record]]] = defaultdict(list)
    for record in records:
        if cliff := record.cliff:
            dtype = last_case(record.id).dtype
            groups[record.op, dtype, cliff.how].append((cliff, record))
    lines = []
    for members in groups.values():
        cliff, record = max(members, key=lambda member: member[0].ratio)
        more = f", and {wording.count(len(members) - 1, 'more case')}" * (len(members) > 1)
        ratio = f"{cliff.ratio:g}× ({cliff.low:g} to {cliff.high:g})"
        lines += [
            Text.assemble(("CLIFF".ljust(len(_INDENT)), "bold yellow"), record.id, more),
            Text(f"{_INDENT}takes {ratio} as long as the same product {cliff.how}"),
            Text(),
        ]
    return lines


def _right(record: Record) -> Text:
    return Text.assemble(("ok".ljust(len(_INDENT)), "green"), wording.label(record))


def _finding(finding: Finding, rerun: Sequence[str]) -> list[Text]:
    first, others = finding.records[0], len(finding.records) - 1
    style = "bold yellow" if finding.known else "bold red"
    heading = Text.assemble((first.status.upper().ljust(len(_INDENT)), style), wording.label(first))
    lines = wording.failure_lines(first, _STDERR_LINES)
    if others:
        lines.append(
            f"and {wording.count(others, 'more case')}: {wording.shared_features(finding)}"
        )
    for word, reports in (("known", finding.known), ("new here, but like", finding.alike)):
        for report in reports:
            lines.append(f"{word}: {report.name}, {report.title} {report.url}".rstrip())
            if report.workarounds and not first.workaround:
                lines.append(f"  workaround: {' or '.join(report.workarounds)}")
    # explain judges the stock build, so a failure under a patch can only be run again.
    command, out = ("check", []) if first.workaround else ("explain", ["--out", "bug"])
    words = ["gemmwatch", command, wording.rerun_id(first), *rerun, *out]
    lines.append(f"next: {shlex.join(words)}")
    return [heading, *(Text(_INDENT + line) for line in lines)]


def _ops(records: Sequence[Record]) -> list[Text]:
    """Counts by op, and the reasons for what could not run."""
    tallies: dict[str, Counter[Status]] = {}
    emulated = {record.op for record in records if record.emulated}
    for record in records:
        tallies.setdefault(record.op, Counter())[record.status] += 1
    rows = [["", *Status]] + [
        [op + " [emulated]" * (op in emulated), *(f"{tally[status]:,}" for status in Status)]
        for op, tally in tallies.items()
    ]
    lines = [Text(line) for line in aligned(rows, left=[0])] if len(records) > _LISTED_CASES else []
    reasons = Counter(record.reason for record in records if record.status is Status.UNSUPPORTED)
    return lines + [
        Text(f"unsupported ({wording.count(number, 'case')}): {reason}", "dim")
        for reason, number in reasons.most_common()
    ]


def _facts(records: Sequence[Record]) -> list[Text]:
    """Bits that vary within the bound."""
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
    judged = [record for record in outcome.records if record.status is not Status.UNSUPPORTED]
    calls = sum(record.calls for record in judged)
    work = f"{wording.count(len(judged), 'case')}, {wording.count(calls, 'call')}"
    work += f", {outcome.seconds:.1f} s"
    if outcome.reused:
        everything = outcome.reused == len(outcome.records)
        work += f"; {'all' if everything else f'{outcome.reused:,}'} already recorded"
    if not outcome.findings:
        return Text(f"All right: {work}", "bold green") if judged else Text("Nothing could run")
    failed = sum(len(finding.records) for finding in outcome.findings)
    new = sum(not finding.known for finding in outcome.findings)
    found = f"{wording.count(len(outcome.findings), 'finding')} ({new} new)"
    return Text(f"{found} in {failed:,} of {work}", "bold red")
