"""The machine's trouble is not stored as the build's."""

import os
import signal
import sys
import time

import psutil
import pytest

import planted
from planted import CASE
from waiting import until

RUN = ("run", "--host", "night")


def stop_for(process, seconds):
    """As a laptop's sleep does, to the controller and all that it started."""
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for number in (signal.SIGSTOP, signal.SIGCONT):
        for each in family:
            os.kill(each.pid, number)
        time.sleep(seconds if number == signal.SIGSTOP else 0)


SLOW_FOURTH_CALL = """
import time, traceback
real, calls = mx.matmul, []
def matmul(x, w):
    if any(frame.name == {function!r} for frame in traceback.extract_stack()):
        calls.append(x)
        if len(calls) == 4:
            open({flag!r}, "w").close()
            time.sleep(1)
    return real(x, w)
mx.matmul = matmul
"""


@pytest.mark.parametrize("function", ["check", "_sample"], ids=["checking", "timing"])
@pytest.mark.slow
def test_a_pause_is_neither_a_hang_nor_a_time(gemmwatch, index, stored, tmp_path, function):
    flag = tmp_path / "reached"
    index.add_nightly(0, SLOW_FOURTH_CALL.format(function=function, flag=str(flag)))
    process = gemmwatch.start(*RUN, CASE.replace("m=4", "m=1"), "--timeout", 2)
    until(flag.exists)
    stop_for(process, 3)
    process.communicate()
    [(_, record)] = stored()
    assert (process.returncode, record.status, record.reason) == (0, "ok", "")
    assert max(record.timing.samples) * record.timing.number < 1


def counting(path, condition):
    """Hangs in the processes whose number, from 1, meets `condition`."""
    start = f"open({str(path)!r}, 'a').write('x'); number = len(open({str(path)!r}).read())"
    return start + planted.matmul(f"time.sleep(600 * ({condition}))")


@pytest.mark.slow
def test_one_silence_that_never_returns_is_not_stored_as_a_hang(gemmwatch, index, stored, tmp_path):
    index.add_nightly(0, counting(tmp_path / "count", "number == 1"))
    finished = gemmwatch(*RUN, CASE, "--timeout", 1)
    assert finished.code == 0 and "gave no answer once" in finished.out
    assert [record.status for _, record in stored()] == ["ok"]


def test_a_hang_that_comes_and_goes_is_found(gemmwatch, index, stored, tmp_path):
    index.add_nightly(0, counting(tmp_path / "count", "number % 5 == 1"))
    assert gemmwatch(*RUN, CASE, "--timeout", 1).code == 1
    assert [record.reason[:4] for _, record in stored()] == ["hung"]


@pytest.mark.slow
def test_a_million_groups_are_not_called_hung(gemmwatch):
    finished = gemmwatch("check", "grouped_mm:m=1048576of1,n=8,k=8,dtype=bf16,grad=none")
    assert finished.code == 0, finished


@pytest.mark.skipif(sys.platform != "linux", reason="macOS does not enforce ulimit -v")
@pytest.mark.parametrize("failure", ["raise SystemError('no exception set')", "os.abort()"])
@pytest.mark.slow
def test_a_crash_near_the_memory_limit_is_not_the_builds(gemmwatch, index, stored, failure):
    """The planted module takes what the limit leaves, as a large framework does."""
    fill = """
import mmap, resource
used = int(open("/proc/self/statm").read().split()[0]) * 4096
held = mmap.mmap(-1, resource.getrlimit(resource.RLIMIT_AS)[0] - used - 400_000_000, prot=0)
"""
    names = [
        index.add_nightly(day, start + planted.matmul(failure))
        for day, start in enumerate([fill, ""])
    ]
    gemmwatch.wrapper = ["bash", "-c", 'ulimit -v 8000000; exec "$@"', "-"]
    starved = gemmwatch(*RUN, CASE, "--build", names[0])
    assert starved.code == 2 and "left under ulimit" in starved.out and stored() == []
    assert gemmwatch(*RUN, CASE, "--build", names[1]).code == 1


@pytest.mark.parametrize("failure", ["raise RuntimeError('no kernel image')", "os.abort()"])
def test_a_device_that_runs_nothing_gives_no_verdict(gemmwatch, index, stored, refused, failure):
    index.add_nightly(0, f"import os\ndef fail(*_):\n    {failure}\nmx.eval = fail")
    line = refused(gemmwatch(*RUN, CASE))
    assert ("no kernel image" if "raise" in failure else "SIGABRT") in line
    assert stored() == []


def test_a_wrong_first_product_is_a_finding(gemmwatch, index):
    index.add_nightly(0, "mx.array.__matmul__ = lambda a, b: mx.matmul(a, b) + 1")
    finished = gemmwatch("check", CASE, "--host", "night")
    assert finished.code == 1 and "the first product of the process" in finished.out
