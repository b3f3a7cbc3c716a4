"""The report of ROCm's bf16 forward pass, against a double of TransformerEngine that does so."""

import pytest

from backends.measuring import measured
from backends.te_double import MI300, Double
from backends.test_te_recipes import RELEASE
from command import ROOT
from gemmwatch.ops.ids import format_id
from gemmwatch.records.severity import Severity, severity
from gemmwatch.suite.loading import Suite
from gemmwatch.suite.workaround_results import is_meant

[REPORT] = [report for report in Suite(ROOT).reports if report.name == "rocm-te-bf16-forward"]


@pytest.mark.parametrize(("gain", "known"), [(1, True), (1.1, False)])
def test_it_covers_rounding_to_bf16_and_no_more(monkeypatch, gain, known):
    class ThroughBf16(Double):
        def product(self, output, *arguments):
            y = super().product(output, *arguments)
            return y.bfloat16().float() * (gain if (y - y.round()).abs().max() > 0.1 else 1)

    backend = ThroughBf16(RELEASE, MI300).install(monkeypatch)
    record = measured(backend, format_id(REPORT.large_cases[0]))
    assert severity(record) is Severity.IMPRECISE
    assert is_meant(record, [REPORT]) == known
