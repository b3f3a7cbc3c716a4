"""The lines of Python that repeat one call of a check: its operands, its kernel and its bound."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gemmwatch.backends.backend import Backend
from gemmwatch.backends.device import Function, Mode
from gemmwatch.backends.kernel import wanted_by
from gemmwatch.checks.caller import Caller, Loaded
from gemmwatch.checks.checking import check_of
from gemmwatch.checks.compiled import in_variant, other_shape
from gemmwatch.checks.quoting import Source, repeated, spread
from gemmwatch.ops.cases import Case
from gemmwatch.ops.exact_probes import operand_shapes
from gemmwatch.ops.ids import seed_of
from gemmwatch.ops.layouts import Layout, Placed, view_of, window
from gemmwatch.ops.ones_probe import ones_like
from gemmwatch.ops.options import Recipe
from gemmwatch.ops.probe import Operand, Probe
from gemmwatch.ops.products import products
from gemmwatch.ops.scan_probe import ScanProbe, scan_probe
from gemmwatch.oracle.blocks import Quantized
from gemmwatch.oracle.formats import Array, same_bits
from gemmwatch.oracle.product import Expected
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import CallPattern, Fault

SAME = "(got == want) | np.isnan(got) & np.isnan(want)"
_FEW = 64  # NaN between and around an operand's values, which a script may spell out
_PERIOD = 17  # blocks or 16s of values; odd, so that an index which wraps meets other values


@dataclass(frozen=True)
class Wanted:
    """Which call to repeat."""

    output: str = ""
    """The output or input that is wrong. Without one, the call only has to return."""
    failing: str = ""
    """A kind of probe. The check is run, and its first such call with `output` wrong is taken."""
    gaussian: bool = False
    """Whether to take the Gaussian probe otherwise, and not an exact one."""
    periodic: bool = False
    """Whether to repeat the first values of each operand, so that a large one packs small."""
    scanned: bool = False
    """Whether to take the scan's probe instead, which a script builds from a small one."""
    ones: bool = False
    """Whether to take operands that are all ones instead."""
    guarded: bool = False
    strict: bool = False
    variant: CallPattern = CallPattern.FRESH
    """Of a compiled case, the program to compile: see `CompiledCheck`."""


@dataclass(frozen=True)
class Transcript:
    """Variables are named as the kernel's parameters and the case's outputs are."""

    imports: set[str]
    definitions: dict[str, str]
    start: list[str]
    """Undoes the start-up modes that the worker had to undo, and joins the other ranks."""
    ranks: int
    upload: list[str]
    upload_other: list[str]
    """Other operands, in the same variables."""
    update: list[str]
    """Writes the operands over those others."""
    poison: list[str]
    call: list[str]
    expect: list[str]
    """Assigns `want` and `allowed`."""
    got: str
    """An expression for the values of the output, or for the memory of the input."""
    right: str
    """An expression for the elements of `got` that are right."""
    form: str
    """An expression that is true if the output has the right shape and dtype."""
    strictly: str
    """An expression for the function `main` in the strict mode, if that is wanted."""


def transcribe(caller: Caller, case: Case, wanted: Wanted) -> Transcript:
    backend, source = in_variant(caller, wanted.variant).backend, Source()
    device, output = backend.device, wanted.output
    probe = _probe(caller, case, wanted)
    fed, host = _feed(probe, wanted.guarded), source.quote(device.tensors.host)
    operands = _Operands(backend, case, source, fed)
    expect, right = [], SAME
    got = f"{host}({operands.memory(output or case.outputs[-1])})"
    if output in case.outputs:
        judged = probe.small if isinstance(probe, ScanProbe) else probe
        expected = check_of(caller, judged.case).expected(judged, output, wanted.strict)
        periods = _periods(probe, output, expected.wanted)
        expect, right = _expectation(expected, periods, source), _rule(expected)
        if expected.allowed.dtype.kind == "u":  # a quantiser's bytes, in words of any width
            got += f".astype(f'u{{{output}.itemsize}}').ravel().view('uint8')"
    elif output == "out" and (view := fed[output].view):  # the call writes all but the NaN round it
        layout = map(str, (fed[output].memory.size, view.strides, view.offset))
        right = f"np.isnan(got) | ({source.call(spread, f'np.zeros({view.shape})', *layout)} == 0)"
    nan = operands.tensor(
        np.full(case.shape(output if expect else "x"), np.nan, case.dtype.info.storage)
    )
    workspaces = [
        f"{operands.tensor(np.full(size, 255, np.uint8))}  # NaN for the workspace"
        for size in (backend.kernel(case).workspaces(case, output) if expect else ())
    ]
    strict = device.strict(case.dtype) if wanted.strict else None
    reset = device.reset
    start = [f"undone = {source.call(reset.func, *map(repr, reset.args))}"] if reset else []
    if case.ranks > 1:
        start.append(source.call(device.tensors.join, repr(device.type)))
    if wanted.variant is CallPattern.RESHAPED:
        first = other_shape(backend, case)
        first_fed = _feed(_periodic(check_of(caller, first).exact_probe()), guarded=False)
        earlier = _Operands(backend, first, source, first_fed)
        start += [*earlier.upload(first_fed), *earlier.call()]
    return Transcript(
        imports=source.imports,
        definitions=source.definitions,
        start=start,
        ranks=case.ranks,
        upload=operands.upload(fed),
        upload_other=operands.upload(_feed(_other_probe(caller, case, wanted), wanted.guarded)),
        update=operands.update(fed),
        poison=[f"{host}({nan})  # freed, so that the result may get this memory", *workspaces],
        call=operands.call(),
        expect=expect,
        got=got,
        right=right,
        form=_form(case, output, host),
        strictly=_wrapped("main", strict, source) if strict else "",
    )


def neighbours(caller: Caller, case: Case, wanted: Wanted) -> dict[str, bool]:
    """Whether the operands survive a round trip, and whether plain products of them are right."""
    backend, output, check = caller.backend, wanted.output, check_of(caller, case)
    device, probe = backend.device, _probe(caller, case, replace(wanted, scanned=False))
    loaded = Loaded(backend, probe, guarded=True)
    found = {
        "round_trip": all(
            same_bits(device.download(loaded.tensors[name]), window(placed))
            for name, placed in probe.feed(guarded=True).items()
        )
    }
    output = output if output in case.outputs else case.outputs[0]
    if case.quantizes:
        return found
    if case.quantized and not probe.finite:  # the case's dtype may not hold its decoded values
        probe = check.gaussian_probe()

    if (case.adds and not case.bias) or case.result != case.dtype.info or case.parts(output) > 1:
        return found  # one plain product cannot stand for it

    def upload(array: Array) -> Any:
        return device.upload(array.astype(case.dtype.info.storage, order="C"))

    expected = check.expected(probe, output)
    got, values = np.zeros(expected.wanted.shape), (getattr(probe, "rounded", None) or probe).values
    for product in products(case, values, output, np.arange(got.size).reshape(got.shape)):
        if not (_is_held(product.a, case) and _is_held(product.b, case)):
            return found
        for places, a, b in zip(product.got, product.a, product.b, strict=True):
            caller.beat()
            y = backend.matmul(upload(a), upload(b))
            got.flat[places] = device.download(
                y if product.bias is None else y + upload(product.bias)
            )
    scope = {"np": np, "got": got, "want": expected.wanted, "allowed": expected.allowed}
    return found | {"matmul": bool(eval(_rule(expected), scope).all())}


def _is_held(values: Array, case: Case) -> bool:
    """A code times its scale may need more bits than the case's dtype has."""
    return np.array_equal(case.dtype.info.round(values), values, equal_nan=True)


def _other_probe(caller: Caller, case: Case, wanted: Wanted) -> Probe:
    if wanted.scanned:
        return scan_probe(case, Rng("other"))
    check = check_of(caller, case)
    check.exact_probe()  # the script's own may be this first one
    return _periodic(check.exact_probe()) if wanted.periodic else check.exact_probe()


def _probe(caller: Caller, case: Case, wanted: Wanted) -> Probe:
    if wanted.scanned:
        return scan_probe(case, Rng(f"{seed_of(case)} scan"))
    if wanted.ones:
        return ones_like(check_of(caller, case).exact_probe())
    failing: list[Probe] = []

    def observe(probe: Probe, faults: list[Fault]) -> None:
        wrong = any(fault.output == wanted.output for fault in faults)
        if wrong and probe.kind == wanted.failing and not failing:
            failing.append(probe)

    if wanted.failing:
        check_of(replace(caller, observe=observe), case).run()
    check = check_of(caller, case)
    usual = check.gaussian_probe if wanted.gaussian else check.exact_probe
    probe = failing[0] if failing else usual()
    return _periodic(probe) if wanted.periodic else probe


def _periodic(probe: Probe) -> Probe:
    """Its sums are then neither short nor exact. A recipe's operands must keep their pattern."""

    def cycled(array: Array, unit: int) -> Array:
        return np.resize(array.ravel()[: _PERIOD * unit], array.shape)

    def operand(old: Operand) -> Operand:
        if not isinstance(old, Quantized):
            return cycled(old, 16)
        codes = cycled(old.codes, old.format.block if old.format.packed else 16)
        biases = None if old.biases is None else cycled(old.biases, 1)
        return replace(old, codes=codes, scales=cycled(old.scales, 1), biases=biases)

    if probe.case.recipe is not Recipe.NONE or probe.global_scale:
        return probe
    operands = {name: operand(old) for name, old in probe.operands.items()}
    return replace(
        probe, operands=operands, exact=frozenset(), terms={}, finite=False, repeats=True
    )


Periods = list[tuple[int, int, int, int]]
"""As `repeated` takes them."""


@dataclass(frozen=True, kw_only=True)
class _Repeated(Placed):
    """An operand that is `small`, repeated."""

    small: Array
    periods: Periods


def _periods(probe: Probe, key: str, small: Array) -> Periods:
    """Later ones come first, so that none moves the start of another."""
    if not isinstance(probe, ScanProbe):
        return []
    name = key.partition("_")[0]

    def shape_of(case: Case) -> tuple[int, ...]:
        shape = case.shape(name)
        return shape if len(shape) == small.ndim else operand_shapes(case)[name]

    stretches = probe.tiling.stretches(shape_of, small.shape).items()
    return [(axis, s.start, s.period, s.repeats) for axis, parts in stretches for s in parts[::-1]]


def _feed(probe: Probe, guarded: bool) -> dict[str, Placed]:
    fed = probe.feed(guarded)
    if isinstance(probe, ScanProbe):
        for key, placed in probe.small.feed().items():
            large, small = fed[key], window(placed)
            if large.view and small.ndim and key.partition("_")[0] in probe.case.layouts:
                shape, periods = large.view.shape, _periods(probe, key, small)
                plain = large.view == view_of(Layout.CONTIGUOUS, shape)
                where = (window(large), None) if plain else (large.memory, large.view)
                fed[key] = _Repeated(*where, small=small, periods=periods)
    return fed


class _Operands:
    """The variables that the kernel takes."""

    def __init__(
        self, backend: Backend, case: Case, source: Source, fed: dict[str, Placed]
    ) -> None:
        self._backend, self._case, self._source = backend, case, source
        self._kernel, self._constants = backend.kernel(case), backend.constants(case)
        self._available = {name: name for name in fed} | {
            name: name if isinstance(value, np.ndarray) else source.literal(value)
            for name, value in self._constants.items()
        }
        self._functions = [self._kernel.function]
        if self._kernel.prepare and self._kernel.prepares(self._available):
            self._functions.append(self._kernel.prepare)
        self._used = {name for each in self._functions for name in self._arguments(each)} | {
            case.cotangent
        }
        self._placed = {name for name, placed in fed.items() if placed.view}

    def memory(self, name: str) -> str:
        return f"{name}_memory" if name in self._placed else name

    def tensor(
        self, array: Array, spreading: Placed | None = None, periods: Sequence[Any] = ()
    ) -> str:
        device, source = self._backend.device, self._source
        if array.dtype == np.uint32:
            array = array.view(device.word)
        values = source.literal(array if array.dtype.kind in "iu" else array.astype(np.float32))
        if periods:
            values = source.call(repeated, values, str(periods))
        if spreading and (view := spreading.view):
            layout = spreading.memory.size, view.strides, view.offset
            values = source.call(spread, values, *map(str, layout))
        where = {"device": repr(device.type)} if device.type else {}
        return source.call(device.tensors.tensor, values, repr(array.dtype.name), **where)

    def upload(self, fed: dict[str, Placed]) -> list[str]:
        arrays = {n: Placed(v) for n, v in self._constants.items() if isinstance(v, np.ndarray)}
        lines = []
        for name, placed in (fed | arrays).items():
            if name in self._used:
                lines.append(f"{self.memory(name)} = {self._memory_of(placed)}")
                if view := placed.view:
                    where = map(str, (view.shape, view.strides, view.offset))
                    strided = self._backend.device.tensors.strided
                    lines.append(
                        f"{name} = {self._source.call(strided, self.memory(name), *where)}"
                    )
        return lines

    def update(self, fed: dict[str, Placed]) -> list[str]:
        assign = self._backend.device.tensors.assign
        return [
            self._source.call(assign, self.memory(name), self._memory_of(placed))
            for name, placed in fed.items()
            if name in self._used and placed.memory.size
        ]

    def call(self) -> list[str]:
        case, source, device = self._case, self._source, self._backend.device
        function, *prepare = self._functions
        named = ", ".join(f"{name}={value}" for name, value in self._arguments(function).items())
        made = [source.call(each, **self._arguments(each)) for each in prepare]
        arguments = " | ".join([f"dict({named})", *made])
        kernel = source.quote(function)
        for mode in self._backend.modes(case):
            kernel = _wrapped(kernel, mode, source)
        if not case.gradients:
            kernel = _wrapped(kernel, device.inference, source)
            return [f"{', '.join(case.outputs)} = {kernel}({f'**{arguments}' if made else named})"]
        names = str(list(case.gradients))
        backward = source.call(device.tensors.backward, kernel, arguments, names, case.cotangent)
        return [
            f"{case.outputs[0]}, gradients = {backward}",
            f"[{', '.join(case.outputs[1:])}] = gradients()",
        ]

    def _arguments(self, function: Function) -> dict[str, str]:
        return wanted_by(function, self._available)

    def _memory_of(self, placed: Placed) -> str:
        if isinstance(placed, _Repeated):
            return self.tensor(placed.small, placed, placed.periods)
        if placed.memory.size <= _FEW + window(placed).size:
            return self.tensor(placed.memory)
        return self.tensor(window(placed), placed)


def _wrapped(function: str, mode: Mode | None, source: Source) -> str:
    if mode is None:
        return function
    return source.call(mode.wrap, function, **{k: repr(v) for k, v in mode.arguments.items()})


def _expectation(expected: Expected, periods: Periods, source: Source) -> list[str]:
    allowed: Any
    allowed, why = expected.allowed, "the bits that every legal quantiser gives"
    if allowed.dtype.kind == "f":
        # Rounded up to three digits, which reads better and packs smaller.
        step = 10.0 ** (np.floor(np.log10(np.where(allowed > 0, allowed, 1))) - 2)
        sizes, places = np.unique(np.ceil(allowed / step) * step, return_inverse=True)
        allowed = np.array([float(f"{each:.3g}") for each in sizes])[places].reshape(step.shape)
        why = "for legal roundings" if allowed.any() else "these sums are exact in any order"
    want = source.literal(expected.wanted)
    if periods:  # the scan's sums are exact
        want, allowed = source.call(repeated, want, str(periods)), 0
    return [f"want = {want}", f"allowed = {source.literal(allowed)}  # {why}"]


def _rule(expected: Expected) -> str:
    if expected.allowed.dtype.kind != "f":
        return "(got ^ want) & allowed == 0"
    rules = ["abs(got - want) <= allowed"]
    if not np.isfinite(expected.wanted).all():
        rules.append(SAME)
    if np.isnan(expected.allowed).any():
        rules.append("np.isnan(allowed)")
    return " | ".join(f"({rule})" for rule in rules) if rules[1:] else rules[0]


def _form(case: Case, output: str, host: str) -> str:
    if output not in case.outputs or case.quantizes:
        return "True"
    dtype = f"str({output}.dtype).endswith('.{case.result.name}')"
    return f"{output} is not None and {host}({output}).shape == {case.shape(output)} and {dtype}"
