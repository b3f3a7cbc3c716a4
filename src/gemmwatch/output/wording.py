"""Records and findings as sentences, for the terminal and for result files alike."""

from collections.abc import Iterable
from statistics import median

from gemmwatch.ops.ids import id_fields, last_case
from gemmwatch.records.record import Platform, Record, Status
from gemmwatch.suite.findings import Finding
from gemmwatch.suite.workaround_results import WorkaroundResult
from gemmwatch.words import count as count
from gemmwatch.words import listed as listed

_NAMED_CAUSES = 8


def label(record: Record) -> str:
    return tagged(record.id, record.emulated)


def tagged(name: str, emulated: bool) -> str:
    return f"{name} [emulated]" if emulated else name


def and_more(name: str, cases: int, joint: str) -> str:
    """The first of some cases by name, and the number of the others."""
    return f"{name}{joint}{count(cases - 1, 'more case')}" if cases > 1 else name


def heading(platform: Platform) -> str:
    details = [platform.backend, platform.driver]
    details.append(count(platform.threads, "thread") if platform.threads else "")
    where = f"{platform.device} ({', '.join(filter(None, details))})"
    own = f"{platform.kernels} with " if platform.kernels else ""
    return f"{own}{platform.package} {platform.version} on {where}"


def times(error: float) -> str:
    return f"{float(f'{error:.3g}'):,.10g}×"


def trade(result: WorkaroundResult) -> str:
    """A clause on the accuracy that a workaround gives up, if it does."""
    if not result.traded:
        return ""
    errors = [trial.errors[1] for trial in result.traded if trial.errors]
    typical = f": typically {times(median(errors))} the error of rounding" if errors else ""
    return f", and it trades accuracy away{typical}"


def finding_lines(finding: Finding, stderr_lines: int) -> list[str]:
    """What went wrong in its first case, and what the others have in common."""
    first, *others = finding.records
    lines = failure_lines(first, stderr_lines)
    if others:
        lines.append(f"and {count(len(others), 'more case')}: {shared_features(finding)}")
    return lines


def failure_lines(record: Record, stderr_lines: int = 100) -> list[str]:
    """What went wrong, where and how often."""
    lines = []
    for fault in record.faults:
        step = f" of step {fault.step + 1}" if "/" in record.id else ""
        lines.append(
            f"{fault.output}{step}{_on_ranks(fault.ranks)}, wrong {fault.kind}: {fault.detail}"
        )
        lines.append(
            f"  in {fault.failed_calls} of {count(fault.calls, 'call')}, "
            f"first with {fault.probe} inputs {fault.way}"
        )
    if record.status is Status.CRASHED:
        lines += [
            record.reason,
            *(f"  {line}" for line in record.stderr.splitlines()[-stderr_lines:]),
        ]
    if record.alone is False:
        lines.append(
            "it passed alone in a fresh worker, so it strikes rarely or needs the "
            f"{count(len(record.after), 'case')} before it"
        )
    return lines


def _on_ranks(ranks: tuple[int, ...]) -> str:
    if not ranks:
        return ""
    return f" on {'ranks' if ranks[1:] else 'rank'} {listed(ranks, 'and')}"


def rerun_id(record: Record) -> str:
    """The case, after as many of those that led to its failure as a command line can show."""
    return "/".join([*record.after[-_NAMED_CAUSES:], record.id])


def shared_features(finding: Finding) -> str:
    """What all of a finding's cases have in common, and how far their sizes go."""
    cases = [last_case(record.id) for record in finding.records]
    written = [id_fields(case) for case in cases]
    parts = []
    sizes = {"rows": [case.rows for case in cases]}
    sizes |= {name: [getattr(case, name) for case in cases] for name in "nk" if name in written[0]}
    for name, values in sizes.items():
        low, high = min(values), max(values)
        parts.append(f"{name} {low}" if low == high else f"{name} {low}-{high}")
    parts.append("/".join(sorted({case.dtype for case in cases})))
    if not any(case.grouped for case in cases) and min(len(case.m) for case in cases) > 1:
        parts.append("rank above 2")
    if all(case.vector for case in cases):
        parts.append("a 1-D w")
    if all(case.batch for case in cases):
        parts.append("a batch")
    if all(case.grouped and 0 in case.m for case in cases):
        parts.append("an empty group")
    common = set.intersection(*(set(each.items()) for each in written))
    parts += sorted(
        f"{name}={text}" for name, text in common if name not in ("dtype", "batch", *"mnk")
    )
    return ", ".join(parts)


def confounded(confounders: Iterable[str]) -> str:
    return f"the {' and '.join(confounders)} changed too, so the build may not be why"
