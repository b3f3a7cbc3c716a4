"""Recordings and their verdicts, for a person and for a script."""

from collections.abc import Sequence
from typing import Any

from gemmwatch.commands.drift import limits
from gemmwatch.commands.drift.limits import Measure, Reading
from gemmwatch.commands.drift.recording import Recording
from gemmwatch.commands.drift.spelling import quoted
from gemmwatch.commands.drift.verdict import (
    Doubt,
    DriftVerdict,
    Fork,
    ForkSide,
    RecordingComparison,
    TextFork,
)
from gemmwatch.oracle.formats import Dtype
from gemmwatch.output.tables import aligned
from gemmwatch.output.wording import count
from gemmwatch.words import printable

_INDENT = " " * 12
_BEFORE, _AFTER = 70, 40  # characters quoted round a fork; each quotation fits one line
_MEASURES = {
    Measure.FORK: "both gaps at a fork",
    Measure.MEAN: "change of a gap, mean",
    Measure.PEAK: "change of a gap, largest",
    Measure.LEVEL: "change of the best logit, median",
}
_DOUBTS = {
    Doubt.NO_LOGPROBS: "a server gave no logprobs, so no verdict is possible: text alone cannot "
    "tell rounding from a fault",
    Doubt.UNSCORED_FORK: "a server gave no usable logprobs for the token at which the texts part",
    Doubt.LARGE_LOGITS: "rounding explains this only if the logits are as large as on one side, "
    "and the other does not confirm that; record both in fp32",
    Doubt.EXPERTS: "this is more than rounding, but no more than a near-tie between experts can "
    "cause; another prompt will show whether it recurs",
    Doubt.ACTIVATIONS: "this model quantises its activations, which can cause that much",
}
_NEXT = [
    "which kernel? On each machine:",
    "  gemmwatch audit -- ...   verifies your model's own calls, and names the first wrong one",
    "  gemmwatch check          sweeps the shapes and layouts at which kernels fail",
    "  gemmwatch drift kernels  sets the machines' kernels side by side",
]


def describe(recording: Recording) -> str:
    engine = recording.engine
    dtype = f"{engine.dtype or 'dtype not given'}{' with TF32' if engine.tf32 else ''}"
    patch = f", under {engine.workaround}" if engine.workaround else ""
    return printable(f"{recording.model.name}, {dtype}, {engine.description}{patch}")


def recorded(recording: Recording, name: str, wanted: int | None) -> str:
    """`wanted` is the number of tokens that it was to follow."""
    steps = recording.steps
    done = f"{'followed' if recording.forced else 'decoded'} {count(len(steps), 'token')}"
    lines = [describe(recording), _excerpt(recording.text)]
    if not len(steps):
        done = "text only; the server gave no logprobs, so a fork will get no verdict"
    if wanted is not None and len(steps) < wanted:
        done += f" of {wanted:,}, as the recording does not say which token comes next"
    lines.append(f"{printable(name)}: {done}")
    if len(steps.broken):
        lines += _said("FAULT", [*_broken("this run", recording), *_NEXT])
    return "\n".join(lines)


def _excerpt(text: str) -> str:
    return quoted(text[: 2 * _BEFORE]) + ("..." if len(text) > 2 * _BEFORE else "")


def comparison(drift: RecordingComparison, names: Sequence[str]) -> str:
    sides = zip("AB", names, (drift.a, drift.b), strict=True)
    heading = [f"{side}  {printable(name)}: {describe(each)}" for side, name, each in sides]
    advice = [_INDENT + line for line in _NEXT] if drift.verdict is DriftVerdict.FAULT else []
    return "\n".join([*heading, "", *_body(drift), *advice])


def batching(drifts: dict[str, RecordingComparison]) -> str:
    lines = [describe(next(iter(drifts.values())).a)]
    for title, drift in drifts.items():
        lines += ["", f"== {title}", "", *_body(drift)]
    if any(drift.verdict is DriftVerdict.FAULT for drift in drifts.values()):
        lines += ["", *_NEXT]
    return "\n".join(lines)


def _body(drift: RecordingComparison) -> list[str]:
    lines = []
    if isinstance(drift.fork, Fork):
        lines += [*_fork(drift.fork, drift), ""]
    elif drift.fork:
        lines += [*_text_fork(drift.fork), ""]
    if drift.readings and not drift.same_bits:
        rows = [["in logits", "found", "limit", ""]]
        rows += [_reading(reading, drift) for reading in drift.readings]
        lines += [*aligned(rows, left=[0, 3]), ""]
    label = "NO VERDICT" if drift.verdict is DriftVerdict.NONE else drift.verdict.upper()
    return [*lines, *_said(label, [*_findings(drift), *_caveats(drift)])]


def _said(label: str, lines: list[str]) -> list[str]:
    return [label.ljust(len(_INDENT)) + lines[0], *(_INDENT + line for line in lines[1:])]


def _after(text: str) -> str:
    if not text:
        return "straight after the prompt"
    return f"after {'...' if len(text) > _BEFORE else ''}{quoted(text[-_BEFORE:])}"


def _number(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 0.01 else f"{value:.3f}"


def _fork(fork: Fork, drift: RecordingComparison) -> list[str]:
    names = [quoted(choice.token.data) for choice in fork.choices]
    if names[0] == names[1] or '""' in names:
        names = [f"{name} (id {c.token.id})" for name, c in zip(names, fork.choices, strict=True)]
    rows = [["", "chose", *names, "top-2 gap", ""]]
    for place, (side, choice) in enumerate(zip((drift.a, drift.b), fork.choices, strict=True)):
        scores = [
            _number(choice.score),
            "unlisted" if choice.rival is None else _number(choice.rival),
        ]
        gap = "" if choice.gap is None else _number(choice.gap)
        kind = "logprobs" if side.engine.served else "logits"
        rows.append(["AB"[place], names[place], *scores[:: -1 if place else 1], gap, kind])
    before = _after(fork.before.decode(errors="backslashreplace"))
    return [f"First fork at token {fork.position + 1:,}, {before}", *aligned(rows, left=[0, 1, 5])]


def _text_fork(fork: TextFork) -> list[str]:
    return [
        f"First fork at character {len(fork.before) + 1:,}, {_after(fork.before)}",
        *(
            f"{side}  {quoted(rest[:_AFTER]) if rest else 'ends'}"
            for side, rest in zip("AB", fork.after, strict=True)
        ),
    ]


def _reading(reading: Reading, drift: RecordingComparison) -> list[str]:
    notes = ["BEYOND"] if reading.beyond else []
    word = "from" if reading.measure in (Measure.MEAN, Measure.LEVEL) else "at"
    notes.append(f"{word} token {drift.positions[reading.row] + 1:,}")
    numbers = (f"{number:.3g}" for number in (reading.value, reading.limit))
    return [_MEASURES[reading.measure], *numbers, " ".join(notes)]


def _broken(side: str, recording: Recording) -> list[str]:
    lines = [
        f"{side} has logits that are NaN or infinite at token {recording.steps.broken[0] + 1:,}"
    ]
    if recording.engine.dtype is Dtype.FP16:
        lines.append("some models overflow fp16 on right kernels too; if bf16 works, that is why")
    return lines


def _findings(drift: RecordingComparison) -> list[str]:
    sides = {"A": drift.a, "B": drift.b}
    if broken := [_broken(name, side) for name, side in sides.items() if len(side.steps.broken)]:
        return list(dict.fromkeys(line for lines in broken for line in lines))
    if drift.doubt:
        return [_DOUBTS[drift.doubt]]
    if not drift.positions:
        return ["the texts are the same as far as both go; without logprobs, that is all there is"]
    coarser = max((drift.a.engine, drift.b.engine), key=limits.unit)
    rounding = f"{coarser.dtype or Dtype.BF16} rounding"
    compared = count(len(drift.positions), "position")
    chosen = f"the choice differs at {drift.forks:,} of {compared}"
    if not drift.forks:
        chosen = f"the same token at {'all ' if len(drift.positions) > 1 else ''}{compared}"
    if drift.verdict is DriftVerdict.FAULT:
        return [
            f"{chosen}, {'and' if drift.forks else 'but'} logits differ by more than {rounding}"
        ]
    if drift.same_bits:
        return [f"{chosen}, with the same scores bit for bit"]
    return [f"{chosen}, and logits differ by no more than {rounding}"]


def _caveats(drift: RecordingComparison) -> list[str]:
    a, b, lines = drift.a, drift.b, []
    if not drift.positions:
        return []
    rest = min(len(a.steps), len(b.steps)) - drift.positions[-1] - 1
    if rest > 0 and drift.fork and drift.verdict is not DriftVerdict.FAULT:
        lines.append("past the fork the texts differ; record B with --follow A to compare it all")
    elif not (drift.fork or (a.stopped and b.stopped)):
        first, second = len(a.steps.data()), len(b.steps.data())
        if first != second:
            lines.append(f"{'A' if first > second else 'B'} goes on beyond that")
    if drift.verdict is DriftVerdict.FAULT:
        if a.engine.served or b.engine.served:
            lines.append(
                "a server does not show its weights: another quantisation or chat template "
                "would look the same"
            )
    elif not drift.same_bits:
        if None in (a.engine.dtype, b.engine.dtype):
            lines.append("a server counts as bf16 unless it is recorded with --dtype")
        elif a.engine.dtype != b.engine.dtype:
            lines.append("the dtypes differ, so the limits are those of the coarser")
        lines.append("a fault below these limits shows only in `gemmwatch audit` or `check`")
    return lines


def as_json(drift: RecordingComparison) -> dict[str, Any]:
    return {
        "verdict": drift.verdict,
        "doubt": drift.doubt,
        "a": describe(drift.a),
        "b": describe(drift.b),
        "compared": len(drift.positions),
        "forks": drift.forks,
        "same_bits": drift.same_bits,
        "non_finite": [name for name in "ab" if len(getattr(drift, name).steps.broken)],
        "fork": drift.fork and _fork_json(drift.fork),
        "measures": [
            {
                "name": each.measure,
                "found": each.value,
                "limit": each.limit,
                "token": drift.positions[each.row] + 1,
            }
            for each in drift.readings
        ],
    }


def _fork_json(fork: Fork | TextFork) -> dict[str, Any]:
    def side(choice: ForkSide) -> dict[str, Any]:
        text = choice.token.data.decode(errors="backslashreplace")
        scores = {"score": choice.score, "rival": choice.rival, "gap": choice.gap}
        return {"text": text, "id": choice.token.id, **scores}

    if isinstance(fork, TextFork):
        a, b = ({"text": rest[:_AFTER]} for rest in fork.after)
        return {"token": None, "before": fork.before, "a": a, "b": b}
    a, b = map(side, fork.choices)
    before = fork.before.decode(errors="backslashreplace")
    return {"token": fork.position + 1, "before": before, "a": a, "b": b}
