"""Turn the events of traced processes into cases, and keep account of what no case states."""

from dataclasses import dataclass, field, replace

from gemmwatch.errors import Unsupported
from gemmwatch.hooks.quota import Quota
from gemmwatch.ops.cases import Case
from gemmwatch.ops.ids import id_fields
from gemmwatch.programs.calls import Call, Event
from gemmwatch.programs.cases import case_of
from gemmwatch.programs.coverage import Coverage, coverage_of, libraries_of
from gemmwatch.programs.strides import Strided

_ROWS = ("m", "spare")
_MOST_NOTES = 50


@dataclass(frozen=True)
class Trace:
    cases: dict[Case, str] = field(default_factory=dict)
    """The cases in the order first seen, each with how a call differs from it, if one does."""
    left_out: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    """The frameworks that the traced processes imported, with their versions."""
    backends: tuple[str, ...] = ()
    coverage: Coverage = field(default_factory=Coverage)

    @property
    def is_empty(self) -> bool:
        return not (self.cases or self.left_out or self.coverage.unseen)


def trace_of(events: list[Event]) -> Trace:
    cases: dict[Case, str] = {}
    covered, refused, backends = set(), {}, set()
    notes, quota = [event["note"] for event in events if "note" in event], Quota()
    for event in _telling(events):
        call, grads = Call.of(event["call"]), event.get("grads", "")
        if grads:
            call = replace(call, tensors=call.tensors | {"dy": Strided.of(event["dy"])})
        try:
            case, differences = case_of(call, grads)
        except Unsupported as reason:
            refused[call.kind] = f"{call.op.lstrip('_')} {reason}"
            continue
        backends.add(call.backend)
        covered |= {call.kind, *event.get("kinds", ())}
        if "implied" in event:
            continue
        # Each process has bounded its own calls, but there may be any number of processes.
        fields = (item for item in id_fields(case).items() if item[0] not in _ROWS)
        family = case.op, len(case.m), *fields
        if refusal := quota.refusal(family, case, case.rows, case.grouped and 0 in case.m):
            notes.append(refusal)
        else:
            cases[case] = cases.get(case) or "; ".join(differences)
    notes = list(dict.fromkeys([*notes, *refused.values()]))
    if rest := notes[_MOST_NOTES:]:
        notes[_MOST_NOTES:] = [f"{len(rest):,} more kinds of call"]
    coverage = coverage_of(events, covered, refused)
    return Trace(cases, tuple(notes), libraries_of(events), tuple(sorted(backends)), coverage)


def _telling(events: list[Event]) -> list[Event]:
    """Keep each call's furthest event: forward, into its backward pass, or through it."""
    calls = [(_identity(event["call"]), event) for event in _with_gradients_joined(events)]
    begun = {call for call, event in calls if "dy" in event}
    done = {(call, str(event["dy"])) for call, event in calls if event.get("done")}
    return [
        event
        for call, event in calls
        if event.get("done")
        or ((call, str(event["dy"])) not in done if "dy" in event else call not in begun)
    ]


def _identity(call: Event) -> str:
    return str({name: value for name, value in call.items() if name != "kind"})


def _with_gradients_joined(events: list[Event]) -> list[Event]:
    """MLX's dx and dw are seen as calls of their own. They become one backward pass."""
    found: dict[object, Event] = {}
    for index, event in enumerate(each for each in events if "call" in each):
        call = event["call"]
        if "output" not in call["options"]:
            found[index] = event
            continue
        tensors, options = dict(call["tensors"]), dict(call["options"])
        dy, operand = tensors.pop("dy"), options.pop("output")[1:]
        forward = call | {"tensors": tensors, "options": options}
        fresh: Event = event | {"call": forward, "dy": dy, "grads": "", "done": True, "kinds": []}
        joined = found.setdefault((_identity(forward), str(dy)), fresh)
        joined["grads"] += "wb" if operand == "w" else operand
        joined["kinds"] += [call["kind"], *_forward_kinds(events, forward)]
    return list(found.values())


def _forward_kinds(events: list[Event], forward: Event) -> list[str]:
    calls = (event["call"] for event in events if "call" in event)
    return [call["kind"] for call in calls if call["tensors"] == forward["tensors"]]
