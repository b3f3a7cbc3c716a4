"""An explanation as a report to paste upstream.

It speaks of the library's own function and of the script's variables. Our ids come last.
"""

from collections.abc import Iterable, Sequence

from gemmwatch.commands.explain import wording as words
from gemmwatch.commands.explain.explanation import Explanation, id_of
from gemmwatch.commands.explain.output import SCRIPT, script
from gemmwatch.ops.cases import Case
from gemmwatch.output.markdown import code, fenced, plain, table
from gemmwatch.output.wording import count, failure_lines, listed
from gemmwatch.privacy import scrub
from gemmwatch.records.record import Kind, Platform, Record

_SHOWN_EXCEPTIONS = 4
_SHOWN_STEPS = 8
_LONGEST_SCRIPT = 50_000  # characters; an issue on GitHub holds 65,536
_NOTABLE_ERROR = 1.5


def markdown(explanation: Explanation) -> str:
    sections = {
        "To reproduce": _script(explanation),
        "When it happens": _boundary(explanation),
        "What else was tried": _neighbours(explanation),
        "Builds": _builds(explanation),
        "Environment": [_table(("", ""), _environment(explanation.platform))],
        "How it was found": _origin(explanation),
    }
    blocks = [f"# {plain(words.title(explanation))}", *_opening(explanation)]
    for title, parts in sections.items():
        blocks += [f"## {title}", *filter(None, parts)] if parts else []
    return "\n\n".join(blocks) + "\n"


def _opening(explanation: Explanation) -> list[str]:
    found, platform = explanation.diagnosis, explanation.platform
    where = plain(f"{platform.package} {scrub(platform.version)} ({platform.device})")
    call = f"On {where}, {code(words.function_name(explanation))}"
    if example := explanation.plain:
        output = words.output_name(found)
        text = f"{call} loses precision in {output}: {words.sum_of_ones(explanation)}."
        text += f" The call has {_operands(example.steps[-1])}."
        if example.steps[-1].quantized:
            text += " Every code and every scale in the script stands for 1."
    else:
        text = f"{call} fails on {_operands(found.minimal[-1])}: {plain(words.failure(found))}."
    notes = [
        "it needs the script's earlier calls in the same process" if found.minimal[1:] else "",
        words.rate(found),
        "the call ran on quantised values that were decoded beforehand"
        if found.record.emulated
        else "",
    ]
    known = (words.standing(report, platform) for report in explanation.reports)
    paragraph = " ".join([text, *(_sentence(note) for note in notes if note)])
    return [paragraph, *(f"**{plain(_sentence(each))}**" for each in known)]


def _operands(case: Case) -> str:
    shapes = [f"{name} of shape {case.shape(name)}" for name in case.layouts]
    formats = [f"{name} in {case.op}" for name in case.quantized]
    groups = [count(len(case.m), "group")] if case.grouped else []
    facts = ", ".join([case.dtype.info.name, *formats, *groups])
    return f"{listed(shapes, 'and')} ({facts})"


def _script(explanation: Explanation) -> list[str]:
    reproduction = explanation.reproduction
    text = script(explanation).rstrip()
    printed = "\n".join(ran.last_line for ran in reproduction.shown[:1])
    return [
        fenced(text, "python")
        if len(text) < _LONGEST_SCRIPT
        else f"The script is too long to paste; attach {SCRIPT}.",
        f"`python {SCRIPT}` was run on this build, and "
        f"{plain(scrub(words.script_verdict(reproduction)))}{':' if printed else '.'}",
        fenced(scrub(printed)) if printed else "",
    ]


def _boundary(explanation: Explanation) -> list[str]:
    found = explanation.diagnosis
    rows = [
        (each.factor.name, words.tried(each, wrong=True), words.tried(each, wrong=False))
        for each in words.varied(found)
    ]
    if found.after_backward:
        rows.insert(0, ("an earlier backward pass", "yes", "no"))
    shared = " Earlier calls changed with it in what they share." if found.minimal[1:] else ""
    return [
        f"One thing was changed at a time.{shared} M is the number of rows of x, K is its last "
        "axis, and N is that of y and of its gradient dy. Values that are not listed were not "
        "tried, or cannot run.",
        _table(("", "Fails", "Does not"), rows),
        f"With everything changed at once, {words.random_check(found)}.",
        "\n".join(f"- {plain(_sentence(scrub(other)))}" for other in words.others(found)),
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
        "Among the builds that were tried on this kind of device:",
        _table(("", ""), [(what, scrub(build)) for what, build in rows]),
    ]


def _origin(explanation: Explanation) -> list[str]:
    found, given = explanation.diagnosis, explanation.given.split("/")
    source = f"`{explanation.given}`"
    if len(given) > _SHOWN_STEPS:
        source = f"`{given[-1]}` after {count(len(given) - 1, 'other case')}"
    what = "shortest sequence, run in this order" if found.minimal[1:] else "smallest case, run"
    failure = "\n".join([*(id_of((case,)) for case in found.minimal), *failure_lines(found.record)])
    reduced = found.minimal != found.initial.steps and not found.symptom.crash
    around = dict.fromkeys(f"`{id_of((each.around,))}`" for each in found.boundary.conditions)
    notes = [
        words.stand_in(explanation),
        f"the boundary was mapped in {' for sizes, and otherwise in '.join(around)}",
        *(
            f"`{id_of((point.case,))}` is {'inside' if point.predicted else 'outside'} it, "
            f"but {'failed' if point.failed else 'did not fail'}"
            for point in found.boundary.exceptions[:_SHOWN_EXCEPTIONS]
        ),
        f"the builds are those that recorded `{explanation.span.id}`" if explanation.span else "",
    ]
    return [
        f"`gemmwatch explain` reduced it from {source}. The {what} in a new process:",
        fenced(scrub(failure) if found.symptom.crash else failure),
        fenced("\n".join(_original(found.initial.record))) if reduced else "",
        " ".join(_sentence(note) for note in notes if note),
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
