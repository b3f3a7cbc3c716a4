"""The real command, over stand-in nightlies on loopback and over real MLX releases."""

import pytest

import planted
from loopback import Index, nightly_name
from planted import CASE, CRASHES, IMPRECISE, WRONG
from waiting import until


@pytest.fixture
def index(tmp_path, gemmwatch):
    gemmwatch.variables["GEMMWATCH_CACHE"] = str(tmp_path / "cache")
    with Index(tmp_path / "index") as index:
        index.write_host(gemmwatch, repository="https://example.invalid/upstream")
        yield index


def publish(index, plants):
    """One nightly a day; None leaves a gap."""
    return [plant is None or index.add_nightly(day, plant) for day, plant in enumerate(plants)]


def bisect(gemmwatch, names, *arguments):
    finished, found = gemmwatch.json("bisect", names[0], names[-1], "--host", "night", *arguments)
    assert finished.code == 0, finished
    return finished, found


def steps(found):
    return [(change["before"], change["after"], change["direction"]) for change in found["changes"]]


def test_a_break_is_named_in_few_builds_and_a_second_search_starts_only_four(gemmwatch, index):
    names = publish(index, [""] * 11 + [WRONG] * 5)
    finished, found = bisect(gemmwatch, names, CASE)
    assert steps(found) == [(names[10], names[11], "broken")]
    assert len(found["tested"]) == len(found["installed"]) <= 4 + 2
    assert f"14 between: trying {names[8]}" in finished.err
    _, again = bisect(gemmwatch, names, CASE)
    assert again["changes"] == found["changes"]
    assert sorted(again["installed"]) == [names[place] for place in (0, 10, 11, 15)]


def test_ends_that_agree_blame_nothing_whatever_lies_between(gemmwatch, index):
    names = publish(index, ["", WRONG, ""])
    finished, found = bisect(gemmwatch, names, CASE)
    assert (found["changes"], found["tested"]) == ([], names[::2])
    assert "no build is to blame" in finished.out


@pytest.mark.slow
def test_a_change_of_kind_and_the_fix_after_it_are_both_found(gemmwatch, index):
    names = publish(index, [CRASHES, IMPRECISE, IMPRECISE, ""])
    _, found = bisect(gemmwatch, names, CASE)
    assert steps(found) == [(names[0], names[1], "changed"), (names[2], names[3], "fixed")]
    assert found["changes"][0]["now"] == "wrong (y precision)"


def test_gaps_and_builds_that_will_not_install_or_start_widen_the_range(gemmwatch, index):
    names = publish(index, ["", "", "", None, "import os; os._exit(3)", WRONG, WRONG])
    index.file(names[2]).write_bytes(b"not a wheel")
    finished, found = bisect(gemmwatch, names, CASE)
    assert steps(found) == [(names[1], names[5], "broken")]
    assert found["changes"][0]["between"] == [names[2], names[4]] == sorted(found["skipped"])
    assert "may be in any of 2 builds" in finished.out


def test_a_build_that_lacks_the_op_is_stepped_round(gemmwatch, index):
    lacking = "def refuse(*_): raise RuntimeError('only supports float32')\nmx.gather_mm = refuse"
    wrong = "real = mx.gather_mm\nmx.gather_mm = lambda *a, **k: real(*a, **k) + 1"
    names = publish(index, ["", lacking, wrong])
    _, found = bisect(gemmwatch, names, "grouped_mm:m=2+3,n=8,k=8,dtype=fp32,grad=none")
    assert steps(found) == [(names[0], names[2], "broken")]
    assert list(found["skipped"]) == [names[1]]


@pytest.mark.slow
def test_each_case_is_followed_to_its_own_build_with_shared_installs(gemmwatch, index):
    (gemmwatch.folder / "correctness" / "linear.py").write_text(
        "from gemmwatch.ops.ids import parse_id\n"
        "def cases(scale):\n"
        "    return [parse_id(f'linear:m={m},n=8,k=8,dtype=fp32,grad=none') for m in (2, 3, 4)]\n"
    )
    for path in [
        *gemmwatch.folder.glob("correctness/reports/*.py"),
        *gemmwatch.folder.glob("benchmarks/*.py"),
    ]:
        path.unlink()
    two, three = (planted.matmul(f"y = y + (len(x) == {rows})") for rows in (2, 3))
    names = publish(index, [two, two, "", "", "", three])
    _, found = bisect(gemmwatch, names, "--op", "linear")
    assert steps(found) == [(names[1], names[2], "fixed"), (names[4], names[5], "broken")]
    assert [change["cases"][0][:10] for change in found["changes"]] == ["linear:m=2", "linear:m=3"]


@pytest.mark.slow
def test_a_fault_that_spares_some_workers_is_not_lost_to_a_lucky_pass(gemmwatch, index, tmp_path):
    lucky = tmp_path / "lucky"
    spared_once = (
        f"import os\nspared = not os.path.exists('{lucky}')\nopen('{lucky}', 'w').close()\n"
    )
    rare = planted.one_call_in(3)
    names = publish(
        index, ["", "", spared_once + planted.matmul("y = y + (not spared)"), rare, rare]
    )
    _, found = bisect(gemmwatch, names, CASE)
    assert steps(found) == [(names[1], names[2], "broken")]
    assert found["changes"][0]["sure"]


@pytest.mark.slow
def test_an_interrupted_search_resumes_where_it_was(gemmwatch, index):
    names = publish(index, [""] * 3 + [WRONG] * 5)
    process = gemmwatch.start("bisect", names[0], names[-1], CASE, "--host", "night")
    until(lambda: len([*gemmwatch.folder.glob("results/*/*.jsonl")]) >= 4)
    process.kill()
    process.communicate()
    _, found = bisect(gemmwatch, names, CASE)
    assert steps(found) == [(names[2], names[3], "broken")]
    assert names[4] in found["tested"] and names[4] not in found["installed"]


def test_speed_is_bisected_round_a_wrong_build(gemmwatch, index):
    quick, slow = planted.delayed(0.001), planted.delayed(0.02)
    names = publish(index, [quick, quick, WRONG, slow])
    finished, found = bisect(gemmwatch, names, CASE, "--speed")
    assert steps(found) == [(names[1], names[3], "slower")]
    assert names[2] in finished.out


def test_the_printed_command_carries_on_among_the_commits(gemmwatch, index):
    upstream = index.repository()
    commits = [upstream.commit(plant) for plant in ("", "", WRONG, WRONG)]
    for version, commit, plant in (("1.0.0", commits[0], ""), ("1.1.0", commits[3], WRONG)):
        upstream.git("tag", f"v{version}", commit)
        index.add(version, plant)
    index.write_host(gemmwatch, repository=upstream.url)
    finished, _ = bisect(gemmwatch, ["1.0.0", "1.1.0"], CASE)
    assert f"{upstream.url}/compare/v1.0.0...v1.1.0" in finished.out
    _, found = gemmwatch.json(*finished.out.split("next: gemmwatch ")[1].splitlines()[0].split())
    assert found["changes"][0]["commits"] == commits[1:3]


@pytest.mark.parametrize(
    ("ends", "hint"), [((1, 0), "runs backwards"), ((0, 0), "both ends are"), ((0, 7), "nearest")]
)
def test_bad_ends_are_exit_2(gemmwatch, index, ends, hint):
    publish(index, ["", ""])
    finished = gemmwatch("bisect", *map(nightly_name, ends), CASE, "--host", "night")
    assert (finished.code, hint in finished.err) == (2, True)


@pytest.mark.slow
def test_one_call_in_ten_among_sixty_nightlies_is_located_twenty_times(gemmwatch, index):
    plants = [
        None if day % 7 == 3 else "" if day < 43 else planted.one_call_in(10) for day in range(70)
    ]
    names = publish(index, plants)
    for attempt in range(20):
        _, found = bisect(gemmwatch, names, CASE, "--results", f"results-{attempt}")
        assert steps(found) == [(names[42], names[43], "broken")]
        assert len(found["tested"]) <= 6 + 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "case", "step"),
    [
        ("0.29.4", "nvfp4:m=4,n=32,k=64,dtype=fp32,quantized=w", ("0.30.1", "0.30.3", "fixed")),
        ("0.30.3", "nvfp4:m=4,n=32,k=8192,dtype=bf16,quantized=w", ("0.32.4", "0.32.5", "fixed")),
    ],
)
def test_real_mlx_fixes_are_found(gemmwatch, first, case, step):
    assert steps(gemmwatch.json("bisect", first, "0.32.5", case, "--host", "mlx")[1]) == [step]


@pytest.mark.slow
def test_with_no_case_real_mlx_gives_both_fixes_among_its_changes(gemmwatch):
    _, found = gemmwatch.json("bisect", "0.29.4", "0.32.5", "--host", "mlx")
    nvfp4 = {"changes": [c for c in found["changes"] if c["cases"][0].startswith("nvfp4:")]}
    assert {("0.30.1", "0.30.3", "fixed"), ("0.32.4", "0.32.5", "fixed")} <= set(steps(nvfp4))
    assert len(found["changes"]) > len(nvfp4["changes"])
