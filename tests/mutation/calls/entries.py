"""Stand in for an entry point of torch or MLX, and run the blind sweeps against the stand-in."""

import math
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib import import_module
from unittest.mock import patch

import numpy as np

from command import ROOT
from gemmwatch.checks.caller import Caller, Loaded
from gemmwatch.checks.checking import check_of
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import Case
from gemmwatch.records.record import Role, Status
from gemmwatch.suite.loading import Suite
from gemmwatch.worker.measuring import scan_case
from mutation.hunt import backend_of, cost, judge

ADDING = ("addmm", "addmv", "baddbmm", "addbmm")
_OPS = {"linear": "linear", "_grouped_mm": "grouped_mm", "gather_mm": "grouped_mm"}
_OPS |= {"gather_qmm": "nvfp4"}


@dataclass(frozen=True)
class Call:
    """a·b + c, where `rest` holds any further tensors that were given by position."""

    entry: str
    real: Callable
    a: object
    b: object
    c: object = None
    rest: tuple = ()
    options: dict = field(default_factory=dict)

    alpha = property(lambda self: self.options.get("alpha", 1))
    beta = property(lambda self: self.options.get("beta", 1))
    out = property(lambda self: self.options.get("out"))
    lhs = property(lambda self: self.options.get("lhs_indices"))
    rhs = property(lambda self: self.options.get("rhs_indices"))
    in_order = property(lambda self: self.options.get("sorted_indices"))
    ranks = property(lambda self: (self.a.ndim, self.b.ndim))
    m = property(lambda self: self.a.shape[-2] if self.a.ndim > 1 else 1)
    n = property(lambda self: self.b.shape[-1] if self.b.ndim > 1 else 1)
    k = property(lambda self: self.a.shape[-1])
    batch = property(lambda self: max(math.prod(t.shape[:-2]) for t in (self.a, self.b)))
    empty = property(lambda self: 0 in (*self.a.shape, *self.b.shape))
    fp32 = property(lambda self: str(self.a.dtype).endswith("float32"))
    bf16 = property(lambda self: str(self.a.dtype).endswith("bfloat16"))
    fp16 = property(lambda self: not (self.fp32 or self.bf16))

    def right(self, **changes):
        """The library's own result, for arguments of which some may be replaced."""
        own = {name: changes.pop(name) for name in "abc" if name in changes}
        p = replace(self, **own)
        given = (p.c, p.a, p.b) if p.entry in ADDING else (p.a, p.b, *p.rest)
        return p.real(*given, *[p.c] * (p.entry == "linear"), **p.options | changes)


@dataclass(frozen=True, eq=False)
class StandIn:
    package: str
    entries: str
    """With spaces between."""
    name: str
    kernel: Callable
    when: Callable = lambda call: not call.empty
    backward: bool = False
    """The result is the library's own, and only the gradients are those of `kernel`."""
    only: Callable = lambda case: True
    """The cases to try, if the trigger lies in dy. That saves time and changes no verdict."""
    large: bool = False
    """Whether its trigger is left to the scan."""

    op = property(lambda self: _OPS.get(self.entries.split()[0], "matmul"))

    def __str__(self):
        return f"{self.package}-{self.entries.split()[0]}-{self.name}".replace(" ", "_")

    def __call__(self, call):
        if not self.when(call):
            return call.right()
        if not self.backward:
            return self.kernel(call)
        return (_torch_gradients if self.package == "torch" else _mlx_gradients)(call, self.kernel)


def _with(call, tensors):
    return replace(call, **dict(zip("abc", tensors, strict=False)))


def _torch_gradients(call, kernel):
    import torch

    class Gradients(torch.autograd.Function):
        @staticmethod
        def forward(context, *tensors):
            return call.right()

        @staticmethod
        def backward(context, dy):
            leaves = [tensor.detach().requires_grad_() for tensor in tensors]
            with torch.enable_grad():
                return torch.autograd.grad(
                    kernel(_with(call, leaves)), leaves, dy, allow_unused=True
                )

    tensors = [tensor for tensor in (call.a, call.b, call.c) if tensor is not None]
    return Gradients.apply(*tensors) if call.out is None else call.right()


def _mlx_gradients(call, kernel):
    import mlx.core as mx

    @mx.custom_function
    def product(*tensors):
        return _with(call, tensors).right()

    @product.vjp
    def _(primals, dy, y):
        primals = primals if isinstance(primals, tuple) else (primals,)
        return mx.vjp(lambda *tensors: kernel(_with(call, tensors)), primals, [dy])[1]

    tensors = [call.a] if call.entry == "gather_qmm" else [call.a, call.b, call.c]
    return product(*(tensor for tensor in tensors if tensor is not None))


def _call(entry, real, *given, **options):
    if entry in ADDING:
        return Call(entry, real, given[1], given[2], given[0], options=options)
    if entry == "linear":
        return Call(entry, real, *given)
    return Call(entry, real, *given[:2], rest=given[2:], options=options)


@contextmanager
def installed(package, entries, handle):
    inside = False

    def stand_in(entry, real, *given, **options):
        nonlocal inside
        if inside:  # a stand-in may use the library itself
            return real(*given, **options)
        inside = True
        try:
            return handle(_call(entry, real, *given, **options))
        finally:
            inside = False

    with ExitStack() as patches:
        for entry in entries:
            home = "torch.nn.functional" if entry == "linear" else "torch"
            module = import_module(home if package == "torch" else "mlx.core")
            patched = partial(stand_in, entry, getattr(module, entry))
            patches.enter_context(patch.object(module, entry, patched))
        yield


@cache
def _sweep(package, op):
    """The cheapest first, each with the calls that it makes. The reports' cases are left out."""
    backend, found = backend_of(package), []
    jobs = Suite(ROOT, (op,)).checked(backend.device.scale)
    jobs = [job for job in jobs if job.role is Role.SWEEP and isinstance(job.subject, Case)]
    for job in sorted(jobs, key=lambda job: cost(job.subject)):
        with suppress(Unsupported):
            backend.require(job.subject)
            found += [] if job.ranked else [job]
    return found


@cache
def _call_of(package, entries, case):
    """The call that a case makes, which is stopped before the library sees it."""

    class Stopped(Exception):
        pass

    def stop(call):
        raise Stopped(call)

    backend = backend_of(package)
    tensors = Loaded(backend, check_of(Caller(backend, lambda: None), case).exact_probe()).tensors
    with installed(package, entries, stop):
        try:
            backend.forward(case, tensors)()
        except Stopped as stopped:
            return stopped.args[0]
    return None


_ENTRIES = {
    ("torch", "matmul"): ("mm", "mv", "dot", "bmm", "matmul", *ADDING),
    ("torch", "linear"): ("linear",),
    ("torch", "grouped_mm"): ("_grouped_mm",),
    ("mlx", "matmul"): ("matmul", "addmm"),
    ("mlx", "grouped_mm"): ("gather_mm",),
    ("mlx", "nvfp4"): ("gather_qmm",),
}


def exposed(stand_in):
    """The sweep's jobs on which the stand-in's trigger fires."""
    package, op = stand_in.package, stand_in.op
    for job in _sweep(package, op):
        case = job.subject
        if stand_in.only(case) and (case.gradients or not stand_in.backward):
            call = _call_of(package, _ENTRIES[package, op], case)
            if call and call.entry in stand_in.entries.split() and stand_in.when(call):
                yield job


def judged(stand_in, job):
    with installed(stand_in.package, stand_in.entries.split(), stand_in), np.errstate(all="ignore"):
        return judge(stand_in, job)


def suspected(stand_in):
    """The scan's jobs that look wrong with the stand-in."""
    backend = backend_of(stand_in.package)
    for job in _scanned(backend.device.scale, stand_in.op):
        with installed(stand_in.package, stand_in.entries.split(), stand_in):
            found = scan_case(backend, job.subject, lambda: None)[1]
        if found and found.wrong:
            yield job


@cache
def _scanned(scale, op):
    return Suite(ROOT, (op,)).scanned(scale)


def failures(stand_in, jobs):
    """The records that fail with the stand-in, of cases that the library itself gets right."""
    for job in jobs:
        if (record := judged(stand_in, job)).failed and judge(stand_in, job).status is Status.OK:
            yield record
