"""`gemmwatch.kernel`: a user's function, and the limits within which it claims to be right."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast, overload

from gemmwatch.backends.allowances import ALLOWANCES
from gemmwatch.backends.device import Function
from gemmwatch.backends.names import BACKENDS
from gemmwatch.backends.parameters import Parameters, parameters_of
from gemmwatch.errors import CannotRun, summary, unknown
from gemmwatch.ops.cases import DEFAULTS, Case
from gemmwatch.ops.ids import format_id, parse_field
from gemmwatch.ops.layouts import Layout
from gemmwatch.ops.limits import LAYOUT_FIELDS, Limits, SizeLimit
from gemmwatch.ops.op_table import OPS, Op
from gemmwatch.ops.options import Grad, Operands
from gemmwatch.ops.validity import MAX_DIMENSIONS, MAX_ROWS

F = TypeVar("F", bound=Callable[..., Any])
Range = tuple[int | None, int | None]

_ATTRIBUTE = "gemmwatch_declarations"
_SIZES = ("m", "n", "k")
_UNSEEN = ("calls", "time")  # fields that say how a case is run, which no kernel can tell
# These need a library's own kernel, or arguments that only such a kernel is given.
_FIXED = ("ranks", "parallel", "recipe", "shuffled", "indexed", "top_k", "rows_per_index", "vector")
_ANY = "any"


@dataclass(frozen=True)
class Declaration:
    name: str
    limits: Limits
    parameters: Parameters
    where: Callable[[Case], bool]
    allow: tuple[str, ...]
    prepare: Function | None
    backend: str | None


@overload
def kernel(op: F, /) -> F: ...


@overload
def kernel(
    op: str = "linear",
    *,
    dtypes: Iterable[object] | str | None = None,
    multiple_of: Mapping[str, int] | None = None,
    ranges: Mapping[str, Range] | None = None,
    contiguous: bool = False,
    layouts: Iterable[str] | Mapping[str, Iterable[str]] | None = None,
    ndim: int | Iterable[int] = 2,
    bias: bool | None = None,
    grad: bool | str = False,
    device: object = None,
    where: Callable[..., object] | None = None,
    allow: Iterable[str] | str = (),
    prepare: Callable[..., Mapping[str, Any]] | None = None,
    **fields: object,
) -> Callable[[F], F]: ...


def kernel(op: Any = "linear", **limits: Any) -> Any:
    """Declare a function on torch or MLX tensors as a kernel for `op`. It stays callable as it was.

    For `linear` it gets x of (m, k) and w of (n, k), and returns x @ w.T in their dtype. It may
    raise `NotImplementedError` to decline a case. docs/kernels.md gives the other ops' arguments.

    Args:
        op: An op of the case ids, such as "linear", "grouped_mm" or "nvfp4".
        dtypes: Such as ["bf16", "fp16"], or the framework's own. By default, all.
        multiple_of: By size, such as {"k": 32}.
        ranges: By size, the least and the most, such as {"m": (1, 16), "n": (64, None)}.
            A size is at least 1 unless its range starts at 0.
        contiguous: Whether every operand must be contiguous, at an aligned address.
        layouts: Those that it takes, for all operands or by operand. By default, all.
        ndim: How many dimensions x may have.
        bias: Whether it takes one. By default it does if it has a parameter `b` or `bias`.
        grad: Whether to judge its gradients too; or "x" or "w" for only those.
        device: "cpu", "cuda", "mps" or "mlx". By default, the best of the framework that it uses.
        where: A predicate for any other limit. Its parameters name fields, as in `lambda m, k:`.
        allow: Allowances beyond summing in fp32 and rounding once, such as "tf32" or "split_k".
        prepare: Makes further arguments from the operands, as a dictionary, outside the timed call.
        **fields: One value, a list or "any", for any other field of the op, such as `bits=4`.

    Raises:
        CannotRun: If the limits are malformed, or the function's signature does not fit the op.
    """
    if callable(op):
        return kernel(**limits)(op)

    def declare(function: F) -> F:
        declared = (_declaration(function, op, limits), *getattr(function, _ATTRIBUTE, ()))

        @functools.wraps(function, updated=["__dict__"] if inspect.isfunction(function) else [])
        def call(*arguments: Any, **keywords: Any) -> Any:
            return function(*arguments, **keywords)

        setattr(call, _ATTRIBUTE, declared)
        return cast(F, call)

    return declare


def declarations_of(function: Function) -> tuple[Declaration, ...]:
    """A bare function is a forward `linear`."""
    return getattr(function, _ATTRIBUTE, None) or (_declaration(function, "linear", {}),)


def told_fields(op: Op) -> list[str]:
    """The options that a function gets as arguments, if it has parameters of their names."""
    hidden = (*_SIZES, *_UNSEEN, *_FIXED, *LAYOUT_FIELDS, "dtype", "bias", "grad", "mode", "out")
    return [name for name in op.required + op.optional if name not in (*hidden, "batch")]


def _declaration(function: Function, op: str, given: Mapping[str, Any]) -> Declaration:
    if not callable(function):
        raise CannotRun(f"a kernel must be a function, not {type(function).__name__}")
    inner = function.func if isinstance(function, functools.partial) else function
    name = getattr(inner, "__name__", type(inner).__name__)
    try:
        if not isinstance(op, str) or op not in OPS:
            raise unknown("op", str(op), OPS)
        return _declared(function, name, OPS[op], **given)
    except CannotRun as error:
        raise CannotRun(f"the kernel {name} is not well declared: {error}") from None


def _declared(
    function: Function,
    name: str,
    op: Op,
    /,
    dtypes: Any = None,
    multiple_of: Any = None,
    ranges: Any = None,
    contiguous: bool = False,
    layouts: Any = None,
    ndim: Any = 2,
    bias: bool | None = None,
    grad: bool | str = False,
    device: object = None,
    where: Any = None,
    allow: Any = (),
    prepare: Any = None,
    **fields: Any,
) -> Declaration:
    own = [
        each
        for each in op.required + op.optional
        if each not in (*_SIZES, *_UNSEEN, *_FIXED, "batch")
    ]
    if strays := [each for each in fields if each not in own]:
        keywords = list(inspect.signature(_declared).parameters)[3:-1]
        raise unknown("limit", strays[0], dict.fromkeys([*keywords, *own]))
    for keyword, value in (("where", where), ("prepare", prepare)):
        if value is not None and not callable(value):
            raise CannotRun(f"{keyword} should be a function, not {value!r}")
    if strays := [each for each in _listed(allow) if each not in ALLOWANCES]:
        raise unknown("allowance", str(strays[0]), ALLOWANCES)

    parameters = _parameters(function, op, bias, prepare)
    taken, needed = {*parameters.names}, parameters.required
    if prepare:
        first = parameters_of(prepare, (), ())
        taken, needed = taken | {*first.names}, needed | first.required
    grouped = bool({"ends", "sizes"} & taken) if op.grouped is None else op.grouped
    axes = _axes(op, grouped, multiple_of or {}, ranges or {})
    fields = (
        _layouts(op, contiguous, layouts) | ({} if dtypes is None else {"dtype": dtypes}) | fields
    )
    free = [*axes, *(field for field, given in fields.items() if str(given) == _ANY)]
    choices = _implied(op, taken, needed, bias, grad) | {
        field: _values(field, values) for field, values in fields.items() if field not in free
    }
    dimensions = tuple(_listed(ndim))
    if not (dimensions and all(each in range(1, MAX_DIMENSIONS + 2) for each in dimensions)):
        raise CannotRun(f"ndim should be a number such as 2, or a list of them, not {ndim!r}")
    choices = {field: values for field, values in choices.items() if field not in free}
    limits = Limits(op.name, axes, choices, grouped, dimensions)
    predicate = _predicate(where, name, op)
    return Declaration(
        name, limits, parameters, predicate, tuple(_listed(allow)), prepare, _backend(device)
    )


def _parameters(function: Function, op: Op, bias: bool | None, prepare: Any) -> Parameters:
    """Plain operands may have any names. The parts of a quantised one go by name."""
    if prepare:
        return parameters_of(function, (), ())
    if "quantized" in op.required or op.quantizes:
        parts = parameters_of(function, (), ()).names
        return parameters_of(function, ["x"], [n for n in parts if n.startswith(("x_", "w_"))])
    leading = ["x", "w", *(["ends"] if op.grouped else ["b"] if bias else [])]
    found = parameters_of(function, leading, ("x", "w", "dy", "ends", "sizes"))
    if len(found.names) < 2:
        raise CannotRun(f"it should take x and w, as in def f(x, w), to compute {op.name}")
    return found


def _implied(
    op: Op, taken: set[str], needed: frozenset[str], bias: bool | None, grad: bool | str
) -> dict[str, tuple[Any, ...]]:
    """A field keeps its default, unless the function has a parameter through which to see it."""

    def with_and_without(*names: str) -> tuple[bool, ...]:
        return (True,) if needed & {*names} else (False, True) if taken & {*names} else (False,)

    if bias and not ({"bias", "beta"} & {*op.optional} and "b" in taken):
        raise CannotRun("bias=True needs an op with a bias, and a parameter b or bias")
    free = {*LAYOUT_FIELDS, *_UNSEEN, *taken & {*told_fields(op), "out"}}
    found = {name: (DEFAULTS[name],) for name in op.optional if name not in free}
    shown: dict[str, tuple[Any, ...]] = {
        "bias": (False,) if bias is False else with_and_without("b"),
        "global_scale": with_and_without("x_global", "w_global"),
        "quantized": tuple(Operands.XW if x else Operands.W for x in with_and_without("x_codes")),
        "grad": tuple(Grad) if grad is True else (*_values("grad", grad or Grad.NONE), Grad.NONE),
    }
    if "beta" not in taken:
        shown["beta"] = tuple(1.0 if adds else None for adds in shown["bias"])
    fields = op.required + op.optional
    return found | {name: (*dict.fromkeys(shown[name]),) for name in shown if name in fields}


def _axes(op: Op, grouped: bool, multiple_of: Any, ranges: Any) -> dict[str, SizeLimit]:
    for keyword, value in (("multiple_of", multiple_of), ("ranges", ranges)):
        if not isinstance(value, Mapping):
            raise CannotRun(f"{keyword} should be a dictionary by size, not {value!r}")
    sizes = [name for name in _SIZES if name in op.required] + (["groups"] if grouped else [])
    sizes += ["batch"] if "batch" in op.optional else []
    counts = [n for n in op.optional if type(DEFAULTS[n]) is int and n not in (*_UNSEEN, *_FIXED)]
    found = {}
    for name in dict.fromkeys([*sizes, *multiple_of, *ranges]):
        if name not in sizes + counts:
            raise unknown("size", str(name), sizes + counts)
        multiple, ends = multiple_of.get(name, 1), ranges.get(name, (None, None))
        if not isinstance(multiple, int) or multiple < 1:
            raise CannotRun(f"multiple_of needs a positive number for {name}, not {multiple!r}")
        pair = isinstance(ends, tuple | list) and len(ends) == 2
        if not (pair and all(end is None or (isinstance(end, int) and end >= 0) for end in ends)):
            raise CannotRun(f"ranges needs a pair such as (1, 16) for {name}, not {ends!r}")
        least, most = 1 if ends[0] is None else ends[0], MAX_ROWS if ends[1] is None else ends[1]
        found[name] = SizeLimit(multiple, max(least, name == "groups"), min(most, MAX_ROWS))
        if not any(found[name].sizes[-1:]):
            raise CannotRun(f"its limits leave no case, since no {name} is {found[name]}")
    return found


def _layouts(op: Op, contiguous: bool, layouts: Any) -> dict[str, Any]:
    """`contiguous` holds for the operands of which `layouts` says nothing."""
    operands = [name for name in LAYOUT_FIELDS if name in op.optional]
    if not isinstance(layouts, Mapping):
        layouts = dict.fromkeys(operands, _listed(layouts)) if layouts is not None else {}
    if strays := [name for name in layouts if name not in operands]:
        raise unknown("operand", str(strays[0]), operands)
    return {**(dict.fromkeys(operands, Layout.CONTIGUOUS) if contiguous else {}), **layouts}


def _values(field: str, given: Any) -> tuple[Any, ...]:
    if not (values := _listed(given)):
        raise CannotRun(f"its limits leave no case, since it takes no {field}")
    texts = (str(value).lower().removeprefix("mlx.core.") for value in values)
    return tuple(dict.fromkeys(parse_field(field, text) for text in texts))


def _listed(given: Any) -> Sequence[Any]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    return sorted(given, key=str) if isinstance(given, set | frozenset) else list(given)


def _predicate(where: Function | None, name: str, op: Op) -> Callable[[Case], bool]:
    if where is None:
        return lambda case: True
    wanted = parameters_of(where, (), ()).required
    fields = ["case", *op.required, *op.optional]
    whole = len(wanted) == 1 and not wanted & {*fields[1:]}
    if not whole and (strays := sorted(wanted - {*fields})):
        raise unknown("parameter of where", strays[0], fields)
    named = [each for each in inspect.signature(where).parameters if each in fields]

    def holds(case: Case) -> bool:
        values = vars(case) | {"case": case, "m": case.rows}
        try:
            return bool(where(case) if whole else where(**{each: values[each] for each in named}))
        except Exception as error:
            problem = f"`where` of {name} raised on {format_id(case)}: {summary(error)}"
            raise CannotRun(problem) from error

    return holds


def _backend(device: object) -> str | None:
    names = {name.removeprefix("torch-"): name for name in BACKENDS}
    if device is not None and str(device) not in (*names, *BACKENDS):
        raise unknown("device", str(device), names)
    return None if device is None else names.get(str(device), str(device))
