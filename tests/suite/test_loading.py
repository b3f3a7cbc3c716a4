import ast
from itertools import islice

import pytest

from command import ROOT
from gemmwatch import public
from gemmwatch.errors import CannotRun
from gemmwatch.records.record import Scale
from gemmwatch.suite.loading import Suite
from gemmwatch.suite.location import suite_root


def test_the_sweep_is_the_same_every_time():
    first, second = ([job.key for job in Suite(ROOT).checked(Scale.CPU)] for _ in range(2))
    assert first == second


def test_fuzzed_cases_follow_the_seed_and_the_op():
    def ids(seed):
        return [job.id for job in islice(Suite(ROOT, ("nvfp4",)).fuzzed(seed, Scale.CPU), 20)]

    assert ids(1) == ids(1) != ids(2)
    assert all(id.startswith("nvfp4:") for id in ids(1))


def test_benchmarks_grow_with_the_device():
    cpu, laptop, server = (
        max(job.subject.flops for job in Suite(ROOT).benchmarks(s)) for s in Scale
    )
    assert 10 * cpu < laptop < server / 10


def test_a_broken_suite_file_is_named(tmp_path):
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks" / "mine.py").write_text("cases = (")
    with pytest.raises(CannotRun, match=r"mine\.py cannot be loaded"):
        Suite(tmp_path).benchmarks(Scale.CPU)


def test_another_projects_benchmarks_are_not_taken_for_ours(tmp_path, monkeypatch):
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "asv.conf.json").write_text('{"project": "pytorch"}')
    monkeypatch.chdir(tmp_path)
    assert suite_root() != tmp_path
    (tmp_path / "asv.conf.json").write_text((ROOT / "asv.conf.json").read_text())
    assert suite_root() == tmp_path


def test_the_suite_imports_only_public_names_and_the_manual_lists_each():
    files = [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("correctness/**/*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {name for name in modules if name.startswith("gemmwatch")} == {"gemmwatch"}
    pages = ("suite.md", "kernels.md", "auditing.md")
    manual = "".join((ROOT / "docs" / page).read_text() for page in pages).replace("gemmwatch.", "")
    assert [name for name in vars(public) if name[0] != "_" and f"`{name}" not in manual] == []


def test_a_benchmark_may_be_given_as_its_id():
    id = "linear:m=2,n=8,k=8,dtype=fp32"
    assert [track.params for track in public.asv_tracks(lambda scale: [id])] == [[id]] * 3
