from itertools import islice

import pytest

from command import ROOT
from gemmwatch.builds.interpreters import Target
from gemmwatch.records.record import Scale, Status
from gemmwatch.runner.session import Session
from gemmwatch.suite.findings import fold
from gemmwatch.suite.loading import Suite


@pytest.mark.parametrize("count", [120, pytest.param(10_000, marks=pytest.mark.slow)])
def test_torch_on_the_cpu_raises_no_alarm_on_random_cases(count):
    """torch and torchao have real faults, each with a report that a script of its own confirms."""
    suite = Suite(ROOT)
    with Session(Target(backend="torch-cpu")) as session:
        session.reports = suite.reports
        records = map(session.measure, suite.fuzzed(count, Scale.CPU))
        judged = (record for record in records if record.status is not Status.UNSUPPORTED)
        findings = fold([*islice(judged, count)], suite.reports, session.platform)
    assert [finding.records[0] for finding in findings if not finding.known] == []
