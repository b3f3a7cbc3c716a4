"""What is suspected of a new time, and what the history makes of the answers."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import samples
from command import ROOT
from gemmwatch.builds.hosts import load_host
from gemmwatch.history.series import series_of
from gemmwatch.history.steps import all_points, speed_changes, timed_points
from gemmwatch.history.suspicions import Level, by_pairing
from gemmwatch.journal.storage import Configuration, Journal
from gemmwatch.records.record import Disturbance, Retest, Scale, TimeRatio
from gemmwatch.runner.runs import configuration_of
from gemmwatch.stats.ratios import Ratio, Speed
from history.histories import A, add, timed
from history.telling import only_series, summary_of, told

KEPT = Path(__file__).parent.parent / "reliability" / "journals"


def retested(seconds, build, ratio, speed):
    retest = Retest(build, TimeRatio(ratio, ratio * 0.99, ratio * 1.01), Speed(speed))
    return timed(seconds, retests=(retest,))


def disturbed(record):
    return replace(record, timing=replace(record.timing, disturbed=Disturbance.LOAD))


def add_all(journal, *records, **changes):
    for minor, each in enumerate(records, start=len(journal.files())):
        add(
            journal, f"1.{minor}", timed(each) if isinstance(each, int | float) else each, **changes
        )


def level_of(journal):
    return Level.of(all_points(only_series(journal).snapshots)[A])


def nights(journal, truth, machine=lambda night: 1.0, busy=False):
    """Does what `run` does, with exact retests. Gives the red nights and the number of retests."""
    points, red, retests = [], [], 0
    for night, seconds in enumerate(truth):
        record = timed(seconds * machine(night))
        add(journal, f"1.{night}", disturbed(record) if busy else record, swept=False)
        [series] = series_of(journal.entries(journal.files()[-1:]))
        points += all_points(series.snapshots)[A]
        for suspect_of in (Level.step_suspect, Level.drift_suspect):
            if other := suspect_of(Level.of(points)):
                value = seconds / truth[int(other.snapshot.build[2:])]
                found = by_pairing(other, Ratio(value, value * 0.995, value * 1.005, (1, 1)))
                record = replace(points[-1].record, retests=(*points[-1].record.retests, found))
                points[-1], retests = replace(points[-1], record=record), retests + 1
        red += [night] if points[-1].record.slowdown else []
        shutil.rmtree(journal.folder)
    return red, retests


@pytest.mark.parametrize("busy", [False, True])
def test_half_a_per_cent_a_night_is_caught_before_it_reaches_a_tenth(journal, busy):
    red, _ = nights(journal, [1.005**night for night in range(40)], busy=busy)
    assert len(red) == 2 and 1.005 ** red[0] < 1.1


def test_a_machine_that_became_slower_costs_a_few_retests_and_hides_nothing(journal):
    truth = [1.0] * 25 + [1.1] * 5
    red, retests = nights(journal, truth, lambda night: 1.3 if night >= 8 else 1)
    assert red == [25] and retests <= 6


def test_steady_times_need_no_retest(journal):
    assert nights(journal, [1, 1.02, 0.99, 1.02, 1, 0.98, 1.01, 1]) == ([], 0)


def test_times_from_a_slower_state_of_the_machine_hide_no_slowdown(journal):
    def taken(seconds, reference):
        record = timed(seconds)
        return replace(record, timing=replace(record.timing, reference=reference))

    add_all(journal, taken(1, 1), *[taken(1.12, 1.12)] * 5)
    assert not level_of(journal).step_suspect()
    add_all(journal, taken(1.1, 1))
    assert level_of(journal).step_suspect()


def test_a_confirmed_step_is_sure_at_once_and_is_told_once(journal):
    add_all(journal, 1, 1, 1, disturbed(retested(5, "1.2", 1.5, "slower")))
    for _ in range(4):
        [change] = summary_of(journal).news
        assert (change.sure, change.after.build) == (True, "1.3")
        assert (change.moves[0].was, change.moves[0].now) == ("1.00 s", "1.50 s")
        add_all(journal, 1.5)


def test_a_refuted_or_a_disturbed_step_is_never_news(journal):
    add_all(journal, 1, 1, 1, retested(2, "1.2", 1, "same"))
    for _ in range(4):
        assert told(journal) == []
        add_all(journal, 2)
    add_all(journal, *[disturbed(timed(9))] * 3)
    assert told(journal) == []


def test_a_build_that_is_filled_in_narrows_a_confirmed_step(journal):
    add(journal, "1.0", timed(1))
    add(journal, "1.2", retested(2, "1.0", 2, "slower"))
    add(journal, "1.1", retested(2, "1.0", 2, "slower"))
    assert told(journal) == [("slower", "1.0 → 1.1")]


@pytest.mark.parametrize(
    ("fresh", "changes", "speed"),
    [
        ([1.21, 1.19], {}, "slower"),
        ([1.2, 1.01], {}, "same"),
        ([1.2, 1.06], {}, "unsure"),
        ([1.2, 1.2], {"platform": {"driver": "590"}}, "unsure"),
    ],
)
def test_by_the_history_every_new_time_must_differ(journal, fresh, changes, speed):
    add_all(journal, 1, 1.01, 0.99)
    add_all(journal, 1.2, **changes)
    level = level_of(journal)
    assert level.by_history(level.step_suspect(), fresh).speed == speed
    assert level.by_history(level.step_suspect(), []) is None


def test_what_a_live_retest_refuted_does_not_return_as_drift_by_the_history(journal):
    add_all(journal, 1, 1, 1, retested(1.3, "1.2", 1, "same"), 1.3)
    level = level_of(journal)
    assert level.by_history(level.drift_suspect(), [1.3, 1.3]).speed == "same"


def test_a_step_across_a_change_of_judge_is_the_builds(journal):
    add_all(journal, 1, 1, 1)
    add_all(journal, 2, 2, 2, setup=Configuration(2, 1, {}))
    [change] = speed_changes(only_series(journal).snapshots)
    assert (change.sure, change.confounders) == (True, ())
    assert len(timed_points(only_series(journal).snapshots)[A]) == 6


@pytest.mark.parametrize("name", ["cpu", "cpu-nightly", "mlx"])
def test_the_times_of_version_0_1_share_a_line_with_todays(name, monkeypatch):
    old = Journal(KEPT / "format1-planted").entries()[0].run
    for variable in old.setup.pins.keys() - {"backend"} | {"OPENBLAS_CORETYPE"}:
        monkeypatch.delenv(variable, raising=False)
    host = load_host(ROOT, name)
    today = configuration_of(host)
    # What that version recorded for such a host, here: the threads follow the machine's cores.
    pins = {name: today.pins.get("OMP_NUM_THREADS") for name in old.setup.pins if "THREADS" in name}
    pins |= {"backend": host.backend, "python": today.pins["python"]}
    pins |= {"requires": " ".join([*host.extras, "ml_dtypes>=0.5", "numpy>=1.26"])}
    pins |= {key: today.pins[key] for key in today.pins.keys() & {"channels"}}
    platform = replace(old.platform, backend=host.backend)
    then = replace(old, platform=platform, setup=replace(old.setup, pins=old.setup.pins | pins))
    assert then.timing_label == replace(then, setup=today).timing_label
    on_metal = replace(then, platform=replace(platform, scale=Scale.LAPTOP))
    assert on_metal.timing_label != replace(on_metal, setup=today).timing_label


def test_other_threads_or_another_pinned_framework_start_a_new_line():
    pins = [{}, {"OMP_NUM_THREADS": "4"}, {"requires": "torch==2.9"}, {"variables": "0123456789"}]
    labels = {samples.run(setup=Configuration(1, 1, each)).timing_label for each in pins}
    assert len(labels) == len(pins)
