import os
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import pytest

from gemmwatch.devices import cores

ALLOWED = os.sched_getaffinity(0) if sys.platform == "linux" else set()
FIRST = min(ALLOWED, default=0)
pytestmark = pytest.mark.skipif(len(ALLOWED) < 2, reason="needs Linux and two cores")


@pytest.fixture
def helper():
    """A sleeping thread, as a library has, and the event that ends it."""
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    yield thread, done
    done.set()


@pytest.fixture
def idle(monkeypatch):
    monkeypatch.setattr(cores, "_other_tasks", lambda: 0)


def test_the_caller_is_not_held_on_the_first_core():
    cores.move_to(FIRST)
    assert os.sched_getaffinity(0) == ALLOWED


def test_other_threads_are_off_the_first_core_only_meanwhile(helper, idle):
    thread, _ = helper
    with cores.others_off(FIRST):
        assert os.sched_getaffinity(thread.native_id) == ALLOWED - {FIRST}
        assert os.sched_getaffinity(0) == ALLOWED
    assert os.sched_getaffinity(thread.native_id) == ALLOWED


def test_a_thread_that_the_library_has_bound_stays_bound(helper, idle):
    thread, _ = helper
    os.sched_setaffinity(thread.native_id, [FIRST])
    with cores.others_off(FIRST):
        assert os.sched_getaffinity(thread.native_id) == {FIRST}
    assert os.sched_getaffinity(thread.native_id) == {FIRST}


def test_a_thread_may_end_meanwhile(helper, idle):
    thread, done = helper
    with cores.others_off(FIRST):
        done.set()
        while Path(f"/proc/self/task/{thread.native_id}").exists():
            time.sleep(0.001)
    assert os.sched_getaffinity(0) == ALLOWED


@contextmanager
def spinning(*busy):
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with ExitStack() as stack:
        for core in busy:
            spinner = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(spinner.kill)
            os.sched_setaffinity(spinner.pid, [core])
            spinner.stdout.readline()
        yield


def test_threads_are_left_alone_on_a_busy_machine(helper):
    thread, _ = helper
    with spinning(*ALLOWED), cores.others_off(FIRST):
        assert os.sched_getaffinity(thread.native_id) == ALLOWED


def test_with_every_core_busy_the_first_is_taken():
    with spinning(*ALLOWED):
        assert cores.quiet_core() == FIRST


def test_a_core_whose_idle_time_stands_still_is_passed_over(monkeypatch):
    """The other core's idle time is made up, as other tests may be running on it."""
    real, ticks, free = cores._idle_ticks, count(), max(ALLOWED)
    monkeypatch.setattr(cores, "_idle_ticks", lambda: real() + Counter({f"cpu{free}": next(ticks)}))
    with spinning(*ALLOWED - {free}):
        assert cores.quiet_core() == free
