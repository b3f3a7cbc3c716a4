from dataclasses import replace

import pytest

import samples
from gemmwatch.commands.explain import history
from gemmwatch.commands.explain.wording import builds, effect
from gemmwatch.journal.storage import Configuration, Measured
from gemmwatch.records.record import Kind, Record, Status
from gemmwatch.records.symptom import Symptom

OK, BAD = Record(samples.CASE, Status.OK), samples.wrong()
OTHER = samples.wrong(kind=Kind.PRECISION)


def said(records, version, **changes):
    past = [
        Measured(samples.run(build, **changes.get(f"v{place}", {})), {record.key: record})
        for place, (build, record) in enumerate(records.items())
    ]
    platform = replace(samples.PLATFORM, version=version)
    span = history.span(history.on_device(past, platform), platform, [OK.id], Symptom.of(BAD))
    return dict(builds(span, version)) if span else {}


def test_builds_are_in_order_of_version_and_an_earlier_spell_is_not_blamed():
    records = {"1.10": BAD, "1.2": BAD, "1.8": OK, "1.9": BAD, "1.11": BAD, "1.12": OK}
    wanted = {"last good build": "1.8", "first bad build": "1.9", "right again in": "1.12"}
    assert said(records, "1.10") == wanted


def test_a_build_that_is_not_recorded_takes_its_place_by_version():
    assert said({"1.0": OK}, "1.1+cpu") == {"last good build": "1.0", "first bad build": "1.1+cpu"}
    assert said({"1.0": OK}, "1.1.dev20260101") == {}


def test_a_build_with_another_failure_is_not_called_good():
    found = said({"1.0": OK, "1.1": OTHER, "1.2": BAD}, "1.2")
    assert found["build before"] == "1.1, which has wrong precision in y"
    assert "last good build" not in found


@pytest.mark.parametrize(
    "change",
    [
        {"setup": Configuration(2, 1, {})},
        {"platform": replace(samples.PLATFORM, device="Another CPU")},
        {"machine": "another"},
    ],
)
def test_a_step_across_setups_or_devices_is_not_blamed_on_a_build(change):
    found = said({"1.0": OK, "1.1": BAD}, "1.1", v0=change)
    assert found == {"first bad build": "1.1, the oldest recorded"}


def test_records_that_missed_the_failure_on_this_build_say_nothing():
    assert said({"1.0": OK, "1.1": OK}, "1.1") == {}


def test_a_step_that_came_with_a_new_driver_says_so():
    old = {"platform": replace(samples.PLATFORM, driver="580")}
    for records in ({"1.0": OK, "1.1": BAD}, {"1.0": OK}):
        assert "the driver changed too" in said(records, "1.1", v0=old)["caution"]


def test_a_workaround_is_not_said_to_avoid_a_failure_that_it_may_hide_or_never_met():
    crashed = Record(OK.id, Status.CRASHED, reason="killed by SIGSEGV")
    assert effect(Symptom.of(BAD), crashed) == "gives a crash (killed by SIGSEGV) instead"
    assert effect(Symptom.of(OTHER), BAD) == "gives wrong structure in y instead"
    assert effect(Symptom.of(BAD), OTHER) == "avoids it, but gives wrong precision in y"
    assert "by chance" in effect(Symptom.of(BAD), replace(OK, bypassed=True))
