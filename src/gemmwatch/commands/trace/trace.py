"""Turn the events of traced processes into cases, and keep account of what no case states."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from gemmwatch.commands.trace.quota import Quota
from gemmwatch.commands.trace.strides import Strided, layout_of
from gemmwatch.errors import CannotRun, Unsupported
from gemmwatch.ops.cases import Case, Form, Grad, GroupedMM, Linear
from gemmwatch.ops.ids import id_fields
from gemmwatch.oracle.formats import Dtype

_DTYPES = {"torch.float32": Dtype.FP32, "torch.bfloat16": Dtype.BF16, "torch.float16": Dtype.FP16}
_GRADS = {(0, 0): Grad.NONE, (1, 0): Grad.X, (0, 1): Grad.W, (1, 1): Grad.ALL}
_ROWS = ("m", "spare")
_MOST_NOTES = 50

Event = dict[str, Any]


@dataclass(frozen=True)
class Trace:
    cases: dict[Case, str] = field(default_factory=dict)
    """The cases in the order first seen, each with how a call differs from it, if one does."""
    left_out: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()
    """The versions of torch that the traced processes imported."""
    devices: tuple[str, ...] = ()


def trace_of(events: list[Event]) -> Trace:
    cases: dict[Case, str] = {}
    notes, quota = [event["note"] for event in events if "note" in event], Quota()
    for event in _telling(events):
        try:
            case, differences = _case(event)
        except (Unsupported, CannotRun) as reason:
            notes.append(f"{event['call']['op']} {reason}")
            continue
        # Each process has bounded its own calls, but there may be any number of processes.
        family = (
            case.op,
            len(case.m),
            *(item for item in id_fields(case).items() if item[0] not in _ROWS),
        )
        if refusal := quota.refusal(family, case, case.rows, case.grouped and 0 in case.m):
            notes.append(refusal)
        else:
            cases[case] = cases.get(case) or "; ".join(differences)
    notes = list(dict.fromkeys(notes))
    if rest := notes[_MOST_NOTES:]:
        notes[_MOST_NOTES:] = [f"{len(rest):,} more kinds of call"]
    versions = {event["torch"] for event in events if "torch" in event}
    devices = {event["call"]["device"] for event in events if "call" in event}
    return Trace(cases, tuple(notes), tuple(sorted(versions)), tuple(sorted(devices)))


def _telling(events: list[Event]) -> list[Event]:
    """Keep each call's furthest event: forward, into its backward pass, or through it."""
    calls = [(str(event["call"]), event) for event in events if "call" in event]
    begun = {call for call, event in calls if "dy" in event}
    done = {(call, str(event["dy"])) for call, event in calls if event.get("done")}
    return [
        event
        for call, event in calls
        if event.get("done")
        or ((call, str(event["dy"])) not in done if "dy" in event else call not in begun)
    ]


def _case(event: Event) -> tuple[Case, list[str]]:
    """The nearest case, and how the call differs from it. Raises `Unsupported` if none is near."""
    call, grads = event["call"], event.get("grads", "")
    given = {name: call[name] for name in "xwb"} | {"dy": event.get("dy") if grads else None}
    tensors = {
        name: Strided(held[0], tuple(held[1]), tuple(held[2]), held[3])
        for name, held in given.items()
        if held
    }
    dtypes = sorted({tensor.dtype for tensor in tensors.values()})
    if len(dtypes) > 1 or dtypes[0] not in _DTYPES:
        raise Unsupported(f"in {' and '.join(dtypes)}, with a weight of {tensors['w'].shape}")
    dtype = _DTYPES[dtypes[0]]
    grad = _GRADS["x" in grads, "w" in grads or "b" in grads]
    if call["op"] == "linear":
        case, tensors, differences = _linear(tensors, dtype, grad, grads)
    else:
        case, tensors, differences = _grouped(tensors, dtype, grad, call)
    layouts: dict[str, Any] = {}
    for name, tensor in tensors.items():
        layouts[name], how = layout_of(name, tensor, dtype.info.itemsize)
        differences += [how] if how else []
    return replace(case, **layouts), differences


Stated = tuple[Case, dict[str, Strided], list[str]]
"""A case without layouts, its operands as the case names them, and how the call differs."""


def _linear(tensors: dict[str, Strided], dtype: Dtype, grad: Grad, grads: str) -> Stated:
    x, w, b = tensors["x"], tensors["w"], tensors.get("b")
    if len(w.shape) != 2 or x.shape[-1:] != w.shape[1:]:
        raise Unsupported(f"with a weight of {w.shape} and rows of {x.shape[-1:]}")
    n, k = w.shape
    differences = []
    if b and b.shape != (n,):
        differences.append(f"the bias has shape {b.shape}")
        del tensors["b"]
    if b and ("w" in grads) != ("b" in grads):
        differences.append(f"the {'bias' if 'w' in grads else 'weight'} gets no gradient")
    case = Linear(m=x.shape[:-1], n=n, k=k, dtype=dtype, bias=bool(b), grad=grad)
    return case, tensors, differences


def _grouped(tensors: dict[str, Strided], dtype: Dtype, grad: Grad, call: Event) -> Stated:
    left, right, ends = tensors["x"], tensors["w"], call["ends"]
    if len(left.shape) != 2 or not ends:
        ranks = f"{len(left.shape)}-D by a {len(right.shape)}-D operand"
        raise Unsupported(f"of a {ranks}" if ends else f"of a {ranks}, without offsets")
    differences = ["it has a bias"] if tensors.pop("b", None) else []
    if call["out_dtype"] not in (None, left.dtype):
        differences.append(f"its result is {call['out_dtype']}")
    form = Form.FORWARD
    if len(right.shape) == 2:
        form, tensors = Form.WGRAD, {"x": right, "dy": left.transposed()}
        (rows, k), n = right.shape, left.shape[0]
        if grad is not Grad.NONE:
            differences.append("its own gradients are computed too")
        grad = Grad.ALL  # the default, which an id leaves out
    else:
        tensors["w"] = right.transposed()
        (rows, k), n = left.shape, right.shape[-1]
    sizes = tuple(end - start for start, end in pairwise([0, *ends]))
    if min(sizes) < 0 or ends[-1] > rows:
        raise Unsupported("with offsets that fall, or that pass the last row")
    case = GroupedMM(m=sizes, n=n, k=k, dtype=dtype, grad=grad, form=form, spare=rows - ends[-1])
    return case, tensors, differences
