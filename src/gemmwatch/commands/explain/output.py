"""An explanation as a script, and for a person at a terminal."""

from collections.abc import Sequence
from pathlib import Path

from gemmwatch.commands.explain import wording as words
from gemmwatch.commands.explain.explanation import Explanation, Passed, id_of
from gemmwatch.commands.explain.script import with_docstring
from gemmwatch.output.wording import count, failure_lines

SCRIPT, REPORT = "repro.py", "report.md"


def script(explanation: Explanation) -> str:
    reproduction = explanation.reproduction
    summary = words.title(explanation)
    if reproduction.shown:
        summary += ". Exits 1 on the fault, and 0 on a right build."
    else:
        summary += ". When it was written, this script did NOT show the fault."
    return with_docstring(reproduction.script, summary)


def summary(explanation: Explanation, folder: Path) -> str:
    found, span = explanation.diagnosis, explanation.span
    rows = [
        ("note", words.stand_in(explanation)),
        *(("known", words.standing(each, explanation.platform)) for each in explanation.reports),
        ("plainly", words.sum_of_ones(explanation)),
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
