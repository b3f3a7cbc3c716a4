"""Disks that are full, and folders that cannot be written."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from loopback import stand_in, write_wheel
from planted import CASE, WRONG

CASES = [CASE.replace("m=4", f"m={m}") for m in range(1, 9)]
RUN = ("run", "--host", "night")


def require(*wrapper):
    if not shutil.which(wrapper[0]) or subprocess.run([*wrapper, "true"]).returncode:
        pytest.skip(f"needs `{' '.join(wrapper)}`, and so Linux with user namespaces")


class Disk:
    """A real filesystem of 16 MB, which only the command sees at `path`."""

    def __init__(self, path, keeper):
        self.path, self.seen = path, Path(f"/proc/{keeper}/root{path}")

    def leave(self, free):
        (self.seen / "filler").write_bytes(b"")
        (self.seen / "filler").write_bytes(bytes(shutil.disk_usage(self.seen).free - free))

    def clear(self):
        (self.seen / "filler").unlink()


@pytest.fixture
def disk(gemmwatch):
    private, path = ["unshare", "--map-root-user", "--mount"], gemmwatch.folder / "disk"
    require(*private)
    path.mkdir()
    script = 'mount -t tmpfs -o size=16m,huge=never small "$0" && echo && read -r line'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*private, "sh", "-c", script, path], **pipes) as keeper:
        if not keeper.stdout.readline():
            pytest.skip("may not mount a tmpfs")
        enter = ["nsenter", f"--target={keeper.pid}", "--user", "--mount", "--preserve-credentials"]
        gemmwatch.wrapper = [*enter, "env", f"--chdir={gemmwatch.folder}"]
        yield Disk(path, keeper.pid)


@pytest.fixture
def unprivileged(gemmwatch):
    """In a user namespace of its own, root too is bound by permissions."""
    if os.geteuid() == 0:
        gemmwatch.wrapper = ["unshare", "--user"]
        require(*gemmwatch.wrapper)


def test_full_results_keep_whole_records_and_resume(gemmwatch, index, disk, refused, stored):
    index.add_nightly(0)
    command = (*RUN, *CASES, "--results", disk.path)
    for free in (0, 4096):
        disk.leave(free)
        assert "No space left on device; earlier records are kept" in refused(gemmwatch(*command))
    kept = stored(disk.seen)
    assert 0 < len(kept) < len(CASES)
    disk.clear()
    assert f"{len(kept)} already recorded" in gemmwatch(*command).out
    assert [(r.id, r.status) for _, r in stored(disk.seen)] == [(id, "ok") for id in CASES]


@pytest.mark.parametrize(
    "free",
    [
        pytest.param(0, id="listing", marks=pytest.mark.slow),
        pytest.param(1 << 20, id="download", marks=pytest.mark.slow),
        pytest.param(3 << 20, id="install"),
    ],
)
def test_a_full_cache_is_not_held_against_a_build(gemmwatch, index, disk, refused, stored, free):
    names = [index.add_nightly(0), index.add_nightly(1), index.add_nightly(2, WRONG)]
    version, wheel = f"{names[1]}+cpu", index.file(names[1])
    write_wheel(wheel.parent, "mlx", version, stand_in(version, WRONG) | {"big": "x" * (2 << 20)})
    gemmwatch.variables["GEMMWATCH_CACHE"] = str(disk.path)
    command = ("bisect", names[0], names[2], CASE, "--host", "night")
    disk.leave(free)
    finished = gemmwatch(*command)
    assert re.search("No space left|the disk is full", refused(finished)) and not finished.out
    assert str(disk.path) in refused(finished)
    disk.clear()
    _, found = gemmwatch.json(*command)
    assert ([change["after"] for change in found["changes"]], found["skipped"]) == ([names[1]], {})
    assert "crashed" not in {record.status for _, record in stored()}


@pytest.mark.parametrize(
    ("option", "read"), [("--json", json.loads), ("--junit", ElementTree.fromstring)]
)
def test_an_answer_that_does_not_fit_is_printed(gemmwatch, disk, refused, option, read):
    disk.leave(0)
    finished = gemmwatch("check", "--backend", "mlx", CASE, option, disk.path / "answer")
    assert f"cannot write {disk.path}/answer: No space left on device" in refused(finished)
    assert len(read(finished.out)) and CASE in finished.out


@pytest.mark.slow
def test_a_site_that_does_not_fit_leaves_the_last_one_whole(gemmwatch, index, disk, refused):
    def files():
        return {path: path.read_bytes() for path in disk.seen.glob("site/[!.]*/**/*.js*")}

    index.add_nightly(0)
    gemmwatch(*RUN, CASE)
    assert gemmwatch("publish", "--out", disk.path / "site").code == 0
    before = files()
    disk.leave(100_000)
    line = refused(gemmwatch("publish", "--out", disk.path / "site"))
    assert "No space left on device" in line and len(line) < 500
    assert files() == before != {}


def test_read_only_results_are_read_but_stop_new_work(gemmwatch, index, unprivileged, refused):
    recorded, new = index.add_nightly(0), index.add_nightly(1)
    assert gemmwatch(*RUN, CASE, "--build", recorded).code == 0
    [machine] = gemmwatch.folder.glob("results/*")
    machine.chmod(0o555)
    assert "Permission denied" in refused(gemmwatch(*RUN, CASES[0], "--build", recorded))
    machine.parent.chmod(0o555)
    for command in ((*RUN, CASE, "--build", new), ("bisect", recorded, new, CASE, *RUN[1:])):
        finished = gemmwatch(*command)
        assert "cannot write results in results" in refused(finished)
        assert "Installing" not in finished.err
    for command in ((*RUN, CASE, "--build", recorded), ["status"], ["publish"]):
        assert gemmwatch(*command).code == 0


def test_a_read_only_cache_names_its_variable(gemmwatch, index, unprivileged, refused):
    index.add_nightly(0)
    (gemmwatch.folder / "cache").mkdir(0o555)
    assert "Permission denied; GEMMWATCH_CACHE" in refused(gemmwatch(*RUN, CASE))
