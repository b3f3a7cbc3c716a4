"""kill -9 at seeded moments of run, bisect and publish, each starting from an empty cache."""

import contextlib
import json
import random
import shutil
import subprocess
import time

import psutil
import pytest

from gemmwatch.builds.build import BuildUnavailable
from gemmwatch.builds.environments import prepare
from gemmwatch.errors import CannotRun
from planted import CASE, WRONG
from waiting import until

CASES = [CASE.replace("m=4", f"m={m}") for m in (1, 2, 3)]


def processes_of(gemmwatch):
    """All that the command started, whoever their parent is now: they inherit its variables."""
    mark, found = gemmwatch.variables["GEMMWATCH_CACHE"], []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("GEMMWATCH_CACHE") == mark:
                found.append(process)
    return found


def finished_lines(gemmwatch):
    files = gemmwatch.folder.glob("results/*/*.jsonl")
    return {(path, line) for path in files for line in path.read_bytes().split(b"\n")[:-1]}


def kill_at_random(gemmwatch, arguments, moments, leftovers, check):
    """One moment falls in each of `moments` equal parts of the time that the command takes."""

    def begin():
        for name in leftovers:
            shutil.rmtree(gemmwatch.folder / name, ignore_errors=True)
        return gemmwatch.start(*arguments)

    start = time.monotonic()
    begin().communicate()
    seconds, rng = time.monotonic() - start, random.Random(arguments[0])
    for part in range(moments):
        share = (part + rng.random()) / moments
        while True:
            process, start = begin(), time.monotonic()
            try:
                process.communicate(timeout=seconds * share)
            except subprocess.TimeoutExpired:
                break
            assert process.returncode in (0, 1)
            seconds = time.monotonic() - start  # it was over too soon to be killed
        before = finished_lines(gemmwatch)
        process.kill()
        until(lambda: not processes_of(gemmwatch), seconds=30)
        process.communicate()
        check(gemmwatch(*arguments))
        assert before <= finished_lines(gemmwatch)


def moments(quick, slow):
    return pytest.mark.parametrize("moments", [quick, pytest.param(slow, marks=pytest.mark.slow)])


@moments(1, 20)
def test_run_with_a_download_and_an_install(gemmwatch, index, stored, moments):
    names = [index.add_nightly(0), index.add_nightly(1, WRONG)]
    wanted = [(names[0], id, "ok") for id in CASES] + [(names[1], id, "wrong") for id in CASES]

    def check(finished):
        assert finished.code == 1, finished
        assert sorted((build, record.id, record.status) for build, record in stored()) == wanted

    arguments = ("run", "--host", "night", "--builds", "..".join(names), *CASES)
    kill_at_random(gemmwatch, arguments, moments, ["cache", "results"], check)


@pytest.mark.slow
def test_bisect_with_a_clone_and_builds_from_source(gemmwatch, index, stored):
    upstream = index.repository()
    commits = [upstream.commit(plant)[:10] for plant in ("", "", WRONG)]
    index.write_host(gemmwatch, repository=upstream.url, from_source=True)

    def check(finished):
        assert finished.code == 0, finished
        [change] = json.loads((gemmwatch.folder / "out.json").read_text())["changes"]
        assert [change["before"], change["after"], change["sure"]] == [*commits[1:], True]
        statuses = {(build, record.status) for build, record in stored()}
        assert statuses == {*zip(commits, ("ok", "ok", "wrong"), strict=True)}

    arguments = ("bisect", commits[0], commits[-1], CASE, "--host", "night", "--json", "out.json")
    kill_at_random(gemmwatch, arguments, 20, ["cache", "results"], check)


@moments(2, 10)
def test_publish_over_an_earlier_site(gemmwatch, index, moments):
    name = index.add_nightly(0)
    assert gemmwatch("run", "--host", "night", CASE).code == 0

    def check(finished):
        site = gemmwatch.folder / "site"
        assert finished.code == 0, finished
        assert name in (site / "board/data/overview.js").read_text()
        assert "linear.track_time" in json.loads((site / "index.json").read_text())["benchmarks"]

    kill_at_random(gemmwatch, ["publish"], moments, [], check)


@pytest.mark.parametrize(("waiting", "path"), [("uv", "slow"), ("git", "git/")])
def test_a_program_that_waits_for_a_server_dies_with_the_command(gemmwatch, index, waiting, path):
    upstream = index.repository()
    upstream.commit()
    index.write_host(gemmwatch, repository=upstream.url, from_source=True, requires=["slow"])
    index.stall(path)
    process = gemmwatch.start("check", "--host", "night", CASE, UV_HTTP_TIMEOUT="600")
    until(lambda: any(path in request for request in index.requests))
    assert waiting in [each.name() for each in processes_of(gemmwatch)]
    process.kill()
    until(lambda: not processes_of(gemmwatch), seconds=30)
    process.communicate()


def test_a_lock_that_a_killed_git_left_does_not_stop_the_next_fetch(gemmwatch, index, catalogue):
    upstream = index.repository()
    upstream.commit()
    index.write_host(gemmwatch, repository=upstream.url, from_source=True)
    catalogue().resolve("latest")
    [refs] = gemmwatch.folder.glob("cache/clones/*/.git/refs/gemmwatch")
    (refs / "tracked.lock").touch()
    newer = upstream.commit()
    assert catalogue().resolve("latest").commit == newer


@pytest.mark.parametrize(
    ("backend", "its_fault"),
    [
        ("import os; os.kill(os.getpid(), 9)", False),
        ("import os; os.kill(os.getppid(), 9)", False),
        ("raise SystemExit('handler.c:1: error: SIGKILL undeclared')", True),
    ],
)
def test_a_compiler_or_uv_that_is_killed_is_not_a_broken_commit(
    gemmwatch, index, catalogue, backend, its_fault
):
    upstream = index.repository()
    upstream.commit()
    upstream.commit(files={"backend.py": backend})
    index.write_host(gemmwatch, repository=upstream.url, from_source=True)
    night = catalogue()
    with pytest.raises(CannotRun, match="cannot install") as caught:
        prepare(night, night.resolve("latest"))
    assert isinstance(caught.value, BuildUnavailable) == its_fault
