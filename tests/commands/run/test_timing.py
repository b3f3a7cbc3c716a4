"""What becomes of a disturbed time, with a real worker whose disturbances the test chooses."""

from dataclasses import replace

import pytest

import samples
from gemmwatch.builds.interpreters import Target
from gemmwatch.commands.run import timing
from gemmwatch.commands.run.timing import TimingRunner
from gemmwatch.journal.storage import Entry
from gemmwatch.ops.ids import parse_id
from gemmwatch.records.record import Disturbance, Role
from gemmwatch.runner.session import Session
from gemmwatch.suite.jobs import Job
from planted import CASE

JOB = Job(parse_id(CASE), Role.TIMED)


@pytest.fixture(scope="module")
def session():
    with Session(Target(backend="mlx")) as session:
        yield session


@pytest.fixture
def timer(session, monkeypatch):
    """Makes a runner whose times are marked in turn as given, and the list of what it stores."""
    monkeypatch.delenv("GEMMWATCH_KEEP_DISTURBED")
    monkeypatch.setattr(timing, "_WAIT_SECONDS", 0)
    monkeypatch.setattr(timing, "on_battery", lambda: False)
    run, real = samples.run(platform=session.platform), session.time

    def make(*marks, free=True, history=()):
        marks, kept = list(marks), []

        def time(job, record):
            if not (record := real(job, record)).timing:
                return record
            return replace(record, timing=replace(record.timing, disturbed=marks.pop(0)))

        monkeypatch.setattr(session, "time", time)
        monkeypatch.setattr(timing, "has_free_cores", lambda wanted: free)
        entries = [Entry(run, 0, lambda part, record=record: [record]) for record in history]
        return TimingRunner(session, run, entries, kept.append), kept

    return make


def test_after_a_burst_only_the_second_time_is_stored(timer):
    runner, kept = timer(Disturbance.LOAD, None)
    assert list(runner.measure([JOB]).values()) == kept
    assert [record.timing.disturbed for record in kept] == [None]


def test_lasting_load_leaves_a_mark_until_a_run_finds_the_machine_quiet(timer):
    runner, kept = timer(Disturbance.LOAD, free=False)
    known = runner.measure([JOB])
    assert not runner.retake([JOB], known)
    assert [record.timing.disturbed for record in kept] == [Disturbance.LOAD]
    runner, kept = timer(None)
    known = runner.retake([JOB], known)
    assert not runner.retake([JOB], known)
    assert [record.timing.disturbed for record in kept] == [None]


def test_a_reference_kernel_slower_than_in_earlier_runs_marks_the_time(timer):
    earlier = samples.timed(1.0)
    earlier = replace(earlier, timing=replace(earlier.timing, reference=1e-7))
    runner, kept = timer(None, None, history=[earlier])
    runner.measure([JOB])
    assert [record.timing.disturbed for record in kept] == [Disturbance.SLOWED]


@pytest.mark.parametrize(
    ("id", "bottleneck"),
    [("m=1,n=1024,k=1024", "memory"), ("m=96,n=192,k=256", "arithmetic")],
)
def test_the_roofline_rests_on_the_machines_best_rates(timer, id, bottleneck):
    rates = {"fp32 FLOP/s": 1e12, "mlx launches/s": 1e6}
    rates |= {"B/s in 4096 KiB": 1e11, "B/s in 256 KiB": 1e12}
    earlier = samples.timed(1.0)
    runner, kept = timer(
        None, history=[replace(earlier, timing=replace(earlier.timing, rates=rates))]
    )
    runner.measure([Job(parse_id(f"linear:{id},dtype=fp32,grad=none"), Role.TIMED)])
    found = kept[0].timing
    share = found.tflops if bottleneck == "arithmetic" else found.gb_per_s / 100
    assert (found.bottleneck, found.roofline) == (bottleneck, pytest.approx(share, rel=0.01))
