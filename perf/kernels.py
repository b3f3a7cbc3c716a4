"""Users' kernels: the score on 20 wrong and 10 right ones, beside `assert_close`, and its time.

Times are those of the processor, with one thread.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from importlib import import_module

import torch

import gemmwatch
from perf.commands import ROOT
from perf.figure import Figure

_PEER_CASES = 500  # the first of each kernel's; gemmwatch needs fewer for every wrong kernel
_QUICK = ("aligned", "whole_tiles", "tf32", "decode", "experts")  # one product in fp32, no more


def fails(kernel, cases=None) -> tuple[bool, float]:
    start = time.process_time()
    try:
        gemmwatch.assert_correct(kernel, cases)
    except AssertionError:
        return True, time.process_time() - start
    return False, time.process_time() - start


def figures() -> Iterator[Figure]:
    torch.set_num_threads(1)
    sys.path.append(str(ROOT / "tests"))
    wrong, right = (import_module(f"declared.{n}_kernels").KERNELS for n in ("wrong", "right"))
    rejects = import_module("declared.peers").rejects

    caught, seconds = zip(*map(fails, wrong), strict=True)
    yield Figure("wrong kernels caught", sum(caught), "of 20", at_least=20)
    yield Figure("median time to the error", statistics.median(seconds), "s", at_most=1)
    yield Figure("longest time to the error", max(seconds), "s")
    cases = {kernel: gemmwatch.cases(kernel)[:_PEER_CASES] for kernel in (*wrong, *right)}
    yield Figure("caught by assert_close", sum(rejects(k, cases[k]) for k in wrong), "of 20")

    # The slow tests give the other right kernels their whole sweeps.
    swept = {k: fails(k, None if k.__name__ in _QUICK else cases[k]) for k in right}
    yield Figure("false alarms", sum(failed for failed, _ in swept.values()), "of 10", at_most=0)
    yield Figure("false alarms of assert_close", sum(rejects(k, cases[k]) for k in right), "of 10")
    for kernel in (kernel for kernel in right if kernel.__name__ in _QUICK):
        yield Figure(f"whole sweep of {kernel.__name__}", swept[kernel][1], "s", at_most=10)
