"""Stand in for a compiler, for graph capture and for autocast, with a fault in each.

torch.compile keeps Dynamo, with its guards and symbolic shapes, and gets a backend that runs the
graph as it is. So a fault knows what a compiler would, and no C++ is built.
"""

from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from gemmwatch.backends import torch_modes

ADDING = ("addmm", "addmv", "baddbmm", "addbmm")


@dataclass
class Program:
    """One compiled or captured function."""

    mode: str
    pointwise: bool = False
    """Whether a pointwise op follows the product."""
    dynamic: bool = False
    runs: int = 0
    kept: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Call:
    program: Program
    real: Callable
    given: tuple
    options: dict

    x = property(lambda self: self.given[self.real.__name__ in ADDING])
    w = property(lambda self: self.given[1 + (self.real.__name__ in ADDING)])
    rows = property(lambda self: self.x.shape[:-1].numel())
    k = property(lambda self: self.x.shape[-1])
    bias = property(lambda self: len(self.given) > 2 and self.given[2] is not None)
    training = property(lambda self: self.x.requires_grad or self.w.requires_grad)
    half = property(lambda self: self.x.dtype in (torch.bfloat16, torch.float16))

    def right(self, *given, **options):
        """The library's own result, with the first arguments and some options replaced."""
        return self.real(*given, *self.given[len(given) :], **self.options | options)

    def first(self, value):
        """What `value` was when this program first ran."""
        return self.program.kept.setdefault("first", value)


@dataclass(frozen=True, eq=False)
class Planted:
    mode: str
    op: str
    entries: str
    """The names of torch's functions, with spaces between."""
    name: str
    kernel: Callable
    when: Callable = lambda call: True

    def __str__(self):
        return f"{self.mode}-{self.op}-{self.name}".replace(" ", "_")


class _Running(TorchFunctionMode):
    def __init__(self, fault, program):
        super().__init__()
        self.fault, self.program = fault, program

    def __torch_function__(self, function, types, given=(), options=None):
        call, fault = Call(self.program, function, given, options or {}), self.fault
        named = function.__name__.removesuffix(".default") in fault.entries.split()
        if named and self.program.mode == fault.mode and fault.when(call):
            return fault.kernel(call)
        return call.right()


def _run(fault, program, function, *inputs):
    program.runs += 1
    with _Running(fault, program):
        return function(*inputs)


def _compiler(fault):
    real = torch.compile

    def backend(graph, examples, mode="default"):
        program = Program(
            "autotune" if "autotune" in mode else "compile",
            pointwise=any(node.name.startswith("neg") for node in graph.graph.nodes),
            dynamic=any(isinstance(each, torch.SymInt) for each in examples),
        )
        return lambda *inputs: _run(fault, program, graph.forward, *inputs)

    return lambda function, **options: real(function, backend=backend, **options)


def _capturer(fault):
    """As `make_graphed_callables`: other tensors are copied into those that were captured."""

    def capture(function, static):
        program = Program("graph")
        _run(fault, program, function, *static)

        def replay(*inputs):
            for kept, given in zip(static, inputs, strict=True):
                if kept.data_ptr() != given.data_ptr():
                    kept.detach().copy_(given.detach())
            return _run(fault, program, function, *inputs)

        return replay

    return capture


def _autocaster(fault):
    real, program = torch_modes.under_autocast, Program("autocast")

    def under_autocast(function, **scope):
        return real(lambda **given: _run(fault, program, lambda: function(**given)), **scope)

    return under_autocast


@contextmanager
def installed(fault, backend):
    """The CPU then captures graphs too."""
    with ExitStack() as patches:
        for home, name, value in (
            (torch, "compile", _compiler(fault)),
            (torch.cuda, "make_graphed_callables", _capturer(fault)),
            (torch_modes, "under_autocast", _autocaster(fault)),
            (torch_modes, "_compiler_failure", lambda device: ""),
        ):
            patches.enter_context(patch.object(home, name, value))
        graphs = replace(backend.device.modes["graph"], require=lambda case: None)
        patches.enter_context(patch.dict(backend.device.modes, graph=graphs))
        patches.enter_context(patch.dict(vars(torch_modes.graphed), graphs={}))
        yield
