from dataclasses import replace

import pytest

import samples
from command import ROOT
from gemmwatch.records.record import Kind, Record, Scale, Status
from gemmwatch.suite.findings import fold, vanished
from gemmwatch.suite.loading import Suite

[M5] = [report for report in Suite(ROOT).reports if report.name == "pytorch#181936"]
ON_M5 = replace(samples.PLATFORM, backend="torch-mps", device="Apple M5", version="2.13.0")
TRIGGER = "linear:m=2x3,n=8,k=8,dtype=bf16"


def test_cases_with_one_symptom_fold_and_the_smallest_leads():
    sizes = (64, 2, 8)
    records = [samples.wrong(f"linear:m={m},n=8,k=8,dtype=fp32") for m in sizes]
    records.append(samples.wrong(kind=Kind.PRECISION))
    findings = fold(records, [], samples.PLATFORM)
    assert [len(finding.records) for finding in findings] == [3, 1]
    assert findings[0].records[0].id.startswith("linear:m=2,")


@pytest.mark.parametrize(
    ("changes", "known"),
    [
        ({}, True),
        ({"version": "2.14.0.dev20260701"}, True),
        ({"version": "2.14.0"}, False),
        ({"device": "Apple M4"}, False),
        ({"backend": "torch-cpu"}, False),
    ],
)
def test_a_report_excuses_a_fault_only_where_it_is_expected(changes, known):
    [finding] = fold([samples.wrong(TRIGGER, "dx")], [M5], replace(ON_M5, **changes))
    assert (finding.known, finding.alike) == (((M5,), ()) if known else ((), (M5,)))


def test_a_second_fault_in_a_known_case_is_new():
    record = samples.wrong(TRIGGER, "dx")
    record = replace(record, faults=record.faults + samples.wrong(TRIGGER, "dw").faults)
    assert not fold([record], [M5], ON_M5)[0].known


def test_a_fault_that_breaks_everything_resembles_no_report():
    records = [samples.wrong(TRIGGER, "dx"), samples.wrong(output="dx")]
    assert fold(records, [M5], samples.PLATFORM)[0].alike == ()


def test_a_fault_resembles_no_report_whose_own_cases_are_right():
    right = [Record(job.id, Status.OK) for job in Suite(ROOT).jobs(M5.cases_for(Scale.CPU))]
    assert fold([*right, samples.wrong(TRIGGER, "dx")], [M5], samples.PLATFORM)[0].alike == ()


def test_a_known_fault_is_gone_only_when_all_its_cases_ran_right():
    right = [Record(job.id, Status.OK) for job in Suite(ROOT).jobs(M5.cases_for(Scale.CPU))]
    assert vanished(right, [M5], ON_M5) == [M5]
    assert vanished(right[1:], [M5], ON_M5) == []
    assert vanished([*right[1:], samples.wrong(right[0].id)], [M5], ON_M5) == []
    assert vanished(right, [M5], samples.PLATFORM) == []


def test_a_fault_resembles_no_report_whose_own_cases_fail_otherwise():
    own = samples.wrong(Suite(ROOT).jobs(M5.cases)[0].id, "dw")
    findings = fold([own, samples.wrong(TRIGGER, "dx")], [M5], samples.PLATFORM)
    assert [finding.alike for finding in findings] == [(), ()]


def test_a_fault_of_more_outputs_than_a_report_has_is_not_like_it():
    record = samples.wrong(TRIGGER, "dx")
    record = replace(record, faults=record.faults + samples.wrong(TRIGGER, "dw").faults)
    assert fold([record], [M5], samples.PLATFORM)[0].alike == ()


PLANT = """
import torch
real, trained = torch.nn.functional.linear, []

def linear(x, w, b=None):
    y = real(x, w, b)
    if y.requires_grad:
        y.register_hook(trained.append)
    return y + 1 if {when} else y

torch.nn.functional.linear = linear
"""


@pytest.mark.parametrize(("when", "like"), [("True", False), ("trained", True)])
def test_only_a_fault_that_needs_a_backward_pass_is_like_the_report_of_one(gemmwatch, when, like):
    gemmwatch.plant(PLANT.format(when=when))
    finished = gemmwatch("check", "linear:m=8,n=8,k=8,dtype=fp32", "--backend", "torch-cpu")
    assert (finished.code, "TransformerEngine#580" in finished.out) == (1, like), finished
