"""Make users' functions into a backend's kernels, in place of the library's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gemmwatch.backends.allowances import allowing
from gemmwatch.backends.backend import Backend
from gemmwatch.backends.declaring import Declaration, declarations_of, told_fields
from gemmwatch.backends.device import Function, Tensor
from gemmwatch.backends.frameworks import framework_of
from gemmwatch.backends.importing import from_home, imported
from gemmwatch.backends.kernel import Kernel, need
from gemmwatch.backends.opening import open_backend
from gemmwatch.backends.parameters import by_name, parameters_of
from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import Case
from gemmwatch.ops.exact_probes import ExactProbes
from gemmwatch.ops.limits import LAYOUT_FIELDS, Domain
from gemmwatch.ops.op_table import OPS
from gemmwatch.ops.options import Entry
from gemmwatch.ops.quantize_probes import QuantizeProbes
from gemmwatch.oracle.formats import Dtype
from gemmwatch.oracle.rng import Rng

Origin = tuple[str, str, str]
"""The arguments with which `load_kernel` finds a function."""

# These fields do not change which operands a case has.
_UNSEEN = ("m", "n", "k", "batch", "calls", "time", *LAYOUT_FIELDS)
_EQUIVALENT = {"ends": "sizes", "w_biases": "w_zeros", "w_zeros": "w_biases"}
_WHOLE_BLOCKS = 256  # a multiple of every format's block
_REMEMBERED_CASES = 16  # a check asks for its case's kernel at every call


@dataclass(frozen=True)
class _Declared:
    function: Function
    declaration: Declaration
    origin: Origin | None


class DeclaredKernels:
    """A case goes to the first of the functions whose limits it is inside."""

    def __init__(
        self, functions: Sequence[tuple[Function, Origin | None]], backend: str | None = None
    ) -> None:
        self._declared = [
            _Declared(function, declaration, origin)
            for function, origin in functions
            for declaration in declarations_of(function)
        ]
        wanted = {backend, *(each.declaration.backend for each in self._declared)} - {None}
        if len(wanted) > 1:
            asked = " and ".join(sorted(map(str, wanted)))
            raise CannotRun(f"the kernels and the options ask for {asked}; one must do for all")
        library = open_backend(next(iter(wanted), None), framework_of(functions[0][0]))
        self._tensor_type = type(library.device.upload(np.zeros(1, np.float32)))
        self._mismatches: dict[tuple[object, ...], str] = {}
        self._route = lru_cache(_REMEMBERED_CASES)(self._routed)
        kernels = [self._kernel(place) for place in range(len(self._declared))]
        self.backend: Backend = replace(library, kernels=kernels)
        self.domains = [
            Domain(each.declaration.name, each.declaration.limits, partial(self.refusals, place))
            for place, each in enumerate(self._declared)
        ]

    def refusals(self, place: int, cases: Sequence[Case]) -> list[str]:
        """Why each case does not go to the kernel at this place; empty if it does."""

        def refusal(case: Case) -> str:
            if found := self._refusal(place, case):
                return found
            first = next((at for at in range(place) if not self._refusal(at, case)), None)
            return "" if first is None else f"{self.domains[first].name} comes first, and takes it"

        return [refusal(case) for case in cases]

    def allowing(self, allowance: str) -> Backend:
        """The backend, had every kernel declared this too."""
        places = range(len(self._declared))
        return replace(self.backend, kernels=[self._kernel(place, allowance) for place in places])

    def _routed(self, case: Case) -> tuple[int, str]:
        """The place of the case's kernel, or of the nearest one with the reason for its refusal."""
        found = [(place, self._refusal(place, case)) for place in range(len(self._declared))]
        ops = [each.declaration.limits.op for each in self._declared]
        return min(found, key=lambda each: (bool(each[1]), ops[each[0]] != case.op))

    def _refusal(self, place: int, case: Case) -> str:
        declaration = self._declared[place].declaration
        if found := declaration.limits.refusal(case):
            return found
        form = (place, *(getattr(case, name) for name in case.fields if name not in _UNSEEN))
        if form not in self._mismatches:
            self._mismatches[form] = self._mismatch(declaration, case)
        return self._mismatches[form] or ("" if declaration.where(case) else "`where` must hold")

    def _mismatch(self, declaration: Declaration, case: Case) -> str:
        """A function must get all that it needs, and take each operand of the case."""
        fed = _operands(case)
        available = {*fed, *_constants(case), "dtype", "format", "sizes", "beta"}
        taken, needed = {*declaration.parameters.names}, declaration.parameters.required
        if declaration.prepare:
            first = parameters_of(declaration.prepare, (), ())
            if hidden := [name for name in case.gradients if name not in taken]:
                return f"{hidden[0]} can have a gradient only if the function itself takes it"
            taken, needed = taken | {*first.names}, first.required
        if missing := sorted(needed - available):
            return (
                f"it has a parameter {missing[0]}, but this form of {case.op} gives only "
                f"{', '.join(fed)}, and the constants {', '.join(sorted(available - {*fed}))}"
            )
        parts = {name for name in fed if name.startswith("x_")}
        spared = {"dy"} if case.gradients else set()
        if "x" in fed and not case.quantizes:  # x comes both whole and in parts
            spared |= parts if "x" in taken else {"x"} if parts else set()
        spared |= {name for name, other in _EQUIVALENT.items() if other in taken}
        ignored = [name for name in fed if name not in taken | spared]
        return f"it must have a parameter {ignored[0]}" if ignored else ""

    def _kernel(self, place: int, *further: str) -> Kernel:
        declaration = self._declared[place].declaration
        allowed = (*declaration.allow, *further)

        def require(case: Case) -> None:
            refusal = self._route(case)[1]
            need(not refusal, f"outside the limits of {declaration.name}: {refusal}")

        return Kernel(
            _adapted(self._declared[place], self._tensor_type),
            lambda case: self._route(case)[0] == place,
            require,
            contract=lambda case, output, usual: allowing(allowed, usual, case),
            constants=_constants,
            prepare=declaration.prepare,
            declines=(NotImplementedError,),
            takes=(*OPS[declaration.limits.op].optional, *(f"entry={entry}" for entry in Entry)),
        )


def _constants(case: Case) -> dict[str, Any]:
    """The sizes, and the options that a kernel can be told of."""
    options = {name: getattr(case, name) for name in told_fields(OPS[case.op])}
    plain = {name: str(v) if isinstance(v, str) else v for name, v in options.items()}
    plain.pop("beta", None)  # the backend gives it as a number even where the case has none
    return {"m": case.rows, "n": case.n, "k": case.k} | plain


def _operands(case: Case) -> list[str]:
    """The names of the tensors that a case of this form feeds to its kernel."""
    n, rng = _WHOLE_BLOCKS if "n" in case.fields else 0, Rng("names")
    small = replace(
        case, m=(2,) * min(len(case.m), 2), n=n, k=_WHOLE_BLOCKS, batch=(2,) * len(case.batch)
    )
    if case.quantizes:
        return list(QuantizeProbes(small, rng).gaussian().feed())
    return list(ExactProbes(small, Dtype.BF16.info, rng).next().feed())


def _adapted(declared: _Declared, tensor_type: type) -> Function:
    """The function as a backend calls its kernels. A repro script imports it from its origin."""
    parameters, name = declared.declaration.parameters, declared.declaration.name
    named = by_name(declared.function, parameters.positional, parameters.keywords)
    quantizes = OPS[declared.declaration.limits.op].quantizes

    def call(**arguments: Any) -> Tensor:
        result = named(**arguments)
        several = quantizes and isinstance(result, tuple | list)
        if not (several if quantizes else isinstance(result, tensor_type)):
            wanted = "its scales and its codes" if quantizes else f"a {tensor_type.__name__}"
            raise TypeError(f"{name} must return {wanted}, not {type(result).__name__}")
        return result

    def as_source(quoted_call: Callable[..., str]) -> str:
        assert declared.origin
        function = quoted_call(imported, *(repr(from_home(each)) for each in declared.origin))
        return quoted_call(
            by_name, function, repr(parameters.positional), repr(parameters.keywords)
        )

    vars(call).update(__signature__=parameters.signature, as_source=as_source)
    return call
