"""An audit's report as lines for the terminal, and as JSON."""

import os
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gemmwatch.auditing.report import Elements, Finding, NonFinite, Place, Report
from gemmwatch.words import count, listed, named_runs

_NAMED_RUNS = 4
_NAMED_FINDINGS = 8
_TENSORS = {"x": "the input", "w": "the second operand", "b": "the bias", "dy": "the gradient"}


def headline(finding: Finding) -> str:
    what = finding.op if finding.output == "y" else f"{finding.output} of {finding.op}"
    return f"{what} is wrong {_when(finding.place)}"


def lines(report: Report) -> list[str]:
    """All but the last word, which is `next_step`."""
    found = _first_finding(report.findings[0]) if report.findings else []
    others = report.findings[1:]
    for finding in others[:_NAMED_FINDINGS]:
        found += [f"Also, {headline(finding)}", f"  {finding.case or 'no case states this call'}"]
        found += [f"  {_how_often(finding)}", *_kept(finding)]
    if rest := others[_NAMED_FINDINGS:]:
        found.append(f"Also, {count(len(rest), 'more kind')} of call went wrong; --json lists all")
    found += _non_finite(report.non_finite) if report.non_finite else []
    if report.judged_calls:
        verdict = "" if report.findings else "No wrong call. "
        calls = count(report.judged_calls, "call")
        found.append(f"{verdict}Judged {calls}, {report.whole_calls:,} of them in every element.")
    else:
        found.append("No call was judged.")
    if report.seen.total or report.seen.unseen:
        found.append(report.seen.sentence("verified"))
    return found


def other_python(finding: Finding) -> str | None:
    """The program's interpreter, unless it is this one."""
    return None if Path(finding.python) == Path(sys.executable) else finding.python


def next_step(finding: Finding) -> list[str]:
    if not finding.case:
        return []
    python = other_python(finding)
    options = ["--backend", finding.backend, *(["--python", python] if python else [])]
    options += ["--out", "bug"]
    return [f"next: {shlex.join(['gemmwatch', 'explain', finding.case, *options])}"]


def as_json(report: Report, with_values: bool) -> dict[str, Any]:
    findings = [asdict(finding) for finding in report.findings]
    for finding in findings:
        finding["replay"] = finding["replay"] and str(finding["replay"])
        for name in ("got", "wanted", "allowed") if finding["elements"] else ():
            value = finding["elements"].pop(name)
            if with_values:  # as text, since JSON has no NaN
                finding["elements"][name] = repr(value)
    return {
        "coverage": report.coverage,
        "findings": findings,
        "non_finite": report.non_finite and asdict(report.non_finite),
        "judged_calls": report.judged_calls,
        "whole_calls": report.whole_calls,
        "verified_flops": report.seen.covered,
        "not_seen": [
            {"what": it, "flops": work or None} for it, work in report.seen.unseen.items()
        ],
        "libraries": report.libraries,
    }


def _first_finding(finding: Finding) -> list[str]:
    case = finding.case or "no case states this call"
    found = [f"First, {headline(finding)}", f"  {_line(finding.place)}", f"  {case}"]
    if finding.differences:
        found.append(f"    the call differs from that case: {'; '.join(finding.differences)}")
    found += _elements(finding.elements, finding.output) if finding.elements else []
    found += [f"  {finding.detail}"] if finding.detail else []
    return [*found, f"  {_how_often(finding)}", *_kept(finding)]


def _when(place: Place) -> str:
    parts = ["in the backward pass"] if place.backward else []
    parts += [f"{'of' if place.backward else 'in'} {place.layer}"] if place.layer else []
    parts += [f"on rank {place.rank}"] if place.rank is not None else []
    number = f"product {place.call:,}"
    parts.append(f"at step {place.step:,} ({number})" if place.step else f"at {number}")
    return " ".join(parts)


def _line(place: Place) -> str:
    file = place.file.removeprefix(f"{Path.cwd()}{os.sep}")
    return f"{file}:{place.line}: {place.source}" if place.source else f"{file}:{place.line}"


def _elements(elements: Elements, output: str) -> list[str]:
    among = f"{elements.total:,}"
    if elements.compared < elements.total:
        among = f"the {elements.compared:,} that were compared, out of {among}"
    axes = ("row", elements.rows), ("column", elements.columns)
    where = " and ".join(named_runs(noun, runs, _NAMED_RUNS) for noun, runs in axes)
    return [
        f"  {count(elements.wrong, 'wrong element')} of {among}, in {where}",
        f"  {output}{list(elements.example)}: got {elements.got:.9g}, "
        f"wanted {elements.wanted:.9g} ± {elements.allowed:.2g}",
    ]


def _how_often(finding: Finding) -> str:
    text = (
        f"wrong in {finding.wrong_calls:,} of {count(finding.judged_calls, 'judged call')} like it"
    )
    if finding.weights > 1:
        text += f", with {finding.weights:,} different weights"
    if finding.ranks:
        text += f", on {'ranks' if finding.ranks[1:] else 'rank'} {listed(finding.ranks, 'and')}"
    return text


def _kept(finding: Finding) -> list[str]:
    if finding.not_kept:
        return [f"  its operands could not be kept: {finding.not_kept}"]
    return [f"  {shlex.join(['python', str(finding.replay)])} replays it"] if finding.replay else []


def _non_finite(found: NonFinite) -> list[str]:
    if found.tensor == "y":
        what = f"the result of {found.op}, which is too large for its dtype,"
    else:
        what = f"{_TENSORS.get(found.tensor, found.tensor)} of {found.op}"
    text = [
        f"NaN or infinity first appeared in {what} {_when(found.place)}",
        f"  {_line(found.place)}",
        "  that is no fault of this product's kernel",
    ]
    if unseen := found.place.call - found.last_clean - 1:
        text.append(f"  the {count(unseen, 'product')} before it went unjudged; --all judges each")
    return text
