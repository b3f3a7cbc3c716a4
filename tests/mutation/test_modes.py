"""The sweep of modes against faults that only a mode brings out."""

from functools import cache

import pytest

from backends.measuring import measured
from command import ROOT
from gemmwatch.ops.options import ModeName
from gemmwatch.records.record import Scale, Status
from gemmwatch.suite.loading import Suite
from mutation.hunt import backend_of
from mutation.modes.planting import Planted, installed
from mutation.modes.wrong import faults

QUICK = ("weight of the capture", "cached cast", "whole tiles as in the first shape")


@cache
def sweep(mode):
    scale = Scale.SERVER if mode == "graph" else Scale.CPU
    return Suite(ROOT, modes=(ModeName(mode),)).checked(scale)


def records(fault):
    backend = backend_of("torch")
    with installed(fault, backend):
        for job in sweep(fault.mode):
            if fault.op in (job.subject.op, ""):
                yield measured(backend, job.id)


@pytest.mark.parametrize(
    "fault",
    [each if each.name in QUICK else pytest.param(each, marks=pytest.mark.slow) for each in faults],
    ids=str,
)
def test_the_blind_sweep_catches(fault):
    record = next((record for record in records(fault) if record.failed), None)
    assert record, "every case passes"
    assert record.status is Status.WRONG, record.reason


@pytest.mark.slow
@pytest.mark.parametrize("mode", list(ModeName)[1:])
def test_the_stand_ins_alone_raise_no_alarm(mode):
    found = list(records(Planted(mode, "", "", "no fault", None)))
    assert [record for record in found if record.failed] == []
    assert sum(record.status is Status.OK for record in found) > len(found) / 2
