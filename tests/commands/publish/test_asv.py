"""Real asv, on a journal alone."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest
from asv.results import compute_stats, iter_results

import samples
from asv_site import Site
from gemmwatch.commands.publish.asv_export import export
from gemmwatch.journal.storage import Configuration, Measured
from gemmwatch.records.record import Disturbance, Record, Retest, Role, Status, TimeRatio
from gemmwatch.stats.ratios import Speed
from history.histories import add, right, timed, wrong

STEP = "nvfp4:m=4,n=32,k=64,dtype=fp32,quantized=w"


@pytest.fixture
def site(gemmwatch):
    return Site(gemmwatch)


def test_real_mlx_history_shows_the_step_from_wrong_to_right(site):
    assert site.gemmwatch("run", "--host", "mlx", "--builds", "0.30.1..0.30.4", STEP).code == 1
    site.publish()
    [verdicts] = site.series("nvfp4.track_verdict")
    assert list(verdicts) == ["0.30.1", "0.30.3", "0.30.4"]
    assert verdicts["0.30.1"][0] > 2 and verdicts["0.30.3"] == verdicts["0.30.4"] == [1]
    assert list(site.series("nvfp4.track_time")[0]) == ["0.30.3", "0.30.4"]
    compared = site.asv("compare", "0.30.1", "mlx==0.30.3").out
    assert "<0.30.1>" in compared and "failed" in compared and STEP in compared
    assert "nvfp4.track_time" in site.asv("show", "0.30.3").out
    assert "did you mean '0.30.4'" in site.asv("show", "0.30.44").out


def test_adding_an_older_build_keeps_every_point_in_version_order(site):
    for build, seconds in (("1.10", 3.0), ("1.9", 2.0)):
        site.journal.writer(samples.run(build))(samples.timed(seconds))
    site.publish()
    site.journal.writer(samples.run("1.2"))(samples.timed(1.0))
    site.publish()
    [times] = site.series("linear.track_time")
    assert list(times.items()) == [("1.2", [1.0]), ("1.9", [2.0]), ("1.10", [3.0])]


def test_a_break_is_a_regression_but_a_change_of_setup_or_driver_is_not(site):
    for minor in range(8):
        run = samples.run(f"1.{minor}", setup=Configuration(1, 1 + (minor >= 4), {}))
        append = site.journal.writer(
            replace(run, platform=replace(run.platform, driver=str(minor)))
        )
        append(samples.timed(1.0 + (minor >= 4)))
        append(samples.timed(1.0, STEP) if minor < 6 else samples.wrong(STEP, role=Role.TIMED))
    site.publish()
    assert len(site.series("linear.track_time")) == 2
    flagged = [entry[0] for entry in site.read("regressions.json")["regressions"]]
    assert flagged == [f"nvfp4.track_verdict('{STEP}')"]


def test_the_case_that_moved_is_among_those_that_a_graph_opens_on(site):
    ids = [f"linear:m={m},n=8,k=8,dtype=fp32" for m in range(1, 10)]
    for build in ("1.0", "1.1"):
        append = site.journal.writer(samples.run(build))
        for id in ids:
            append(samples.wrong(id) if (build, id) == ("1.0", ids[-1]) else samples.timed(1.0, id))
    site.publish()
    assert site.read("index.json")["benchmarks"]["linear.track_verdict"]["params"][0][0] == repr(
        ids[-1]
    )


def test_only_a_finished_sweep_is_counted_and_emulation_is_named(site):
    right = Record(STEP, Status.OK, Role.SWEEP, "2-abc", emulated=True)
    failed = samples.wrong(STEP + ",grad=none", role=Role.SWEEP, sweep="2-abc", emulated=True)
    for build, records in (("1.0", [right, failed]), ("1.1", [right])):
        append = site.journal.writer(samples.run(build))
        for record in records:
            append(record)
    site.publish()
    assert site.series("nvfp4.track_sweep_failures") == [{"1.0": [1]}]
    [[label]] = site.read("index.json")["benchmarks"]["nvfp4.track_sweep_failures"]["params"]
    assert "emulated" in label


def test_a_workaround_has_series_of_its_own(site):
    append = site.journal.writer(samples.run())
    append(samples.timed(1.0))
    append(replace(samples.timed(3.0), workaround="patch"))
    append(Record(STEP, Status.OK, Role.SWEEP, "1-abc"))
    append(samples.wrong(STEP, role=Role.SWEEP, sweep="1-abc", workaround="patch"))
    site.publish()
    benchmarks = site.read("index.json")["benchmarks"]
    assert site.series("linear.track_time") == [{"1.0": [1.0, 3.0]}]
    assert site.series("nvfp4.track_sweep_failures") == [{"1.0": [0, 1]}]
    assert benchmarks["nvfp4.track_sweep_failures"]["params"] == [
        ["'1-abc'", "'1-abc [with patch]'"]
    ]


def test_a_failure_outranks_the_same_cases_time(site):
    for build in ("1.0", "1.1"):
        append = site.journal.writer(samples.run(build))
        append(samples.timed(1.0))
    append(samples.wrong())
    site.publish()
    assert site.series("linear.track_time") == [{"1.0": [1.0], "1.1": [None]}]
    assert site.series("linear.track_verdict") == [{"1.0": [1], "1.1": [3]}]


def test_the_result_files_hold_what_asv_would_compute(tmp_path):
    seconds = tuple(1 + (8 * at % 21) / 100 for at in range(21))
    timed = samples.timed(1.1)
    record = replace(timed, timing=replace(timed.timing, samples=seconds, number=5))
    export([Measured(samples.run(), {record.key: record})], tmp_path)
    key = "linear.track_time", [[repr(samples.CASE)]]
    [loaded] = (
        each for each in iter_results(str(tmp_path)) if key[0] in each.get_all_result_keys()
    )
    assert loaded.get_result_samples(*key) == [list(seconds)]
    found = (*loaded.get_result_value(*key), *loaded.get_result_stats(*key))
    assert found == compute_stats(seconds, 5)


def test_a_damaged_line_is_named_and_the_rest_is_published(site):
    site.journal.writer(samples.run())(samples.timed(1.0))
    [path] = site.journal.files()
    path.write_text(path.read_text() + '{"id": "cut')
    assert path.name in site.publish().out.replace("\n", "").replace(" ", "")
    assert site.series("linear.track_time") == [{"1.0": [1.0]}]


def test_publishing_nothing_says_what_to_run(site):
    finished = site.asv("publish")
    assert finished.code != 0
    assert "nox -s bench-cpu" in finished.out


def test_the_suite_passes_asv_check_and_a_quick_run_leaves_history_alone(site):
    site.journal.writer(samples.run())(samples.timed(1.0, STEP))
    assert site.asv("check").code == 0
    finished = site.asv("run", "--quick", "--bench", r"linear.track_(time|verdict).*m=1,.*fp32")
    assert finished.code == 0, finished
    assert finished.out.count(" ok\n") == 2
    site.publish()
    assert site.series("nvfp4.track_time") == [{"1.0": [1.0]}]
    assert list(site.read("index.json")["machines"]) == ["test"]


def test_only_a_confirmed_slowdown_reaches_the_regressions_and_the_feeds(site):
    confirmed, refuted, noisy, drifting = (f"linear:m={m},n=8,k=8,dtype=fp32" for m in range(1, 5))

    def retested(id, seconds, ratio, speed):
        retest = Retest("1.4", TimeRatio(ratio, ratio - 0.01, ratio + 0.01), speed)
        return replace(samples.timed(seconds, id), retests=(retest,))

    busy = samples.timed(9.0, noisy)
    busy = replace(busy, timing=replace(busy.timing, disturbed=Disturbance.LOAD))
    for minor in range(6):
        append = site.journal.writer(samples.run(f"1.{minor}", setup=Configuration(minor, 1, {})))
        append(*(samples.timed(1.0, id) for id in (confirmed, refuted, noisy)))
        append(samples.timed(1.0 if minor < 3 else 1.07, drifting))
    append(
        retested(confirmed, 1.3, 1.1, Speed.SLOWER), retested(refuted, 2.0, 1.0, Speed.SAME), busy
    )
    site.publish()
    [times] = site.series("linear.track_time")  # one line, though the judge changed at each build
    assert len(times) == 6 and times["1.5"].count(None) == 1
    [entry] = site.read("regressions.json")["regressions"]
    assert entry[0] == f"linear.track_time('{confirmed}')"
    assert entry[4] / entry[5] == pytest.approx(1.1)
    theirs, ours = (
        ElementTree.parse(site.html / name).findall("{*}entry")
        for name in ("regressions.xml", "feed.xml")
    )
    assert [each.findtext("{*}title").split()[0] for each in theirs] == ["10.00%"]
    assert [each.findtext("{*}title") for each in ours] == [
        "linear: 1.1× slower; mlx 1.4 → 1.5 on test · mlx"
    ]


@pytest.mark.slow
def test_the_feed_tells_a_break_and_its_fix_under_ids_that_last(site):
    def entries():
        site.publish()
        found = ElementTree.parse(site.html / "feed.xml").findall("{*}entry")
        return {each.findtext("{*}id"): each.findtext("{*}title") for each in found}

    for build, record in enumerate((right(), wrong())):
        add(site.journal, f"1.{build}", record)
    first = entries()
    add(
        site.journal,
        "1.2",
        replace(timed(1.0, workaround="patch"), cost=TimeRatio(3, 2, 4)),
        right(),
    )
    second = entries()
    assert first.items() < second.items()
    assert [title.split()[1] for title in second.values()] == ["fixed,", "broken,"]
    assert site.series("linear.track_cost") == [{"1.2": [3]}]
