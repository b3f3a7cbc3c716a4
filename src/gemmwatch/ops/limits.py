"""The cases that a kernel takes, and the way from any case of its op to one of those."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import DEFAULTS, Case
from gemmwatch.ops.ids import id_fields
from gemmwatch.ops.op_table import OPS
from gemmwatch.ops.options import Grad, Pass
from gemmwatch.ops.validity import MAX_ROWS

Dimensions = tuple[int, ...]

_FILLER = (2, 3)  # the axes of a batch that a case has to be given
LAYOUT_FIELDS = tuple(name for name, value in DEFAULTS.items() if value is DEFAULTS["x"])
_BLOCKS = tuple(1 << power for power in range(9))  # no format has a block above 256


@dataclass(frozen=True)
class SizeLimit:
    """The multiples of `multiple` from `least` to `most`."""

    multiple: int = 1
    least: int = 1
    most: int = MAX_ROWS

    @property
    def sizes(self) -> range:
        first = -(-self.least // self.multiple) * self.multiple
        return range(first, self.most + 1, self.multiple)

    def fit(self, size: int) -> int:
        """The next size up. One outside the range is folded into it, so that sizes stay diverse."""
        sizes = self.sizes
        place = -((sizes.start - size) // self.multiple)
        return sizes[(place if place >= 0 else size // self.multiple) % len(sizes)]

    def __str__(self) -> str:
        parts = [f"a multiple of {self.multiple}"] if self.multiple > 1 else []
        if self.most < MAX_ROWS:
            parts.append(f"from {self.least} to {self.most}")
        elif self.least:
            parts.append(f"at least {self.least}")
        return " and ".join(parts)


@dataclass(frozen=True)
class Limits:
    op: str
    axes: Mapping[str, SizeLimit]
    """For m, n, k, `groups`, each axis of a `batch`, and any other field that is a size.

    m counts the rows of all leading dimensions, or those of each group that is not empty.
    """
    choices: Mapping[str, tuple[Any, ...]]
    """By field. One that is neither here nor in `axes` may have any value."""
    grouped: bool = False
    ndim: tuple[int, ...] = (2,)
    """How many dimensions x may have."""

    def refusal(self, case: Case) -> str:
        """What the case would need to be inside the limits; empty if it is."""
        if case.op != self.op:
            return f"the op must be {self.op}"
        if case.grouped != self.grouped:
            return "m must list groups" if self.grouped else "m must not list groups"
        if len(case.m) > 1 and "batch" in self.axes:
            return "m must have one dimension, and the others be a batch"
        if not self.grouped and len(case.batch + case.m) + 1 not in self.ndim:
            return f"x must have {_either(self.ndim)} dimensions"
        for name, axis in self.axes.items():
            if not all(size in axis.sizes for size in _sizes(case, name)):
                return f"{name} must be {axis}"
        for name, values in self.choices.items():
            if getattr(case, name) not in values and not _is_idle(case, name):
                return f"{name} must be {_either(values)}"
        return ""

    def fit(self, case: Case, turn: int = 0, **changes: Any) -> Case:
        """A case inside the limits that keeps all it can of this one, with `changes` made first.

        `turn` picks among the values that may replace one. Raises `CannotRun` if the op has no
        such case.
        """
        names = OPS[self.op].required + OPS[self.op].optional
        fields = {name: getattr(case, name) for name in names} | changes
        for name, values in self.choices.items():
            if fields[name] not in values:
                turn, place = divmod(turn, len(values))
                fields[name] = values[place]
        if fields.get("bias") is False or (fields.get("beta", 1), fields.get("alpha")) == (None, 1):
            fields["b"] = DEFAULTS["b"]
        if fields.get("grad") is Grad.NONE:
            fields["time"] = DEFAULTS["time"]
            fields["dy"] = fields["dy"] if "y" not in case.outputs else DEFAULTS["dy"]
        m, rows = fields["m"], case.rows
        if case.grouped != self.grouped:
            m = (rows // 2, 0, rows - rows // 2) if self.grouped else (rows,)
        if self.grouped:
            fields["m"] = self._groups(m)
        elif "batch" in self.axes:
            fields["batch"], fields["m"] = self._batched(fields["batch"], m, turn)
        else:
            fields["m"] = self._dimensions(m, self._ndim(len(m) + 1, turn))
        for name, limit in self._sizes(fields).items():
            if name not in ("m", "groups", "batch"):
                fields[name] = limit.fit(fields[name])
        return Case(op=self.op, grouped=self.grouped, **fields)

    def as_given(self, case: Case) -> Case:
        """An id asks for every gradient unless it says otherwise, and means those that exist."""
        grads = self.choices.get("grad", (Grad.ALL,))
        if "grad" in id_fields(case) or case.grad in grads:
            return case
        return replace(case, grad=grads[0]) if case.time is Pass.FORWARD else case

    def sizes_of(self, case: Case) -> dict[str, SizeLimit]:
        """`axes`, with the multiples that the op itself needs when it has this case's options."""
        return self._sizes({name: getattr(case, name) for name in case.fields})

    def _sizes(self, fields: Mapping[str, Any]) -> dict[str, SizeLimit]:
        options = tuple((name, v) for name, v in fields.items() if name not in ("m", "n", "k"))
        found = dict(self.axes)
        for name, block in _blocks(self.op, self.grouped, options).items():
            if name in found and found[name].multiple % block:
                found[name] = replace(found[name], multiple=math.lcm(found[name].multiple, block))
                if not found[name].sizes:
                    raise CannotRun(f"{self.op} needs {name} to be a multiple of {block}")
        return found

    def _groups(self, m: Dimensions) -> Dimensions:
        axis, count = self.axes["m"], self.axes["groups"].fit(len(m))
        m = (m * -(-count // len(m)))[:count]
        if not any(m):
            m = (*m[1:], axis.fit(0))
        return tuple(size and axis.fit(size) for size in m)

    def _ndim(self, given: int, turn: int) -> int:
        return given if given in self.ndim else self.ndim[turn % len(self.ndim)]

    def _batched(
        self, batch: Dimensions, m: Dimensions, turn: int
    ) -> tuple[Dimensions, Dimensions]:
        ndim = self._ndim(len(batch + m) + 1, turn)
        sizes = (*batch, *m[:-1], *_FILLER * ndim)[: max(ndim - 2, 0)]
        return tuple(map(self.axes["batch"].fit, sizes)), self._dimensions(m[-1:], min(ndim, 2))

    def _dimensions(self, m: Dimensions, ndim: int) -> Dimensions:
        given = math.prod(m)
        rows = self.axes["m"].fit(given)
        if (rows, ndim) == (given, len(m) + 1):
            return m
        outer = []
        for _ in range(ndim - 2):
            outer.append(next(factor for factor in (2, 3, 1) if rows % factor == 0))
            rows //= outer[-1]
        if ndim == 1 and 1 not in self.axes["m"].sizes:
            raise CannotRun("a vector is one row")
        return (*outer, rows) if ndim > 1 else ()


@dataclass(frozen=True)
class Domain:
    """All the cases that one kernel takes."""

    name: str
    limits: Limits
    refusals: Callable[[Sequence[Case]], list[str]]
    """Why it does not take each case, or an empty text. Only the kernel's own process can tell,
    since that has its predicate and its signature."""


def _sizes(case: Case, name: str) -> tuple[int, ...]:
    if name == "m":
        return (*filter(None, case.m), max(case.m)) if case.grouped else (case.rows,)
    if name == "batch":
        return case.batch
    return (len(case.m) if name == "groups" else getattr(case, name),)


def _is_idle(case: Case, name: str) -> bool:
    """Whether the field has no effect on this case."""
    if name == "grad":
        return not case.gradients
    return name in LAYOUT_FIELDS and name not in case.layouts


@cache
def _blocks(op: str, grouped: bool, options: tuple[tuple[str, Any], ...]) -> dict[str, int]:
    """What the op itself needs n and k to be multiples of, with these options."""
    roomy = {"m": (_BLOCKS[-1],), "n": _BLOCKS[-1], "k": _BLOCKS[-1]}

    def case(**sizes: int) -> Case:
        fields: dict[str, Any] = dict(options) | roomy | sizes
        return Case(op=op, grouped=grouped, **fields)

    def takes(name: str, size: int) -> bool:
        try:
            return bool(case(**{name: size}))
        except CannotRun:
            return False

    case()  # raises if the options do not go together
    return {name: next(size for size in _BLOCKS if takes(name, size)) for name in "nk"}


def _either(values: tuple[Any, ...]) -> str:
    return " or ".join(str(int(value) if isinstance(value, bool) else value) for value in values)
