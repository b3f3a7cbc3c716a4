import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest

from gemmwatch.worker import cores

ALLOWED = os.sched_getaffinity(0) if sys.platform == "linux" else set()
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
    cores.move_to_first_core()
    assert os.sched_getaffinity(0) == ALLOWED


def test_other_threads_are_off_the_first_core_only_meanwhile(helper, idle):
    thread, _ = helper
    with cores.others_off_first_core():
        assert os.sched_getaffinity(thread.native_id) == ALLOWED - {min(ALLOWED)}
        assert os.sched_getaffinity(0) == ALLOWED
    assert os.sched_getaffinity(thread.native_id) == ALLOWED


def test_a_thread_that_the_library_has_bound_stays_bound(helper, idle):
    thread, _ = helper
    os.sched_setaffinity(thread.native_id, [min(ALLOWED)])
    with cores.others_off_first_core():
        assert os.sched_getaffinity(thread.native_id) == {min(ALLOWED)}
    assert os.sched_getaffinity(thread.native_id) == {min(ALLOWED)}


def test_a_thread_may_end_meanwhile(helper, idle):
    thread, done = helper
    with cores.others_off_first_core():
        done.set()
        while os.path.exists(f"/proc/self/task/{thread.native_id}"):
            time.sleep(0.001)
    assert os.sched_getaffinity(0) == ALLOWED


def test_threads_are_left_alone_on_a_busy_machine(helper):
    thread, _ = helper
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with ExitStack() as stack:
        for _ in ALLOWED:
            spinner = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(spinner.kill)
            spinner.stdout.readline()
        with cores.others_off_first_core():
            assert os.sched_getaffinity(thread.native_id) == ALLOWED
