from dataclasses import replace

import pytest

import samples
from gemmwatch.output import terminal
from gemmwatch.records.record import Role
from gemmwatch.runner.outcome import Outcome


@pytest.mark.parametrize(
    ("low", "high", "shown"), [(4.09e-3, 4.141e-3, "±1.0%"), (4e-3, 9.4e-3, "4.00 ms to 9.40 ms")]
)
def test_an_uneven_interval_is_given_by_its_ends(capsys, low, high, shown):
    record = samples.timed(4.1e-3)
    record = replace(record, role=Role.TIMED, timing=replace(record.timing, low=low, high=high))
    terminal.show(Outcome(samples.run().platform, [record], []), [])
    assert f"4.10 ms {shown}" in " ".join(capsys.readouterr().out.split())
