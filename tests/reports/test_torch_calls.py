"""The reports about torch's entry points, against scripts that share no code with the judge."""

import runpy
from pathlib import Path

import pytest

from backends.measuring import measured
from command import ROOT
from gemmwatch.backends.opening import open_backend
from gemmwatch.ops.ids import format_id
from gemmwatch.suite.findings import fold
from gemmwatch.suite.loading import Suite


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize(
    "name", ["pytorch-linear-vector-bias", "pytorch-matmul-folded-out", "pytorch-addmv-empty-shape"]
)
def test_a_script_confirms_the_fault_that_the_reports_case_shows(name):
    (report,) = (each for each in Suite(ROOT).reports if each.name == name)
    with pytest.raises((AssertionError, RuntimeError)) as raised:
        runpy.run_path(str(Path(__file__).parent / "scripts" / f"{name.replace('-', '_')}.py"))
    assert raised.type is AssertionError or report.crashes[0] in str(raised.value)
    backend = open_backend("torch-cpu")
    record = measured(backend, format_id(report.cases[0]))
    assert [found.known for found in fold([record], [report], backend.device.describe())] == [
        (report,)
    ]
