"""The usual test of a GEMM, `assert_close` against float64 on Gaussian inputs, on our own sweep.

It gets every case that the sweep has, with its layouts, gradients, sequence and number of calls.
So only the inputs, the call patterns and the judge differ from ours.
"""

import math
from functools import cache

import numpy as np
import torch

from gemmwatch.checks.caller import Loaded
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import steps_of
from gemmwatch.ops.probe import Probe
from gemmwatch.ops.products import products
from gemmwatch.ops.real_probes import RealProbes
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype, same_bits
from gemmwatch.oracle.rng import Rng
from mutation.hunt import backend_of, exposed, installed

_DTYPES = {Dtype.FP32: torch.float32, Dtype.BF16: torch.bfloat16, Dtype.FP16: torch.float16}


@cache
def _gaussian(case):
    """Scaled as an initialiser would, or the default tolerances would fail right fp32 kernels."""
    operands = RealProbes(case, Contract(), Rng("peers")).gaussian().operands
    for name, terms in (("x" if case.quantized else "w", case.k), ("dy", case.rows)):
        if isinstance(operands.get(name), np.ndarray):
            operands[name] = case.dtype.info.round(operands[name] / math.sqrt(max(terms, 1)))
    return Probe("Gaussian", case, operands)


def _calls(backend, case):
    """The outputs of each call, by name."""
    tensors = Loaded(backend, _gaussian(case)).tensors
    for _ in range(max(case.calls, 1)):
        if case.gradients:
            y, gradients = backend.backward(case, tensors)
            outputs = [y, *gradients()]
        else:
            outputs = [backend.forward(case, tensors)()]
        yield {
            name: None if got is None else backend.device.download(got)
            for name, got in zip(case.outputs, outputs, strict=True)
        }


def _close(case, output, got):
    if got is None or (got.shape, got.dtype) != (case.shape(output), case.dtype.info.storage):
        return False
    for product in products(case, _gaussian(case).values, output, got):
        wanted = product.a.astype(np.float64) @ product.b.astype(np.float64)
        wanted += 0 if product.bias is None else product.bias
        pair = (torch.tensor(a.astype(np.float64)) for a in (product.got, wanted))
        try:
            torch.testing.assert_close(*(side.to(_DTYPES[case.dtype]) for side in pair))
        except AssertionError:
            return False
    return True


@cache
def accepted(package, case):
    """The outputs of the library's own kernel that pass. The others are false alarms."""
    outputs = next(_calls(backend_of(package), case))
    return {name: got.copy() for name, got in outputs.items() if _close(case, name, got)}


def _fails(backend, case, right):
    return any(
        not (got is not None and same_bits(got, right[name])) and not _close(case, name, got)
        for outputs in _calls(backend, case)
        for name, got in outputs.items()
        if name in right
    )


@cache
def _runs(package, case):
    """A library may decline a case only when it is called."""
    try:
        with backend_of(package).declining(case), np.errstate(all="ignore"):
            accepted(package, case)
    except Unsupported:
        return False
    return True


def cases_for(mutant):
    cases = (case for job in exposed(mutant) for case in steps_of(job.subject))
    return [case for case in cases if _runs(mutant.package, case)]


def rejects(mutant):
    """Whether an output fails with the mutant that passes without it."""
    backend = backend_of(mutant.package)
    with np.errstate(all="ignore"):
        cases = [(case, accepted(mutant.package, case)) for case in cases_for(mutant)]
        with installed(mutant):
            return any(_fails(backend, case, right) for case, right in cases)
