"""`run` settles its own suspicions, on real workers."""

import os
import shutil
import subprocess
import sys

import pytest

import planted
from commands.run.nights import OTHER, clocked, records
from gemmwatch.devices import machine
from loopback import Index, nightly_name
from planted import CASE

# Every build is twice as slow while this file exists.
BUSY = "1 + os.path.exists('busy')"


@pytest.fixture
def night(tmp_path, gemmwatch):
    """Publishes the nightly of a day, if there is something to plant in it, and runs it."""
    gemmwatch.variables["GEMMWATCH_CACHE"] = str(tmp_path / "cache")
    with Index(tmp_path / "index") as index:
        index.write_host(gemmwatch)

        def run(day, plant=None, *arguments):
            if plant is not None:
                index.add_nightly(day, plant)
            command = "run", "--host", "night", "--build", nightly_name(day), "--fail-on", "new"
            return gemmwatch(*command, *(arguments or (CASE, OTHER)))

        run.index = index
        yield run


def test_a_tenth_is_red_on_its_own_night_and_a_slow_machine_never_is(night, gemmwatch):
    assert night(0, clocked(1, BUSY)).code == 0
    (gemmwatch.folder / "busy").touch()
    finished = night(2, clocked(1.1, BUSY))
    assert finished.code == 1 and "Slower in 1 case" in finished.out
    ends = f"{nightly_name(0)} {nightly_name(2)}"
    assert f"next: gemmwatch bisect {ends} {CASE} --host night --speed" in finished.out
    found = records(gemmwatch, nightly_name(2))
    [slower], [same] = found[CASE].retests, found[OTHER].retests
    assert (slower.speed, slower.ratio.value) == ("slower", pytest.approx(1.1, abs=0.01))
    assert (same.speed, same.build, same.live) == ("same", nightly_name(0), True)

    status, answer = gemmwatch.json("status", "--fail-on", "new")
    [change] = answer["changes"]
    assert (status.code, change["sure"], [c["id"] for c in change["cases"]]) == (1, True, [CASE])
    again = night(2)
    assert again.code == 1 and "Timing" not in again.err


@pytest.mark.slow
def test_small_steps_add_up_to_a_confirmed_drift(night, gemmwatch):
    codes = [night(day, clocked(1.03**day)).code for day in range(7)]
    assert codes.count(1) == 1 and codes.index(1) <= 4
    drift = records(gemmwatch, nightly_name(codes.index(1)))[CASE].slowdown
    assert drift.build == nightly_name(0) and drift.ratio.value > 1.08


@pytest.mark.slow
@pytest.mark.parametrize(("slowed", "code"), [(36, 1), ("2 - os.path.exists('met')", 0)])
def test_without_the_earlier_build_new_workers_and_the_history_decide(
    night, gemmwatch, slowed, code
):
    night(0, clocked())
    night.index.file(nightly_name(0)).unlink()
    shutil.rmtree(gemmwatch.folder / "cache")
    finished = night(1, f"import os\ncost = {slowed}\nopen('met', 'w').close()" + clocked("cost"))
    assert finished.code == code and "Going by the recorded times" in finished.err
    [retest] = records(gemmwatch, nightly_name(1))[CASE].retests
    assert (retest.live, retest.speed) == (False, "slower" if code else "same")


@pytest.mark.slow
def test_a_wheel_is_set_against_the_one_before_it(night, gemmwatch):
    for day, slowed in enumerate((1, 1.2)):
        wheel = night.index.add(f"1.{day}", clocked(slowed))
        os.utime(wheel, (1e9 + day, 1e9 + day))
        finished = gemmwatch("run", "--host", "night", "--build", wheel, CASE)
    assert finished.code == 1 and "timed side by side" in finished.out


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of other load")
def test_a_time_under_load_is_marked_and_a_quiet_run_takes_it_again(night, gemmwatch):
    """It needs the machine to itself."""
    del gemmwatch.variables["GEMMWATCH_KEEP_DISTURBED"]
    spin = [sys.executable, "-c", "while True: pass"]
    spinners = [subprocess.Popen(spin) for _ in range(2 * machine.cores())]
    try:
        busy = night(0, "", CASE)
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
    assert busy.code == 0 and "other programs took its cores" in busy.out
    assert records(gemmwatch, nightly_name(0))[CASE].timing.disturbed
    quiet = night(0, None, CASE)
    assert "Timing 1 disturbed case again" in quiet.err and "NOISY" not in quiet.out
    assert not records(gemmwatch, nightly_name(0))[CASE].timing.disturbed


@pytest.mark.slow
def test_a_slow_build_does_not_set_its_own_roofline_and_a_patch_has_a_cost(night, gemmwatch):
    wrong_and_slow = planted.matmul("time.sleep(0.002); y = y + (len(x) == 5)")
    finished = night(0, wrong_and_slow)
    timing = records(gemmwatch, nightly_name(0))[CASE].timing
    assert 0 < timing.roofline < 0.05 and timing.bottleneck == "launch"
    assert "of this device's roofline" in finished.out

    (gemmwatch.folder / "patch.py").write_text(
        "import mlx.core as mx\n\ndef matmul(x, w):\n    return x @ w\n\nmx.matmul = matmul\n"
    )
    finished = night(0, None, OTHER, "--workaround", "patch.py")
    record = records(gemmwatch, nightly_name(0))[OTHER]
    assert record.workaround and record.cost.value < 0.5 and "COST" in finished.out
    assert record.timing.rates["fp32 FLOP/s"] == timing.rates["fp32 FLOP/s"]
