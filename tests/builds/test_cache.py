import os
import threading

import pytest

from gemmwatch.builds import cache
from gemmwatch.builds.environments import prepare
from loopback import NIGHTLIES, write_wheel

CASE = "linear:m=2,n=8,k=8,dtype=fp32"


def builds_in(gemmwatch, kind):
    return sorted(path.name.split("-")[1] for path in gemmwatch.folder.glob(f"cache/{kind}/mlx-*"))


def test_environments_in_use_outlive_the_limit(gemmwatch, index, catalogue):
    held, released, other = (index.add_nightly(day) for day in range(3))
    gemmwatch.variables["GEMMWATCH_CACHE_GB"] = "0"
    night = catalogue()
    with prepare(night, night.resolve(held)):
        with prepare(night, night.resolve(released)):
            assert builds_in(gemmwatch, "environments") == [held, released]
        assert gemmwatch("check", "--host", "night", "--build", other, CASE).code == 0
        assert builds_in(gemmwatch, "environments") == [held, other]


@pytest.fixture
def entry(tmp_path, monkeypatch):
    """Makes an entry in a cache of 10,000 bytes."""
    monkeypatch.setenv("GEMMWATCH_CACHE", str(tmp_path))
    monkeypatch.setenv("GEMMWATCH_CACHE_GB", "1e-5")

    def make(name, size):
        with cache.changing(tmp_path / name):
            (tmp_path / name).mkdir()
            (tmp_path / name / "file").write_bytes(bytes(size))
        for lock in tmp_path.glob("*/.locks/*"):  # the clock may not tick between two entries
            os.utime(lock, (0, lock.stat().st_mtime - 10))
        return tmp_path / name

    return make


def test_the_entry_used_longest_ago_goes_first(entry):
    entries = [entry(f"environments/{name}", 4000) for name in "bac"]
    cache.hold(entries[0]).close()
    cache.trim()
    assert [path.exists() for path in entries] == [True, False, True]


def test_a_file_that_environments_share_counts_once(entry):
    entries = [entry("environments/a", 8000), entry("environments/b", 1000)]
    os.link(entries[0] / "file", entries[1] / "shared")
    cache.trim()
    assert all(path.exists() for path in entries)


def test_wheels_keep_half_of_the_cache_from_newer_environments(entry):
    entries = [entry(f"wheels/{name}", 2000) for name in "abc"]
    entries += [entry(f"environments/{name}", 4000) for name in "ab"]
    cache.trim()
    assert [path.exists() for path in entries] == [False, True, True, False, True]


def test_a_bad_limit_is_refused_before_the_download(gemmwatch, index, refused):
    name = index.add_nightly(0)
    finished = gemmwatch("check", "--host", "night", "--build", name, GEMMWATCH_CACHE_GB="9G")
    assert "a number such as 50, not '9G'" in refused(finished) and not index.requests


def test_an_install_that_is_killed_is_done_again(gemmwatch, index):
    write_wheel(index.folder / NIGHTLIES, "companion", "1.0", {"companion.py": ""})
    index.add_nightly(0, "import companion", requires=["companion"])
    reached, killed = threading.Event(), threading.Event()
    index.hook = lambda request: "companion" in request.path and (reached.set() or killed.wait())
    process = gemmwatch.start("check", "--host", "night", CASE)
    assert reached.wait(60)
    process.kill()
    process.communicate()
    killed.set()
    assert list(gemmwatch.folder.glob("cache/environments/*/bin/python"))

    index.hook = lambda request: False
    finished = gemmwatch("check", "--host", "night", CASE)
    assert finished.code == 0 and "Installing" in finished.err


def test_two_commands_install_a_build_once(gemmwatch, index):
    index.add_nightly(0)
    processes = [gemmwatch.start("check", "--host", "night", CASE) for _ in range(2)]
    said = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert said.count("Installing") == 1
