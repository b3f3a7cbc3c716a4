"""An explanation as a script, as a report to paste upstream, and for a person at a terminal."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from gemmwatch.commands.explain import wording as words
from gemmwatch.commands.explain.explanation import Explanation, Passed, id_of
from gemmwatch.commands.explain.script import with_docstring
from gemmwatch.output.markdown import fenced, plain, table
from gemmwatch.output.wording import count, failure_lines
from gemmwatch.privacy import scrub
from gemmwatch.records.record import Kind, Platform, Record

SCRIPT, REPORT = "repro.py", "report.md"
_SHOWN_EXCEPTIONS = 4
_SHOWN_STEPS = 8
_LONGEST_SCRIPT = 50_000  # characters; an issue on GitHub holds 65,536
_NOTABLE_ERROR = 1.5


def script(explanation: Explanation) -> str:
    reproduction = explanation.reproduction
    summary = words.headline(explanation.diagnosis)
    if reproduction.shown:
        summary += ". Exits 1 on the fault, and 0 on a right build."
    else:
        summary += ". When it was written, this script did NOT show the fault."
    return with_docstring(reproduction.script, summary)


def markdown(explanation: Explanation) -> str:
    sections = {
        "Symptom": _symptom(explanation),
        "Boundary": _boundary(explanation),
        "Script": _script(explanation),
        "Neighbours and workarounds": _neighbours(explanation),
        "Builds": _builds(explanation),
        "Environment": [_table(("", ""), _environment(explanation.platform))],
    }
    blocks = [f"# {plain(words.headline(explanation.diagnosis))}"]
    for title, parts in sections.items():
        blocks += [f"## {title}", *filter(None, parts)] if parts else []
    return "\n\n".join(blocks) + "\n"


def _symptom(explanation: Explanation) -> list[str]:
    found, platform = explanation.diagnosis, explanation.platform
    several = len(found.minimal) > 1
    steps = "\n".join(id_of((case,)) for case in found.minimal)
    what = "shortest sequence found, run in this order" if several else "smallest case found, run"
    failure = "\n".join(failure_lines(found.record))
    given = explanation.given.split("/")
    source = f"`{explanation.given}`"
    if len(given) > _SHOWN_STEPS:
        source = f"`{given[-1]}` after {count(len(given) - 1, 'other case')}"
    reduced = found.minimal != found.initial.steps and not found.symptom.crash
    notes = [
        words.rate(found),
        "the kernel ran on NVFP4 values decoded beforehand" if found.record.emulated else "",
        f"it was reduced from {source}",
        words.stand_in(explanation),
    ]
    notation = (
        "y = x·wᵀ, with x of (M, K) and w of (N, K), or one w for each group of rows; "
        "dx, dw and db are the gradients. "
        if "y" in found.minimal[-1].outputs
        else ""
    )
    return [
        f"On {plain(f'{platform.package} {scrub(platform.version)}, {platform.device}')}. "
        f"{notation}The {what} in a new process:",
        fenced(steps),
        fenced(scrub(failure) if found.symptom.crash else failure),
        " ".join(_sentence(note) for note in notes if note),
        fenced("\n".join(_original(found.initial.record))) if reduced else "",
    ]


def _original(record: Record) -> list[str]:
    """The larger case often shows better how much is lost."""
    errors = [
        f"the RMS error of {fault.output} is {record.errors[fault.output]:.3g} times that of "
        "a correctly rounded result"
        for fault in record.faults
        if fault.kind is Kind.PRECISION and record.errors.get(fault.output, 0) > _NOTABLE_ERROR
    ]
    return [record.id, *failure_lines(record), *errors]


def _boundary(explanation: Explanation) -> list[str]:
    found = explanation.diagnosis
    boundary = found.boundary
    rows = [
        (each.factor.name, words.tried(each, wrong=True), words.tried(each, wrong=False))
        for each in words.varied(found)
    ]
    if found.after_backward:
        rows.insert(0, ("an earlier backward pass", "yes", "no"))
    around = dict.fromkeys(f"`{id_of((each.around,))}`" for each in boundary.conditions)
    shared = " Earlier steps changed with it in what they share." if found.minimal[1:] else ""
    notes = [
        f"- `{id_of((point.case,))}` is {'inside' if point.predicted else 'outside'}, "
        f"but {'failed' if point.failed else 'did not fail'}."
        for point in boundary.exceptions[:_SHOWN_EXCEPTIONS]
    ]
    notes += [f"- {plain(_sentence(scrub(other)))}" for other in words.others(found)]
    return [
        f"One thing was changed at a time, in {' for sizes, and otherwise in '.join(around)}."
        f"{shared} Values that are not listed were not tried, or cannot run.",
        _table(("", "Shows it", "Does not"), rows),
        f"With everything changed at once, {words.random_check(found)}.",
        "\n".join(notes),
    ]


def _script(explanation: Explanation) -> list[str]:
    reproduction = explanation.reproduction
    text = script(explanation).rstrip()
    printed = "\n".join(ran.last_line for ran in reproduction.shown[:1])
    return [
        f"`python {SCRIPT}` was run on this build, and "
        f"{plain(scrub(words.script_verdict(reproduction)))}.",
        fenced(text, "python")
        if len(text) < _LONGEST_SCRIPT
        else f"It is too long to paste; attach {SCRIPT}.",
        fenced(scrub(printed)) if printed else "",
    ]


def _neighbours(explanation: Explanation) -> list[str]:
    symptom = explanation.diagnosis.symptom
    rows = list(explanation.reproduction.neighbours)
    rows += [
        (f"{workaround.summary} ({workaround.name})", words.effect(symptom, record))
        for workaround, record in explanation.workarounds
    ]
    rows = [(what[0].upper() + what[1:], scrub(how)) for what, how in rows]
    return [_table(("Tried", "Result"), rows)]


def _builds(explanation: Explanation) -> list[str]:
    if not (span := explanation.span):
        return []
    rows = words.builds(span, explanation.platform.version)
    return [
        f"Among the builds on which `{span.id}` was recorded on this kind of device:",
        _table(("", ""), [(what, scrub(build)) for what, build in rows]),
    ]


def _environment(platform: Platform) -> list[tuple[str, str]]:
    rows = {
        platform.package: platform.version,
        "commit": platform.commit,
        "device": f"{platform.device} ({platform.backend})",
        "driver": platform.driver,
        "system": platform.os,
        "Python": platform.python,
        "NumPy": platform.numpy,
        "threads": str(platform.threads or ""),
        "switches": ", ".join(f"{name}={value}" for name, value in platform.switches.items()),
    }
    # A computer is often named after its device, and that name must survive.
    kept = {"device": rows["device"]}
    return [(name, kept.get(name) or scrub(value)) for name, value in rows.items() if value]


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return table(heading, ([*map(plain, row)] for row in rows))


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def summary(explanation: Explanation, folder: Path) -> str:
    found, span = explanation.diagnosis, explanation.span
    rows = [
        ("note", words.stand_in(explanation)),
        ("minimal", id_of(found.minimal)),
        *(("", line) for line in failure_lines(found.record, 4)),
        ("", words.rate(found)),
        ("boundary", words.random_check(found)),
        *(("", other) for other in words.others(found)),
        ("no effect", words.indifferent(found)),
        *(("neighbour", f"{what}: {how}") for what, how in explanation.reproduction.neighbours),
        *(
            ("workaround", f"{workaround.name} {words.effect(found.symptom, record)}")
            for workaround, record in explanation.workarounds
        ),
        *(
            ("history", f"{what}: {build}")
            for what, build in (words.builds(span, explanation.platform.version) if span else ())
        ),
        ("script", f"{folder / SCRIPT}: {words.script_verdict(explanation.reproduction)}"),
        ("report", f"{folder / REPORT}, from {count(explanation.trials, 'trial')}"),
    ]
    lines = (f"{label:<11}{text}" for label, text in rows if text)
    return "\n".join([words.headline(found), "", *lines])


def nothing_to_explain(passed: Passed, earlier: Sequence[Path]) -> str:
    platform = passed.platform
    replay = f", also after the {count(passed.replayed, 'case')} that the journal has before it"
    lines = [
        f"The case is right on {platform.package} {platform.version}: it passed in "
        f"{count(passed.processes, 'new worker')}{replay if passed.replayed else ''}. "
        "Nothing was written.",
        "If it fails only after other cases, give those first, as in A/B/CASE. "
        "If it fails very rarely, add calls=100000 to it.",
    ]
    return "\n".join([*lines, *(f"{path} is from an earlier run." for path in earlier)])
