"""Workers that are killed, run out of memory or print."""

import pytest

import planted
from gemmwatch.builds.environments import prepare
from planted import CASE, WRONG

CASES = [CASE.replace("m=4", f"m={m}") for m in (2, 3, 4)]
RUN = ("run", "--host", "night")
KILL = "os.kill(os.getpid(), 9)"
STARVE = "import resource; resource.setrlimit(resource.RLIMIT_AS, (1, 1)); bytearray(1 << 30)"


def while_there(flag, action, when="x.shape[0] == 3"):
    """The machine is in trouble for as long as the file `flag` exists."""
    flag.touch()
    return planted.matmul(f"if {when} and os.path.exists({str(flag)!r}): {action}")


def test_a_worker_killed_once_costs_only_a_message(gemmwatch, index, stored, tmp_path):
    flag = tmp_path / "trouble"
    action = f"os.remove({str(flag)!r}); os.kill(os.getpid(), 15)"
    index.add_nightly(0, while_there(flag, action))
    finished = gemmwatch(*RUN, *CASES)
    assert finished.code == 0, finished
    assert f"{CASES[1]}: killed by SIGTERM, from outside" in finished.err
    assert [record.status for _, record in stored()] == ["ok"] * 3


@pytest.mark.parametrize(("action", "cause"), [(KILL, "lack of memory"), (STARVE, "MemoryError")])
def test_lack_of_memory_is_shown_but_not_kept(gemmwatch, index, stored, tmp_path, action, cause):
    flag = tmp_path / "trouble"
    index.add_nightly(0, while_there(flag, action))
    finished = gemmwatch(*RUN, *CASES[:2])
    assert finished.code == 2 and cause in finished.out and "not recorded" in finished.out
    assert [record.id for _, record in stored()] == CASES[:1]
    flag.unlink()
    assert gemmwatch(*RUN, *CASES[:2]).code == 0
    assert [record.status for _, record in stored()] == ["ok"] * 2


@pytest.mark.slow
def test_bisect_blames_no_build_for_lack_of_memory(gemmwatch, index, refused, tmp_path):
    flag = tmp_path / "trouble"
    plants = ["", while_there(flag, KILL, when="True"), WRONG]
    names = [index.add_nightly(day, plant) for day, plant in enumerate(plants)]
    at_an_end = gemmwatch("bisect", *names[:2], CASE, "--host", "night")
    assert f"on {names[1]}: killed by SIGKILL" in refused(at_an_end)

    command = ("bisect", *names[::2], CASE, "--host", "night")
    _, found = gemmwatch.json(*command)
    assert [(change["before"], change["now"]) for change in found["changes"]] == [
        (names[0], "wrong (y structure)")
    ]
    assert "lack of memory" in found["skipped"][names[1]]
    flag.unlink()
    assert [change["before"] for change in gemmwatch.json(*command)[1]["changes"]] == [names[1]]


def test_a_kill_while_a_patch_loads_is_not_its_fault(gemmwatch, index, stored, refused):
    index.add_nightly(0)
    for path in gemmwatch.folder.glob("*/**/*.py"):
        if path.stem != "mlx_nvfp4_sums_in_half":
            path.unlink()
    patch = gemmwatch.folder / "correctness/workarounds/nvfp4_in_fp32.py"
    patch.write_text(f"import os\nimport mlx.core\n{KILL}\n")
    assert "killed by SIGKILL" in refused(gemmwatch(*RUN))
    assert {record.workaround for _, record in stored()} == {""}


NOISE = """
import ctypes, threading
libc = ctypes.CDLL(None)
def flood():
    while True:
        libc.printf(b'{"record": \\xff' * 5000)
        libc.write(2, b"\\0" * 5000, 5000)
threading.Thread(target=flood, daemon=True).start()
"""


@pytest.mark.parametrize(
    ("action", "status"), [("pass", "ok"), ("y = y + 1", "wrong"), ("time.sleep(600)", "crashed")]
)
def test_an_endless_line_from_c_changes_no_verdict(gemmwatch, index, stored, action, status):
    index.add_nightly(0, NOISE + planted.matmul(action))
    finished = gemmwatch(*RUN, CASE, *["--timeout", 1] * (status == "crashed"))
    [(_, record)] = stored()
    assert record.status == status
    assert record.reason.startswith("hung") == (status == "crashed")
    assert len(finished.out + finished.err + record.stderr) < 30_000


def test_an_environment_that_prints_as_it_starts_and_ends_is_used(gemmwatch, index, catalogue):
    index.add_nightly(0)
    night = catalogue()
    with prepare(night, night.resolve("latest")) as environment:
        [site] = environment.python.parent.parent.glob("lib/*/site-packages")
        (site / "banner.pth").write_text(
            "import atexit; print('hello', end=''); atexit.register(print, 'goodbye')\n"
        )
        finished = gemmwatch(*RUN, CASE, "--python", environment.python)
    assert finished.code == 0 and "hello" not in finished.out, finished


@pytest.mark.slow
def test_kills_during_the_last_trials_do_not_clear_the_bad_build(gemmwatch, index, refused):
    """The trouble begins with the crash, after the good build has been measured once."""
    flag = gemmwatch.folder / "trouble"
    good = index.add_nightly(0, while_there(flag, KILL, when="True"))
    bad = index.add_nightly(1, planted.matmul(f"open({str(flag)!r}, 'w').close(); os.abort()"))
    flag.unlink()
    finished = gemmwatch("bisect", good, bad, CASE, "--host", "night")
    assert f"cannot make sure of {CASE} on {good}: killed by SIGKILL" in refused(finished)
