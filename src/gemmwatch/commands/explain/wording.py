"""An explanation as sentences, for the terminal and for the report alike."""

from collections.abc import Callable, Sequence
from typing import Any

from gemmwatch.commands.explain.boundary import ChoiceRule, Condition
from gemmwatch.commands.explain.diagnosis import Diagnosis
from gemmwatch.commands.explain.explanation import Explanation, id_of
from gemmwatch.commands.explain.factors import ABSENT, BATCH_RANK, EMPTY, RANK, Empty
from gemmwatch.commands.explain.history import Span
from gemmwatch.commands.explain.reproducing import Ending, Reproduction
from gemmwatch.commands.explain.sizes import SizeRule
from gemmwatch.journal.storage import Run
from gemmwatch.ops.probe import ProbeKind
from gemmwatch.oracle.formats import Dtype
from gemmwatch.output.wording import confounded, count, listed
from gemmwatch.records.record import Claim, Crash, Kind, Platform, Record, Status
from gemmwatch.records.symptom import Symptom
from gemmwatch.suite.reports import Report

Need = Callable[[Condition], str]

_LISTED = 8
_AN_EMPTY_GROUP = "an empty group"
_IMPRECISE = {
    ProbeKind.NON_FINITE: "mishandles NaN or infinity",
    ProbeKind.WIDE: "is wrong for very large or very small values",
}
_SWITCHES = {
    "bias": ("no bias", "a bias"),
    "global_scale": ("no global scale", "a global scale"),
    "shuffled": ("rows sorted by group", "rows in no order"),
    "spare": ("no rows past the last group", "rows past the last group"),
    "indexed": ("rows not picked by index", "rows picked by index"),
    "vector": ("a 2-D w", "a 1-D w"),
    "reduce": ("a batch that is not added up", "a batch that is added up"),
    "inplace": ("an addend outside out", "the addend in out"),
    "fast_accum": ("no fast accumulation", "fast accumulation"),
}
_PRESENT = {"beta": "an addend", "out": "out=", BATCH_RANK: "a batch"}


def headline(found: Diagnosis) -> str:
    """What fails, and all that it was found to need."""
    return _headline(found, found.minimal[-1].op, found.symptom.output, need)


def title(explanation: Explanation) -> str:
    """The headline in the library's own names."""
    found = explanation.diagnosis
    text = _headline(found, function_name(explanation), output_name(found), _spelled_need)
    return f"{text} ({sum_of_ones(explanation)})" if explanation.plain else text


def failure(found: Diagnosis) -> str:
    return _failure(found, output_name(found), _spelled_need)


def function_name(explanation: Explanation) -> str:
    return explanation.entry or explanation.diagnosis.minimal[-1].op


def output_name(found: Diagnosis) -> str:
    case, output = found.minimal[-1], found.symptom.output
    if case.quantizes or output not in case.outputs:
        return output
    return "the result" if output == case.outputs[0] else f"the gradient of {output[1:]}"


def _spelled_need(condition: Condition) -> str:
    if condition.factor.name != "dtype":
        return need(condition)
    return _either(list(map(spelled, condition.rule.wrong)))


def spelled(value: Any) -> Any:
    """A dtype as the frameworks write it, and any other value as it is."""
    return value.info.name if isinstance(value, Dtype) else value


def _headline(found: Diagnosis, function: str, output: str, need: Need) -> str:
    needs = list(map(need, _mattering(found)))
    subject = f"{function}: {_failure(found, output, need)}"
    if found.after_backward:
        subject += " after a backward pass"
    elif len(found.minimal) > 1:
        subject += f" after {count(len(found.minimal) - 1, 'earlier case')}"
    elif found.in_training:
        subject += " when gradients are asked for"
    if (fault := found.symptom.fault_in(found.record)) and fault.in_empty_groups:
        needs = [each for each in needs if each != _AN_EMPTY_GROUP]
    partly = " (boundary only partly known)" if found.boundary.exceptions or found.cut_short else ""
    return (f"{subject}, with {'; '.join(needs)}" if needs else subject) + partly


def _mattering(found: Diagnosis) -> list[Condition]:
    named = found.after_backward and "dtype"  # the failure names it
    return [each for each in found.boundary.needs if each.factor.name != named]


def _failure(found: Diagnosis, output: str, need: Need) -> str:
    symptom, fault = found.symptom, found.symptom.fault_in(found.record)
    what = output if fault else "the call"
    if found.after_backward:
        dtype = next(each for each in found.boundary.conditions if each.factor.name == "dtype")
        what = f"the {need(dtype) + ' ' if dtype.matters else ''}forward pass"
    if fault is None:
        killed = symptom.crash is Crash.DIED
        cause = found.record.reason if killed else found.record.reason.partition(":")[0]
        if symptom.crash is Crash.HUNG:
            return f"{what} hangs"
        return f"{what} crashes ({cause})" if killed else f"{what} raises {cause}"
    if fault.in_empty_groups:
        what += " of an empty group"
    imprecise = symptom.kind is Kind.PRECISION
    if found.minimal[-1].quantizes:
        verb = "are rounded wrongly" if imprecise else "are wrong"
    else:
        verb = _IMPRECISE.get(fault.probe, "loses precision") if imprecise else "is wrong"
    return {
        Claim.UNCHANGED: f"the call writes to its input {what}",
        Claim.KEPT: f"a later call overwrites {what}",
        Claim.FORM: f"{what} is missing or has the wrong shape or dtype",
    }.get(fault.claim, f"{what} {verb}")


def need(condition: Condition) -> str:
    name, rule = condition.factor.name, condition.rule
    if isinstance(rule, SizeRule):
        return size_need(name, rule)
    return _choice_need(name, rule)


def size_need(name: str, rule: SizeRule) -> str:
    low, high, period = rule.wrong[0], rule.wrong[-1], rule.period
    if low == high:
        return f"{name} = {low}, the largest tried" if rule.above is None else f"{name} = {low}"
    if period is None:
        if rule.tail is None:
            return f"some values of {name}"
        return f"{name} ≥ {rule.tail} or some smaller values of {name}"
    bounds = name
    if rule.above is not None:
        bounds = f"{name} ≤ {high}" if rule.below is None else f"{low} ≤ {name} ≤ {high}"
    elif rule.below is not None:
        bounds = f"{name} ≥ {low}"
    if period.length == 1:
        return bounds
    joined = f"{bounds}{'' if bounds == name else ' and'}"
    if period.length == 2:
        return f"{joined} {'even' if period(0) else 'odd'}"
    if period.remainder:
        return f"{joined} {period.remainder} more than a multiple of {period.length}"
    return f"{joined} {'not ' if period.negated else ''}a multiple of {period.length}"


def _choice_need(name: str, rule: ChoiceRule) -> str:
    wrong, right = rule.wrong, rule.right
    if name in _SWITCHES:
        return _SWITCHES[name][bool(wrong[0])]
    if name == RANK:
        above = len(wrong) > 1 and min(wrong) == max(right) + 1
        return f"rank above {max(right)}" if above else f"rank {_either(wrong)}"
    if name in _PRESENT and right == (0 if name == BATCH_RANK else ABSENT,):
        return _PRESENT[name]
    if name == BATCH_RANK:
        return "no batch" if wrong == (0,) else f"{name}: {_either(wrong)}"
    if name in ("alpha", "beta") and len(right) < len(wrong):
        return f"{name} not {_either(right)}"
    if name == EMPTY:
        if right == (Empty.NONE,):
            return _AN_EMPTY_GROUP
        return "no empty group" if wrong == (Empty.NONE,) else f"empty groups: {_either(wrong)}"
    if name.startswith("layout of "):
        spared = f"anything but {_either(right)}" if right[1:] else f"not {_either(right)}"
        layouts = spared if len(right) < len(wrong) else _either(wrong)
        return f"{name.split()[-1]} {layouts}"
    return _either(wrong) if name == "dtype" else f"{name}={_either(wrong)}"


def _either(values: Sequence[Any]) -> str:
    return listed(list(map(_word, values)), "or")


def _word(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, float) else str(value)


def tried(condition: Condition, wrong: bool) -> str:
    """The values on one side. Of many sizes, those nearest the other side, and the ends."""
    rule = condition.rule
    values, others = (rule.wrong, rule.right) if wrong else (rule.right, rule.wrong)
    if isinstance(rule, ChoiceRule) or len(values) <= _LISTED:
        return ", ".join(_word(spelled(value)) for value in values)
    ends = (others[0], others[-1]) if others else (condition.factor.value,)
    nearest = sorted(values, key=lambda value: min(abs(value - end) for end in ends))
    shown = {values[0], values[-1], *nearest[: _LISTED - 2]}
    parts = [str(value) if value in shown else "…" for value in values]
    kept = [part for part, before in zip(parts, ["", *parts], strict=False) if part != before]
    return f"{', '.join(kept)} ({len(values)} values)"


def varied(found: Diagnosis) -> list[Condition]:
    """Those that matter first. Where gradients are needed, which ones is seldom worth a line."""
    needed = "grad" if found.after_backward or found.in_training else ""
    tested = (each for each in found.boundary.conditions if each.matters or each.rule.wrong[1:])
    shown = (each for each in tested if each.matters or each.factor.name != needed)
    return sorted(shown, key=lambda each: not each.matters)


def indifferent(found: Diagnosis) -> str:
    return ", ".join(each.factor.name for each in varied(found) if not each.matters)


def others(found: Diagnosis) -> list[str]:
    def some(values: Sequence[object]) -> str:
        few = len(values) <= _LISTED
        return (
            _either(values) if few else f"at {len(values)} values from {values[0]} to {values[-1]}"
        )

    return [
        f"with {other.factor} {some(other.values)} it gives {failure_name(other.record)} instead"
        for other in found.others
    ]


def random_check(found: Diagnosis) -> str:
    boundary = found.boundary
    inside, outside = (
        [point for point in boundary.points if point.predicted is side] for side in (True, False)
    )
    parts = []
    if inside:
        failed = sum(point.failed for point in inside)
        parts.append(f"{failed} of {count(len(inside), 'random case')} inside the boundary failed")
    if outside:
        passed = sum(not point.failed for point in outside)
        parts.append(f"{passed} of {count(len(outside), 'random case')} outside it did not")
    text = " and ".join(parts) or "no random case could be tried against it"
    if boundary.exceptions:
        text += "; so it holds only near the minimal case"
    if found.cut_short:
        text += "; time ran out, so a smaller case may fail, and values are left untried"
    return text


def rate(found: Diagnosis) -> str:
    """Empty unless the failure comes and goes."""
    if found.effort.tries > 1:
        return f"it shows only in some processes, so each case had up to {found.effort.tries}"
    if found.effort.calls:
        return f"it shows only in some calls, so each case had at least {found.effort.calls}"
    return ""


def sum_of_ones(explanation: Explanation) -> str:
    if not (plain := explanation.plain):
        return ""
    dtype = plain.steps[-1].dtype.info.name
    if plain.right != plain.terms:  # alpha scales it
        return f"operands of ones give {plain.got:g} in place of {plain.right:g} in {dtype}"
    return f"{plain.terms} ones sum to {plain.got:g} in {dtype}"


def standing(report: Report, platform: Platform) -> str:
    """What a report that describes the failure means on this build."""
    name = f"“{report.title}” ({report.url or report.name})"
    fix = f"{platform.package} {report.first_good}"
    if report.fixed_on(platform):
        return f"it looks like {name}, which was fixed in {fix}, so that fault may be back"
    if not report.expected_on(platform):
        return f"it looks like {name}, which was known only from {report.first_bad} on"
    if report.first_good:
        return f"this is a known fault, {name}, and it is fixed in {fix}"
    return f"this is a known fault, {name}, and no release is known to fix it"


def stand_in(explanation: Explanation) -> str:
    initial = explanation.diagnosis.initial
    if not initial.stands_in:
        return ""
    return (
        f"the given case is too slow here and was not finished; this explains the smaller "
        f"{id_of(initial.steps)}"
    )


def script_verdict(reproduction: Reproduction) -> str:
    shown, runs = len(reproduction.shown), reproduction.runs
    if shown:
        return f"it showed the failure in {shown} of {count(len(runs), 'run')}"
    if runs[0].ending is Ending.OTHER:
        return f"it did NOT show the failure, and ended with: {runs[0].last_line}"
    return "it did NOT show the failure; use the gemmwatch command to see it"


def effect(symptom: Symptom, record: Record) -> str:
    """Of a workaround."""
    if symptom.shown_by(record):
        return "does not help"
    if record.status is Status.UNSUPPORTED:
        return f"cannot run it: {record.reason}"
    if symptom.judge(record) is None:
        return f"gives {failure_name(record)} instead"
    if record.failed:
        return f"avoids it, but gives {failure_name(record)}"
    return "does not reach this call, which passed by chance" if record.bypassed else "fixes it"


def failure_name(record: Record) -> str:
    if record.status is Status.CRASHED:
        return f"a crash ({record.reason})"
    outputs = {kind: [f.output for f in record.faults if f.kind is kind] for kind in Kind}
    return " and ".join(f"wrong {k} in {', '.join(names)}" for k, names in outputs.items() if names)


def builds(span: Span, version: str) -> list[tuple[str, str]]:
    rows = []
    if span.before:
        run, record = span.before
        if record.status is Status.OK:
            rows.append(("last good build", _build(run)))
        else:
            state = failure_name(record) if record.failed else "no support for the case"
            rows.append(("build before", f"{_build(run)}, which has {state}"))
    if span.first_bad or span.before:
        first = _build(span.first_bad) if span.first_bad else version
        rows.append(("first bad build", first if span.before else f"{first}, the oldest recorded"))
    if span.confounders:
        rows.append(("caution", confounded(span.confounders)))
    if span.next_good:
        rows.append(("right again in", _build(span.next_good)))
    return rows


def _build(run: Run) -> str:
    named = run.commit.lstrip("v").startswith(run.build)
    return run.build if named or not run.commit else f"{run.build} (commit {run.commit[:10]})"
