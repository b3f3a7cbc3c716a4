"""The reports on torch's quantised kernels, against scripts that share no code with the judge."""

import runpy
from pathlib import Path

import pytest
import torch

from backends.measuring import measured
from command import ROOT
from gemmwatch.backends.opening import open_backend
from gemmwatch.ops.ids import format_id
from gemmwatch.suite.loading import Suite

SCRIPTS = Path(__file__).parent / "scripts"
NAMES = ["pytorch-cpu-int8pack-ragged-k", "torchao-fp8-zero-block", "torchao-mx-smallest-scale"]
REPORTS = {report.name: report for report in Suite(ROOT).reports}


@pytest.mark.parametrize("name", NAMES)
def test_a_script_confirms_the_fault_that_the_reports_cases_show(name):
    if "int8pack" in name and not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("the fault is in the kernels for x86")
    with pytest.raises(AssertionError):
        runpy.run_path(str(SCRIPTS / f"{name.replace('-', '_')}.py"))
    report, backend = REPORTS[name], open_backend("torch-cpu")
    assert report.expected_on(backend.device.describe())
    for case in report.cases:
        faults = measured(backend, format_id(case)).faults
        assert faults and all(report.describes(case, fault) for fault in faults), faults
