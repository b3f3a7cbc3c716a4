"""The case that states a call, or else the nearest one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gemmwatch.errors import CannotRun, Unsupported
from gemmwatch.ops.broadcasting import pattern_of
from gemmwatch.ops.cases import Case, GroupedMM, Linear, Matmul
from gemmwatch.ops.options import Entry, Form, Grad
from gemmwatch.programs import quantized_cases, te_cases
from gemmwatch.programs.calls import Call, dtype_named
from gemmwatch.programs.stated import Stated, grad_of, group_sizes, operands_of, routing
from gemmwatch.programs.strides import layout_of


def case_of(call: Call, grads: str = "") -> tuple[Case, list[str]]:
    """The nearest case, and how the call differs from it. Raises `Unsupported` if none is near.

    `grads` names the operands that get a gradient from the call's `dy`.
    """
    try:
        state = te_cases.layer if "layout" in call.options else _FAMILIES[call.family]
        stated = state(call, grads)
        layouts: dict[str, Any] = {}
        differences = [*stated.differences]
        for name, tensor in stated.operands.items():
            layouts[name], how = layout_of(name, tensor)
            differences += [how] if how else []
        return replace(stated.case, **layouts), differences
    except CannotRun as reason:
        raise Unsupported(f"that no case can state: {reason}") from None


def _linear(call: Call, grads: str) -> Stated:
    operands, dtype = operands_of(call, *"xwb"), call.dtype(*"xwb")
    x, w, b = operands["x"], operands["w"], operands.get("b")
    if len(w.shape) not in (1, 2) or x.shape[-1:] != w.shape[-1:]:
        raise Unsupported(f"with a weight of {w.shape} and rows of {x.shape[-1:]}")
    n, k = (1, *w.shape)[-2:]
    fields: dict[str, Any] = {"bias": bool(b), "grad": grad_of(grads), "vector": len(w.shape) == 1}
    case, differences = Linear(m=x.shape[:-1], n=n, k=k, dtype=dtype, **fields), []
    if b and b.shape != case.shape("b"):
        differences.append(f"the bias has shape {b.shape}")
        del operands["b"]
    if b and ("w" in grads) != ("b" in grads):
        differences.append(f"the {'bias' if 'w' in grads else 'weight'} gets no gradient")
    return Stated(case, operands, differences)


def _matmul(call: Call, grads: str) -> Stated:
    operands, dtype = operands_of(call, "x", "w", "b", "out"), call.dtype("x", "w")
    x, w, options = operands["x"].shape, operands["w"].shape, call.options
    if not x or not w or x[-1] != w[-2:][0]:
        raise Unsupported(f"of {x} by {w}")
    fields: dict[str, Any] = {"m": x[:-1], "n": w[-1] if w[1:] else 1, "vector": len(w) == 1}
    if len(w) > 2:
        batch = np.broadcast_shapes(x[:-2], w[:-2])
        fields |= {"m": x[-2:-1], "batch": batch, "reduce": call.op == "addbmm"}
        for name, own in (("x_batch", x[:-2]), ("w_batch", w[:-2])):
            fields[name] = pattern_of(own, batch, "b" * len(batch))
    if options.get("out_dtype", dtype.info.name) != dtype.info.name:
        fields["out_dtype"] = dtype_named(options["out_dtype"])
    if "b" in operands:
        fields |= {name: float(options.get(name, 1)) for name in ("alpha", "beta")}
    case = Matmul(k=x[-1], dtype=dtype, grad=grad_of(grads), **fields)
    if "b" in operands:
        case = replace(case, addend=pattern_of(operands["b"].shape, case.shape("y"), case.letters))
    if options.get("in_place"):
        operands["out"] = operands.pop("b")
        case = replace(case, inplace=True, out=layout_of("out", operands["out"])[0])
    if "out" in operands and operands["out"].shape != case.shape("y"):  # the call resizes it
        del operands["out"]
    return Stated(case, operands)


def _grouped(call: Call, grads: str) -> Stated:
    operands, dtype, grad = operands_of(call, *"xw"), call.dtype(*"xw"), grad_of(grads)
    left, right, ends = operands["x"], operands["w"], call.indices.get("ends", [])
    ranks, spare = (len(left.shape), len(right.shape)), 0
    differences = ["it has a bias"] if "b" in call.tensors else []
    if (result := call.options.get("out_dtype", left.dtype)) != left.dtype:
        differences.append(f"its result is {result}")
    (rows, k), n = left.shape[-2:], right.shape[-1]
    form, entry = Form.FORWARD, Entry.PLAIN
    operands["w"] = right.transposed()
    if ranks == (2, 2):
        form, operands = Form.WGRAD, {"x": right, "dy": left.transposed()}
        (rows, k), n = right.shape, left.shape[0]
        if grad is not Grad.NONE:
            differences.append("its own gradients are computed too")
        grad = Grad.ALL  # the default, which an id leaves out
    elif ranks == (3, 2):
        entry, operands = Entry.TRANSPOSED, {"x": right.transposed(), "w": left}
        rows, n = n, rows
    if ranks == (3, 3):
        entry, sizes, operands = Entry.BATCHED, (rows,) * left.shape[0], {"w": operands["w"]}
    else:
        sizes = group_sizes(ends, rows)
        spare = rows - ends[-1]
    case = GroupedMM(m=sizes, n=n, k=k, dtype=dtype, grad=grad, form=form, entry=entry, spare=spare)
    return Stated(case, operands, differences)


def _gathered(call: Call, grads: str) -> Stated:
    fields, w = routing(call), call.tensors["w"].transposed()
    n, k = w.shape[-2:]
    case = GroupedMM(n=n, k=k, dtype=call.dtype(*"xw"), grad=Grad.NONE, **fields)
    return Stated(case, {"w": w} if len(w.shape) == 3 else {})


def _segmented(call: Call, grads: str) -> Stated:
    bounds = call.indices["segments"]
    starts, ends = bounds[::2], bounds[1::2]
    if starts != [0, *ends[:-1]]:
        raise Unsupported("with segments that overlap or leave gaps")
    return _grouped(replace(call, indices={"ends": ends}), grads)


_FAMILIES: dict[str, Callable[[Call, str], Stated]] = {
    "linear": _linear,
    "matmul": _matmul,
    "grouped_mm": _grouped,
    "gather_mm": _gathered,
    "segmented_mm": _segmented,
    "int_mm": quantized_cases.int_mm,
    "int8_weights": quantized_cases.int8_weights,
    "int4_weights": quantized_cases.int4_weights,
    "scaled_mm": quantized_cases.scaled_mm,
    "quantized_matmul": quantized_cases.quantized_matmul,
    "qqmm": quantized_cases.qqmm,
}
