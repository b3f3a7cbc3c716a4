"""Planted waits are hundreds of times a kernel's own time, so no load can hide them."""

import pytest

from gemmwatch.ops.equivalents import equivalents
from gemmwatch.ops.ids import format_id, parse_id
from runner.recording import run_planted

RANK_3 = "linear:m=2x3,n=16,k=16,dtype=fp32,grad=none"
FLAT = RANK_3.replace("2x3", "6")
SLOW_AT_RANK_3 = "time.sleep(0.02 * (x.ndim > 2))"


def forms(id):
    return {form.how: [*map(format_id, form.cases)] for form in equivalents(parse_id(id))}


def test_each_form_changes_one_thing_and_none_is_less_accurate():
    assert forms("linear:m=2x3,n=8,k=8,dtype=bf16,w=transposed") == {
        "in fp32": ["linear:m=2x3,n=8,k=8,dtype=fp32,w=transposed"],
        "with x flattened to 2-D": ["linear:m=6,n=8,k=8,dtype=bf16,w=transposed"],
        "with w contiguous": ["linear:m=2x3,n=8,k=8,dtype=bf16"],
    }
    assert forms("linear:m=6,n=8,k=8,dtype=fp32") == forms("linear:m=0,n=8,k=8,dtype=bf16") == {}


@pytest.mark.parametrize("options", ["", ",time=backward", ",form=wgrad"])
def test_a_loop_does_the_work_of_its_grouped_case(options):
    grouped = parse_id(f"grouped_mm:m=3+0+5,n=8,k=16,dtype=fp32{options}")
    [loop] = equivalents(grouped)
    assert sum(case.flops for case in loop.cases) == grouped.flops
    assert len(loop.cases) == (3 if options else 2)  # an empty group's gradient is written too


def run(gemmwatch, body, *cases):
    finished, records = run_planted(gemmwatch, body, *cases)
    assert finished.code == 0, finished
    return finished.out, [record.cliff for record in records]


def test_a_cliff_is_reported_and_recorded(gemmwatch):
    out, (cliff, none) = run(gemmwatch, SLOW_AT_RANK_3, RANK_3, FLAT)
    assert (cliff.equal, cliff.how, none) == (FLAT, "with x flattened to 2-D", None)
    assert 2 < cliff.low <= cliff.ratio <= cliff.high
    assert f"CLIFF    {RANK_3}" in out


@pytest.mark.parametrize("fault", ["y = y + (x.ndim == 2)", "x.ndim == 2 and os.abort()"])
def test_a_form_that_is_wrong_or_crashes_is_no_equal_and_no_verdict(gemmwatch, fault):
    assert run(gemmwatch, f"{SLOW_AT_RANK_3}; {fault}", RANK_3)[1] == [None]
