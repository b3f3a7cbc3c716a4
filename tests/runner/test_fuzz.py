from itertools import islice

import pytest

from command import ROOT
from gemmwatch.builds.interpreters import Target
from gemmwatch.records.record import Scale, Status
from gemmwatch.runner.session import Session
from gemmwatch.suite.loading import Suite


@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.slow)])
def test_torch_on_the_cpu_raises_no_alarm_on_random_cases(count):
    with Session(Target(backend="torch-cpu")) as session:
        records = map(session.measure, Suite(ROOT).fuzzed(count, Scale.CPU))
        judged = (record for record in records if record.status is not Status.UNSUPPORTED)
        assert [record for record in islice(judged, count) if record.failed] == []
