"""Workarounds' verdicts, as text and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gemmwatch.commands.workarounds.evaluation import Cost, Evaluation
from gemmwatch.output import wording
from gemmwatch.output.tables import aligned
from gemmwatch.records.record import Platform
from gemmwatch.records.severity import describe
from gemmwatch.runner.outcome import UNREACHED
from gemmwatch.suite.workaround_results import Trial, WorkaroundVerdict
from gemmwatch.words import duration

_INDENT = "  "


def as_text(platform: Platform, evaluations: Sequence[Evaluation]) -> str:
    lines = [wording.heading(platform)]
    for each in evaluations:
        lines += ["", f"{each.workaround.name}: {_headline(each)}"]
        lines += [_INDENT + line for line in _details(each)]
    return "\n".join(lines)


def as_json(platform: Platform, evaluations: Sequence[Evaluation]) -> dict[str, Any]:
    def entry(trial: Trial) -> dict[str, Any]:
        states = {"without": describe(trial.stock), "with": describe(trial.patched)}
        return {"id": trial.stock.id, **states, "errors": trial.errors}

    def cost(each: Cost) -> dict[str, Any]:
        ratio = each.ratio
        timing = {"ratio": ratio.value, "interval": [ratio.low, ratio.high]}
        return entry(each.trial) | timing | {"speed": ratio.speed, "seconds": ratio.seconds}

    return {
        "platform": asdict(platform),
        "workarounds": [
            {
                "name": each.workaround.name,
                "verdict": _verdict(each),
                "since": each.retired and each.retired.first_good,
                "last_needed": (each.retired and each.retired.last_bad) or None,
                "problem": each.problem,
                "other_faults": [report.name for report in each.other_faults],
                "tried": len(each.result.tried),
                **{
                    name: [entry(trial) for trial in getattr(each.result, name)]
                    for name in ("fixed", "unhelped", "broken", "traded")
                },
                "costs": [cost(found) for found in each.costs],
            }
            for each in evaluations
        ],
    }


def _verdict(evaluation: Evaluation) -> str:
    return "no longer needed" if evaluation.retired else str(evaluation.result.verdict)


def _headline(evaluation: Evaluation) -> str:
    text = _verdict(evaluation).upper()
    if retired := evaluation.retired:
        source = f"last seen wrong on {retired.last_bad}" if retired.last_bad else "by its report"
        text += f" since {retired.first_good} ({source})"
    return text + wording.trade(evaluation.result)


def _details(evaluation: Evaluation) -> list[str]:
    result, workaround = evaluation.result, evaluation.workaround
    lines = [f"{workaround.summary}."] if workaround.summary else []
    lines += [f"for {report.name}: {report.title}" for report in evaluation.reports]
    if result.verdict is WorkaroundVerdict.UNTESTED:
        why = UNREACHED if result.bypassed else "none of its cases can run on this build"
        return [*lines, evaluation.problem or why]
    tried = wording.count(len(result.tried), "case")
    for verb, trials in (
        ("breaks", result.broken),
        ("fixes", result.fixed),
        ("does not fix", result.unhelped),
        ("loses precision in", result.traded),
    ):
        if trials:
            first = trials[0]
            lines.append(f"{verb} {len(trials):,} of {tried}, such as {wording.label(first.stock)}")
            lines.append(f"  without it {describe(first.stock)}; with it {describe(first.patched)}")
    if result.broken:
        broken = result.broken[0].patched
        lines += [f"  {line}" for line in wording.failure_lines(broken, 0)[:1] or [broken.reason]]
    if result.verdict is WorkaroundVerdict.NOT_NEEDED:
        lines.append(f"it fixes none of {tried}, and none fails in the way that it is for")
    if names := [report.name for report in evaluation.other_faults]:
        lines.append(f"known faults that show with it and without it: {', '.join(names)}")
        lines.append("  if it is for one of those, give a case of that fault")
    return [*lines, *_costs(evaluation.costs)]


def _costs(costs: Sequence[Cost]) -> list[str]:
    rows = [["cost in time", "without", "with", "error without", "with", "case"]]
    for cost in sorted(costs, key=lambda cost: -cost.ratio.value):
        sides = cost.trial.stock, cost.trial.patched
        times = [
            duration(seconds) + ("*" if side.failed else "")
            for seconds, side in zip(cost.ratio.seconds, sides, strict=True)
        ]
        errors = [wording.times(error) for error in cost.trial.errors or ()] or ["", ""]
        rows.append([str(cost.ratio), *times, *errors, wording.label(cost.trial.stock)])
    if not costs:
        return ["no cost was measured, as no case that can be timed runs on both sides"]
    note = "errors are multiples of that of rounding"
    if any(cost.trial.stock.failed or cost.trial.patched.failed for cost in costs):
        note += "; * is the time of a wrong result"
    return [*aligned(rows, left=[0, 5]), note]
