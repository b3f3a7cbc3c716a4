"""Old records do not pass for today's machine."""

import json
import shutil
import sys

import pytest

import planted
from bad_blas import Blas
from planted import CASE

L = "linear:m=64,n=256,k=256,dtype=fp32"
RUN = ("run", "--host", "night")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="LD_PRELOAD")


def site_of(gemmwatch):
    [site] = (gemmwatch.folder / "cache").glob("environments/*/lib/*/site-packages")
    return site


def test_an_unchanged_machine_is_spot_checked_and_nothing_is_added(gemmwatch, index, stored):
    index.add_nightly(0)
    assert gemmwatch(*RUN, CASE).code == 0
    again = gemmwatch(*RUN, CASE)
    assert "All right: 1 right" in again.out and "1 checked again now" in again.out
    assert len(stored()) == 1


@on_linux
@pytest.mark.slow
def test_a_blas_that_is_replaced_in_place_is_measured_anew(gemmwatch, index):
    index.add_nightly(0)
    blas = Blas(gemmwatch)
    assert gemmwatch(*RUN, L, CASE).code == 0
    blas.go_bad()
    finished = gemmwatch(*RUN, L)
    assert finished.code == 1 and "libsystem.so has changed" in finished.out
    assert gemmwatch(*RUN, CASE).code == 1  # though no run has measured it since the change
    blas.mend()
    assert gemmwatch(*RUN, L).code == 0


def test_a_fault_that_no_file_shows_is_found_by_the_spot_check(gemmwatch, index, tmp_path):
    flag, other = tmp_path / "overheated", CASE.replace("m=4", "m=5")
    index.add_nightly(0, planted.matmul(f"y = y + os.path.exists({str(flag)!r})"))
    assert gemmwatch(*RUN, CASE, other).code == 0
    flag.touch()
    finished = gemmwatch(*RUN, CASE)
    assert finished.code == 1 and f"{CASE} was ok on" in finished.out
    both = gemmwatch(*RUN, CASE, other)
    assert "2 wrong" in both.out and "; 1 already recorded" in both.out


def test_an_edited_file_of_the_environment_is_named(gemmwatch, index):
    index.add_nightly(0)
    gemmwatch("check", CASE, "--host", "night")
    site = site_of(gemmwatch)
    command = (*RUN, CASE, "--python", site.parents[2])
    assert gemmwatch(*command).code == 0
    source = (site / "stand_in.py").read_text()
    (site / "stand_in.py").unlink()  # it is a link into the installer's cache
    (site / "stand_in.py").write_text(source + planted.WRONG)
    finished = gemmwatch(*command)
    assert finished.code == 1 and "stand_in has changed" in finished.out


@pytest.mark.parametrize("installed", [False, True])
@pytest.mark.slow
def test_an_edited_module_that_a_patch_imports_is_measured_anew(gemmwatch, index, installed):
    index.add_nightly(0)
    gemmwatch("check", CASE, "--host", "night")
    helper = (site_of(gemmwatch) if installed else gemmwatch.folder) / "offsets.py"
    helper.write_text("def offset():\n    return 0\n")
    body = planted.matmul("import offsets; y = y + offsets.offset()")
    (gemmwatch.folder / "patch.py").write_text(f"import mlx.core as mx\n{body}")
    command = (*RUN, CASE, "--workaround", "patch.py")
    assert gemmwatch(*command).code == 0
    helper.write_text("def offset():\n    return 10\n")
    finished = gemmwatch(*command)
    assert finished.code == 1
    assert ("offsets has changed" if installed else "a file that it imports") in finished.out


@pytest.mark.parametrize(
    ("part", "key", "named"),
    [("platform", "os", "os has changed"), ("system", "the instruction set", "instruction set")],
)
def test_another_computers_records_are_not_reused(gemmwatch, index, stored, part, key, named):
    index.add_nightly(0)
    gemmwatch(*RUN, CASE)
    [path] = gemmwatch.folder.glob("results/*/*.jsonl")
    header, _, records = path.read_text().partition("\n")
    header = json.loads(header)
    header["run"][part][key] = "other"
    path.write_text(f"{json.dumps(header)}\n{records}")
    assert named in gemmwatch(*RUN, CASE).out
    assert len(stored()) == 2


def test_a_build_that_is_gone_is_said_to_be_recalled(gemmwatch, index, refused):
    name = index.add_nightly(0)
    gemmwatch(*RUN, CASE, "--build", name)
    shutil.rmtree(gemmwatch.folder / "cache")
    index.fail(".whl", 404)
    finished = gemmwatch(*RUN, CASE, "--build", name)
    assert finished.code == 0 and "All right" not in finished.out
    assert ", not measured now" in finished.out and "recorded on 20" in finished.out
    refused(gemmwatch(*RUN, L, "--build", name))


@on_linux
def test_bisect_blames_no_build_for_a_blas_that_went_bad(gemmwatch, index):
    names, blas = [index.add_nightly(day) for day in range(4)], Blas(gemmwatch)
    case = f"{CASE},calls=230"
    assert gemmwatch(*RUN, case, "--builds", f"{names[0]}..{names[1]}").code == 0
    blas.go_bad()
    _, found = gemmwatch.json("bisect", names[0], names[3], case, "--host", "night")
    assert found["changes"] == []


def test_both_sides_of_a_boundary_are_measured_now(gemmwatch, index, tmp_path):
    """The middle build was right when it was recorded, and the machine now makes it wrong."""
    flag = tmp_path / "overheated"
    plants = ["", planted.matmul(f"y = y + os.path.exists({str(flag)!r})"), planted.WRONG]
    names = [index.add_nightly(day, plant) for day, plant in enumerate(plants)]
    command = ("bisect", names[0], names[2], CASE, "--host", "night")
    assert [change["after"] for change in gemmwatch.json(*command)[1]["changes"]] == [names[2]]
    flag.touch()
    assert [change["after"] for change in gemmwatch.json(*command)[1]["changes"]] == [names[1]]


def test_a_boundary_that_only_the_journal_shows_is_not_sure(gemmwatch, index):
    names = [index.add_nightly(0), index.add_nightly(1, planted.WRONG)]
    command = ("bisect", *names, CASE, "--host", "night")
    assert gemmwatch.json(*command)[1]["changes"][0]["sure"]
    shutil.rmtree(gemmwatch.folder / "cache")
    index.fail(".whl", 404)
    [change] = gemmwatch.json(*command)[1]["changes"]
    assert not change["sure"] and "not measured now" in change["evidence"]


@pytest.mark.parametrize("torn", [0, 9])
def test_joined_files_keep_their_builds_apart(gemmwatch, index, torn):
    names = [index.add_nightly(0, planted.WRONG), index.add_nightly(1)]
    gemmwatch(*RUN, CASE, CASE.replace("m=4", "m=5"), "--builds", "..".join(names))
    first, second = sorted(gemmwatch.folder.glob("results/*/*.jsonl"), key=lambda p: p.name[16:])
    first.write_bytes(first.read_bytes()[: -torn or None] + second.read_bytes())
    second.unlink()
    status = gemmwatch("status")
    assert "Newly fixed" in status.out and f"{names[0]} → {names[1]}" in status.out
    assert ("line 3 of" in status.err) == bool(torn)
