"""A bisection as text and as JSON."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gemmwatch.commands.bisect.bisection import Bisection, Transition
from gemmwatch.output import wording

_INDENT = " " * 9
_LISTED = 6


def as_text(bisection: Bisection, speed: bool, rerun: Sequence[str]) -> str:
    """`rerun` holds the options that name the host and its kernels."""
    lines = []
    for change in bisection.changes:
        lines.append(f"{change.direction.upper():{len(_INDENT)}}{change.before} → {change.after}")
        lines += [*(_INDENT + line for line in _details(bisection, change, speed, rerun)), ""]
    lines += bisection.notes
    first, last = bisection.builds[0].name, bisection.builds[-1].name
    work = f"{len(bisection.tested)} of {wording.count(len(bisection.builds), 'build')} tested"
    if reused := len({*bisection.tested} - {build.name for build in bisection.pool.started}):
        work += f", {reused} of them from the journal"
    if not bisection.changes and bisection.undecided:
        return "\n".join([*lines, f"Whether {first} and {last} differ is not clear; {work}."])
    if not bisection.changes:
        return "\n".join([*lines, f"{first} and {last} agree, so no build is to blame; {work}."])
    return "\n".join([*lines, f"{wording.count(len(bisection.changes), 'change')}; {work}."])


def as_json(bisection: Bisection) -> dict[str, Any]:
    return {
        "changes": [asdict(change) for change in bisection.changes],
        "tested": bisection.tested,
        "installed": [build.name for build in bisection.pool.started],
        "skipped": bisection.skipped,
        "notes": bisection.notes,
    }


def _details(
    bisection: Bisection, change: Transition, speed: bool, rerun: Sequence[str]
) -> list[str]:
    case = change.cases[0]
    lines = [
        wording.and_more(wording.tagged(case, change.emulated), len(change.cases), " and "),
        f"{change.was} → {change.now}",
        change.evidence if change.sure else f"NOT SURE: {change.evidence}",
    ]
    if unjudged := [name for name in change.between if name in bisection.skipped]:
        lines.append(f"it may be in any of {wording.count(len(unjudged), 'build')} between, too:")
        lines += [f"  {name}: {bisection.skipped[name]}" for name in unjudged[:_LISTED]]
    if any(change.commits):
        lines.append(f"commits: {' → '.join(commit or 'unknown' for commit in change.commits)}")
    if change.link:
        lines.append(change.link)
    if change.from_source:
        ends = (f"git:{commit}" for commit in change.commits)
        command = ["gemmwatch", "bisect", *ends, case, *rerun]
        command += ["--workaround", patch.spec] if (patch := bisection.pool.workaround) else []
        command += ["--speed"] if speed else []
        lines.append(f"next: {shlex.join(command)}")
    return lines
