"""Choose the cases of the sweeps that a model can run in the time that there is."""

from collections import defaultdict
from functools import cache

from command import ROOT
from gemmwatch.backends.torch_matmul import entry_of
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import Case
from gemmwatch.records.record import Role, Scale
from gemmwatch.suite.loading import Suite

# A step along the contraction costs the model as much in Python as this many elements of a result.
_STEP = 2000


@cache
def sweeps():
    """Every product that the sweeps ask of a server's GPU, the cheapest first."""
    subjects = (job.subject for job in Suite(ROOT).checked(Scale.SERVER) if job.role is Role.SWEEP)
    cases = (each for each in subjects if isinstance(each, Case) and not each.quantizes)
    single = (case for case in cases if case.ranks == 1 and not case.rare_options)
    return sorted((case for case in single if case.flops and not case.calls), key=cost)


def product_cost(rows, columns, terms, groups=1):
    return (rows * columns + _STEP * groups) * terms


def cost(case):
    m, n, k, groups = case.rows, case.n, case.k, len(case.groups) or 1
    shapes = {"y": (m, n, k, groups), "dx": (m, k, n, groups), "dw": (n, k, m)}
    return sum(product_cost(*shapes[output]) for output in case.outputs if output in shapes)


def kinds(backend):
    """The cases that a backend supports, by what selects an instruction and a contract."""
    found = defaultdict(list)
    for case in sweeps():
        if case.op in ("int8", "affine"):  # exact, or decoded to a dtype that has its own cases
            continue
        if case.op == "matmul" and entry_of(case) != "mm":  # the model has no batch or epilogue
            continue
        try:
            backend.require(case)
        except Unsupported:
            continue
        emulated = backend.kernel(case).emulated
        grouped = case.grouped and not emulated  # the emulator is one kernel for both
        found[
            case.op, case.recipe, case.scales, case.fast_accum, case.dtype, grouped, emulated
        ].append(case)
    return found


def spread(cases, count, most):
    """`count` of those that cost at most `most`, evenly; or else the cheapest one."""
    cheap = [case for case in cases if cost(case) <= most] or cases[:1]
    count = min(count, len(cheap))
    return [cheap[(2 * place + 1) * len(cheap) // (2 * count)] for place in range(count)]
