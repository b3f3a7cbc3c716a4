"""A mistake in a suite file is refused with the file's name and the cause."""

from itertools import islice

import pytest

from gemmwatch.errors import CannotRun
from gemmwatch.records.record import Scale
from gemmwatch.suite.loading import Suite

ID = "linear:m=2,n=8,k=8,dtype=fp32"
IMPORTS = "import itertools, sys\nfrom gemmwatch.ops.cases import Linear, Sequence\n"
NO_CASES = "def cases(scale): return []\n"
REPORT = {"name": "'mine'", "title": "'t'", "cases": f"[{ID!r}]", "ops": "('linear',)"}


def write(root, name, source):
    (path := root / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(IMPORTS + source)


def report(**changes):
    fields = ", ".join(f"{k}={v}" for k, v in (REPORT | {"backend": "'mlx'"} | changes).items())
    return f"from gemmwatch.suite.reports import Report\nreport = Report({fields})"


def load(root):
    suite = Suite(root)
    fuzzed = islice(suite.fuzzed(0, Scale.CPU), 3)
    return [*suite.checked(Scale.CPU), *suite.benchmarks(Scale.CPU), *suite.huge(), *fuzzed]


@pytest.mark.parametrize("folder", ["benchmarks", "correctness"])
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("sys.exit(0)", "line 3: SystemExit"),
        ("cases = []", "not callable"),
        ("def cases(): return []", "takes 0 positional"),
        ("def cases(scale):\n    yield 1 / 0", "line 4: ZeroDivisionError"),
        ("def cases(scale): sys.exit(1)", "SystemExit"),
        ("def cases(scale): pass", "a list of cases is needed, not NoneType"),
        ("def cases(scale): return [(1, 2)]", "neither a case nor an id"),
        ("def cases(scale): return [Sequence(())]", "bad case id"),
        ("def cases(scale): return [Linear(m=(1,), n=8.0, k=8, dtype='fp32')]", "whole number"),
        ("def cases(scale): return [Linear(m=(1,), n=8, k=8, dtype='fp8')]", "value of dtype"),
        ("def cases(scale): return [Linear(m=(1,), n=8, k=-8, dtype='fp32')]", "negative"),
    ],
)
def test_in_its_cases(tmp_path, folder, source, cause):
    write(tmp_path, f"{folder}/mine.py", source)
    with pytest.raises(CannotRun, match=rf"{folder}/mine\.py .*{cause}"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("huge = 3", "`huge`: a list"),
        ("def random_case(rng, scale): return None", "`random_case`: None is neither"),
        (f"def cases(scale): return itertools.repeat({ID!r})", "at most 100,000 cases"),
    ],
)
def test_in_a_sweep(tmp_path, source, cause):
    write(tmp_path, "correctness/mine.py", NO_CASES + source)
    with pytest.raises(CannotRun, match=rf"mine\.py .*{cause}"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("report = {}", "should be a Report, not dict"),
        (report(trigger="lambda case: case.rank > 2"), "`trigger`: line 4: AttributeError"),
        (report(trigger="True"), "`trigger`: .*not callable"),
        (report(device="'M5('"), "not a regular expression"),
        (report(first_good="2.14"), "2.14 should be a version"),
        (report(first_bad="'v2.1'"), "'v2.1' should be a version"),
        (report(first_bad="'2.1'", first_good="'2.0'"), "later version"),
        (report(backend="'torch-gpu'"), "unknown backend 'torch-gpu'"),
        (report(workarounds="('flatten',)"), "unknown workaround 'flatten'"),
        (report(ops="('liner',)"), "unknown op 'liner'"),
        (report(outputs="('dy',)"), "unknown output 'dy'"),
        (report(kinds="('noise',)"), "unknown kind 'noise'"),
        (report(scale="'gpu'"), "unknown scale 'gpu'"),
        (report(crashes="('SIGFPE')"), "crashes should be a tuple"),
        (report(cases="None"), "a list of cases is needed"),
        (report(name="'first'"), "another report has the name 'first'"),
    ],
)
def test_in_a_report(tmp_path, source, cause):
    write(tmp_path, "correctness/reports/first.py", report(name="'first'"))
    write(tmp_path, "correctness/reports/mine.py", source)
    with pytest.raises(CannotRun, match=rf"mine\.py .*{cause}"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("name", "source", "given"),
    [
        ("correctness/mine.py", "def cases(scale): raise KeyError('oops')", []),
        # This trigger raises only on the case that fails, and so after the run.
        (
            "correctness/reports/mine.py",
            report(cases="[]", trigger="lambda case: {}['oops']"),
            ["linear:m=2x3,n=4,k=0,dtype=fp32,bias=1"],
        ),
    ],
)
def test_the_command_exits_2_without_a_traceback(gemmwatch, name, source, given):
    gemmwatch.clone_suite()
    write(gemmwatch.folder, name, source)
    finished = gemmwatch("check", *given, "--backend", "mlx")
    assert finished.code == 2, finished
    assert name in finished.err and "KeyError: 'oops'" in finished.err
    assert "Traceback" not in finished.err
