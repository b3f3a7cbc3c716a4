import shlex
from itertools import islice
from typing import get_type_hints

import pytest
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st

from command import ROOT
from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import Case, Sequence, make_case
from gemmwatch.ops.ids import format_id, parse_id
from gemmwatch.ops.op_table import OPS
from gemmwatch.records.record import Scale
from gemmwatch.suite.loading import Suite

PLAIN = "linear:m=2x13,n=1024,k=1024,dtype=bf16"


def test_every_id_of_the_suite_parses_back_and_needs_no_quoting():
    suite = Suite(ROOT)
    jobs = [*suite.checked(Scale.SERVER), *suite.benchmarks(Scale.LAPTOP), *suite.huge()]
    for job in [*jobs, *islice(suite.fuzzed(1, Scale.CPU), 300)]:
        assert parse_id(job.id) == job.subject
        assert shlex.quote(job.id) == job.id


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "grouped_mm:m=162+0+2577,n=768,k=2048,dtype=bf16",
        "grouped_mm:m=3+64of8+0,n=8,k=8,dtype=fp16,form=wgrad",
        "nvfp4:m=4,n=32,k=64,dtype=fp32,quantized=w",
        "nvfp4:m=1of4,n=32,k=64,dtype=fp32,quantized=w",
        "linear:m=vector,n=1,k=1,dtype=fp32,bias=1",
    ],
)
def test_a_canonical_id_is_written_as_it_was_read(text):
    assert format_id(parse_id(text)) == text


@pytest.mark.parametrize(
    "text",
    [
        " Linear: m = 2 x 13, n=1024, k=1024, dtype=bfloat16,\r\n",
        "linear:dtype=BF16,k=1024,n=1024,m=2X13,bias=false,x=contiguous",
    ],
)
def test_an_id_as_people_type_it_is_the_same_case(text):
    assert format_id(parse_id(text)) == PLAIN


def test_slashes_make_a_sequence_and_plus_signs_make_groups():
    parsed = parse_id(f"{PLAIN}/nvfp4:m=1+2,n=8,k=16,dtype=bf16,quantized=w")
    assert isinstance(parsed, Sequence)
    assert [case.grouped for case in parsed.steps] == [False, True]


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("linaer:m=1,n=1,k=1,dtype=fp32", "did you mean 'linear'"),
        ("linear:m=1,n=1,k=1,dtyp=fp32", "did you mean 'dtype'"),
        ("linear:m=1,n=1,k=1,dtype=fp64", "fp32, bf16, fp16"),
        ("linear:m=1,n=1,dtype=fp32", "lacks k"),
        ("linear:m=1+2,n=1,k=1,dtype=fp32", "2x13"),
        ("linear:m=1,n=-1,k=1,dtype=fp32", "whole number"),
        ("linear:m=1,m=2,n=1,k=1,dtype=fp32", "twice"),
        ("linear", "should look like"),
        ("nvfp4:m=1,n=1,k=30,dtype=fp32,quantized=w", "such as 32"),
        ("grouped_mm:m=999999999999of1,n=8,k=8,dtype=fp32", "at most 1048576 groups"),
        ("linear:m=1,n=1,k=1,dtype=fp32,grad=none,time=backward", "needs gradients"),
    ],
)
def test_a_bad_id_names_its_fault_and_the_fix(text, hint):
    with pytest.raises(CannotRun, match="bad case id") as raised:
        parse_id(text)
    assert hint in str(raised.value)


@st.composite
def cases(draw):
    """Of any op, with any of its fields set."""
    op = draw(st.sampled_from([*OPS.values()]))
    grouped = draw(st.booleans()) if op.grouped is None else op.grouped
    sizes = st.integers(0, 40) | st.integers(0, 10**12)
    runs = st.tuples(sizes, st.sampled_from([1, 2, 16, 17, 40]))
    values = {"m": tuple(size for size, n in draw(st.lists(runs, max_size=3)) for _ in range(n))}
    for name, kind in get_type_hints(Case).items():
        if name != "m" and (name in op.required or (name in op.optional and draw(st.booleans()))):
            values[name] = draw(sizes if kind is int else st.from_type(kind))
    values["k"] *= draw(st.sampled_from([64, 1]))
    if "bits" in values:
        values |= {"bits": 2 + values["bits"] % 7, "group": draw(st.sampled_from([32, 64]))}
    try:
        return make_case(op, grouped, **values)
    except CannotRun:
        reject()


@settings(max_examples=200, suppress_health_check=[HealthCheck.filter_too_much])
@given(st.lists(cases(), min_size=1, max_size=2), st.randoms())
def test_any_case_parses_back_however_its_id_is_typed(steps, random):
    subject = steps[0] if len(steps) == 1 else Sequence(tuple(steps))
    id = format_id(subject)
    assert parse_id(id) == subject and shlex.quote(id) == id
    typed = []
    for step in id.split("/"):
        op, _, rest = step.partition(":")
        items = random.sample(rest.split(","), rest.count(",") + 1)
        typed.append(f" {op} :\t{' , '.join(items).replace('=', ' = ')}".upper())
    assert parse_id("/".join(typed)) == subject


@given(st.integers(0, len(PLAIN)), st.integers(0, 5), st.text(max_size=4))
def test_a_damaged_id_is_read_or_refused_and_nothing_else(start, length, inserted):
    try:
        case = parse_id(PLAIN[:start] + inserted + PLAIN[start + length :])
    except CannotRun as error:
        assert "\n" not in str(error)
    else:
        assert parse_id(format_id(case)) == case
