"""`gemmwatch run` on real wheels."""

import re

import pytest

from gemmwatch.journal.storage import Journal
from waiting import until

CASES = [f"linear:m={m},n=64,k=64,dtype=fp32" for m in range(1, 7)]
RUN = ("run", "--host", "mlx", "--build", "0.32.5")


def measured(gemmwatch):
    return list(Journal(gemmwatch.folder / "results", pytest.fail).read().values())


def lines(gemmwatch):
    files = sorted((gemmwatch.folder / "results").rglob("*.jsonl"))
    return [line for path in files for line in path.read_text().splitlines()[1:]]


def test_a_torch_run_records_its_platform_its_samples_and_emulation(gemmwatch):
    emulated = "nvfp4:m=4,n=32,k=64,dtype=bf16,quantized=w"
    finished = gemmwatch("run", "--host", "cpu", f"{CASES[3]},time=backward", emulated)
    assert finished.code == 0, finished
    assert f"{emulated} [emulated]" in finished.out
    [found] = measured(gemmwatch)
    platform = found.run.platform
    assert (found.run.build, platform.version[:6]) == ("2.13.0", "2.13.0")
    assert re.fullmatch("[0-9a-f]{40}", found.run.commit)
    assert platform.device and platform.os and platform.threads in (1, 2)
    assert platform.switches["OMP_WAIT_POLICY"] == "PASSIVE"
    backward, decoded = sorted(found.records.values(), key=lambda record: record.id)
    timing = backward.timing
    assert len(timing.samples) >= 6
    assert timing.low <= timing.median <= timing.high
    assert timing.tflops == pytest.approx(2 * 2 * 4 * 64 * 64 / timing.median / 1e12, rel=1e-3)
    assert decoded.emulated and not backward.emulated


def test_after_kill_9_the_same_command_measures_only_what_is_missing(gemmwatch):
    cases = [f"{CASES[0]}/{CASES[1]}", f"{CASES[1]}/{CASES[0]}", *CASES]  # these two end first
    process = gemmwatch.start(*RUN, *cases)
    until(lambda: len(lines(gemmwatch)) >= 2)
    process.kill()
    process.communicate()
    kept = lines(gemmwatch)
    assert len(kept) < len(cases)
    finished = gemmwatch(*RUN, *cases)
    assert finished.code == 0
    assert f"{len(kept)} already recorded" in finished.out
    assert len(lines(gemmwatch)) == len(cases)
    assert set(kept) < set(lines(gemmwatch))


def test_two_runs_at_once_take_turns_and_lose_nothing(gemmwatch):
    processes = [gemmwatch.start(*RUN, *share) for share in (CASES[:4], CASES[2:])]
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert len(lines(gemmwatch)) == len(CASES)  # the shared two were measured once
    assert sum("2 already recorded" in out for out, _ in outputs) == 1


def test_a_wrong_case_gets_no_time_and_still_exits_1_when_recorded(gemmwatch):
    command = (
        "run",
        "--host",
        "mlx",
        "--build",
        "0.32.4",
        "nvfp4:m=4,n=32,k=8192,dtype=bf16,quantized=w",
    )
    assert gemmwatch(*command).code == 1
    [record] = measured(gemmwatch)[0].records.values()
    assert (record.timing, record.faults[0].kind) == (None, "precision")
    again = gemmwatch(*command)
    assert (again.code, "all already recorded" in again.out) == (1, True)


def test_a_run_that_can_measure_nothing_exits_2_each_time(gemmwatch):
    for _ in range(2):
        finished = gemmwatch(*RUN, "grouped_mm:m=1+2,n=8,k=8,dtype=bf16")
        assert finished.code == 2
        assert "nothing was measured: gather_mm supports only fp32" in finished.err
