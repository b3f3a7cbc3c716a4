"""Case ids: readable, safe in a shell, without defaults, and parsed back to the same case."""

import re
from collections.abc import Iterable
from dataclasses import fields
from itertools import groupby
from types import UnionType
from typing import Any

from gemmwatch.errors import CannotRun, unknown
from gemmwatch.ops.cases import DEFAULTS, Case, Sequence, Subject, make_case, steps_of
from gemmwatch.ops.op_table import OPS
from gemmwatch.ops.validity import MAX_DIMENSIONS

MAX_GROUPS = 1 << 20
MAX_TOTAL_GROUPS = 1 << 24  # of an id or a file; 128 MiB of sizes, however briefly they are written
MAX_STEPS = 10_000  # enough to replay a whole sweep several times over
MAX_CASES = 100_000  # of a file, steps included; the controller keeps about 10 kB for each
_SHOWN_LETTERS = 300
_LONG_RUN = 17  # equal groups from which an id says 64of8 rather than 8+8+...
_TYPES: dict[str, Any] = {field.name: field.type for field in fields(Case)}
SPELLINGS = {
    "float32": "fp32",
    "bfloat16": "bf16",
    "float16": "fp16",
    "float": "fp32",
    "half": "fp16",
    "true": "1",
    "false": "0",
}
_EXAMPLE = "linear:m=2x13,n=1024,k=1024,dtype=bf16"


def format_id(subject: Subject) -> str:
    return "/".join(
        f"{case.op}:" + ",".join(f"{name}={text}" for name, text in id_fields(case).items())
        for case in steps_of(subject)
    )


def id_fields(case: Case) -> dict[str, str]:
    """The fields that differ from their defaults, as they are written."""
    written, defaults = {}, DEFAULTS | {"grad": OPS[case.op].grad}
    for name in case.fields:
        value = getattr(case, name)
        if name == "m":
            written[name] = _format_groups(case) if case.grouped else _format_dimensions(case)
        elif name == "vector":
            written |= {"n": name} if value else {}
        elif name in OPS[case.op].required or value != defaults[name]:
            written[name] = _format_value(name, value)
    return written


def default_fields(op: str) -> dict[str, str]:
    """The fields that an id of this op leaves out, as they would be written."""
    defaults = DEFAULTS | {"grad": OPS[op].grad}
    named = (name for name in OPS[op].optional if defaults[name] is not None)
    return {name: _format_value(name, defaults[name]) for name in named}


def seed_of(case: Case) -> str:
    """What a case's inputs depend on: all of it but how often it is called and what is timed."""
    kept = {name: text for name, text in id_fields(case).items() if name not in ("calls", "time")}
    return " ".join([case.op, *(f"{name}={text}" for name, text in kept.items())])


def gaussian_seed_of(case: Case) -> str:
    """The fingerprinted probe has a stream of its own.

    How much the other probes draw depends on the device's contract and on what has failed.
    """
    return f"{seed_of(case)} Gaussian"


def parse_id(text: str) -> Subject:
    """Read an id, whatever its spacing and letter case."""
    steps, groups = [], 0
    try:
        for part in text.lower().split("/"):
            steps.append(_parse_case(part))
            groups = _add_groups(groups, steps[-1])
    except CannotRun as error:
        raise CannotRun(f"bad case id {_cut(text)!r}: {_cut(str(error))}") from None
    return steps[0] if len(steps) == 1 else Sequence(tuple(steps))


class CaseList:
    """The cases that one file gives, within the limits.

    `parse_id` has no limit on steps, because it also reads the replay of a worker's whole history.
    """

    def __init__(self) -> None:
        self.subjects: list[Subject] = []
        self._cases = self._groups = 0

    def add(self, id: str) -> None:
        steps = id.count("/") + 1
        if steps > MAX_STEPS:
            raise CannotRun(f"a sequence can have at most {MAX_STEPS:,} steps, not {steps:,}")
        self._cases += steps
        if self._cases > MAX_CASES:
            raise CannotRun(f"a file can give at most {MAX_CASES:,} cases, steps included")
        self.subjects.append(parse_id(id))
        for case in steps_of(self.subjects[-1]):
            self._groups = _add_groups(self._groups, case)


def as_subjects(given: object) -> list[Subject]:
    """What a suite file gives, as read back from its ids, which is how a worker will see it."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise CannotRun(f"a list of cases is needed, not {type(given).__name__}")
    found = CaseList()
    for item in given:
        if not isinstance(item, Case | Sequence | str):
            raise CannotRun(f"{_cut(repr(item))} is neither a case nor an id")
        found.add(item if isinstance(item, str) else format_id(item))
    return found.subjects


def _add_groups(total: int, case: Case) -> int:
    total += len(case.m) if case.grouped else 0
    if total > MAX_TOTAL_GROUPS:
        raise CannotRun(f"the cases can list at most {MAX_TOTAL_GROUPS:,} groups in all")
    return total


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN_LETTERS else f"{text[:_SHOWN_LETTERS]}..."


def last_case(id: str) -> Case:
    """Of a sequence, the step that is timed and fingerprinted."""
    return steps_of(parse_id(id))[-1]


def _format_value(name: str, value: Any) -> str:
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    if name in ("alpha", "beta"):
        return repr(float(value) + 0).removesuffix(".0")  # adding 0 drops the sign of a zero
    return str(int(value) if isinstance(value, bool) else value)


def _format_dimensions(case: Case) -> str:
    return _format_value("m", case.m) or "vector"


def _format_groups(case: Case) -> str:
    if OPS[case.op].grouped is None and len(case.m) == 1:
        return f"1of{case.m[0]}"  # a bare size would read as the dense product
    runs = ((size, len(list(run))) for size, run in groupby(case.m))
    return "+".join(
        f"{count}of{size}" if count >= _LONG_RUN else "+".join([str(size)] * count)
        for size, count in runs
    )


def _parse_case(text: str) -> Case:
    op, colon, rest = (part.strip() for part in text.partition(":"))
    if not colon:
        raise CannotRun(f"it should look like {_EXAMPLE}")
    if op not in OPS:
        raise unknown("op", op, OPS)
    kind = OPS[op]
    given: dict[str, str] = {}
    for item in filter(str.strip, rest.split(",")):
        name, equals, value = (part.strip() for part in item.partition("="))
        if not equals:
            raise CannotRun(f"{name!r} should be name=value, as in {_EXAMPLE}")
        if name not in kind.required + kind.optional:
            raise unknown(f"field of {op}", name, kind.required + kind.optional)
        if name in given:
            raise CannotRun(f"{name} is given twice")
        given[name] = value
    rows = given.pop("m", None)
    if given.get("n") == "vector" and "vector" in kind.optional:
        given |= {"n": "1", "vector": "1"}
    grouped = bool(re.search(r"\+|of", rows or "")) if kind.grouped is None else kind.grouped
    values = {name: parse_field(name, value) for name, value in given.items()}
    if rows is not None:
        values["m"] = _parse_groups(rows) if grouped else _parse_dimensions(rows)
    return make_case(kind, grouped, **values)


def parse_field(name: str, text: str) -> Any:
    """The value of any field but m."""
    kind, text = _TYPES[name], SPELLINGS.get(text.removeprefix("torch."), text)
    if isinstance(kind, UnionType):  # None is said by leaving the field out
        kind = kind.__args__[0]
    if name == "batch":
        return _parse_sizes(text, f"batch should list dimensions, such as 4 or 2x8, not {text!r}")
    if kind is str:
        return text
    if kind is float:
        if not re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?", text):
            raise CannotRun(f"{name} should be a number, such as 2 or -0.5, not {text!r}")
        return float(text)
    if kind is int:
        return _parse_count(text, f"{name} should be a whole number, not {text!r}")
    choices = {"0": False, "1": True} if kind is bool else {str(it): it for it in kind if it}
    if text not in choices:
        raise unknown(f"value of {name}", text, choices)
    return choices[text]


def _parse_count(text: str, problem: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,18}\s*", text):
        raise CannotRun(problem)
    return int(text)


def _parse_dimensions(text: str) -> tuple[int, ...]:
    problem = f"m should list leading dimensions, such as 26 or 2x13, not {text!r}"
    return () if text == "vector" else _parse_sizes(text, problem)


def _parse_sizes(text: str, problem: str) -> tuple[int, ...]:
    # One too many is enough for the case to refuse them.
    return tuple(_parse_count(part, problem) for part in text.split("x")[: MAX_DIMENSIONS + 1])


def _parse_groups(text: str) -> tuple[int, ...]:
    problem = f"m should list group sizes, such as 162+0+2577 or 64of8, not {text!r}"
    sizes: list[int] = []
    for part in text.split("+"):
        times, repeated, size = part.rpartition("of")
        count = _parse_count(times, problem) if repeated else 1
        if len(sizes) + count > MAX_GROUPS:
            raise CannotRun(f"m can list at most {MAX_GROUPS} groups")
        sizes += [_parse_count(size, problem)] * count
    return tuple(sizes)
