"""Which calls are judged."""

import random
import sys

import pytest
import torch
from torch import nn, randn

import gemmwatch
from gemmwatch.hooks import schedule
from gemmwatch.hooks.schedule import SHARE, Sample, Schedule


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    seed, generator = 0, random.Random
    monkeypatch.setattr(schedule.random, "Random", lambda: generator(seed))
    torch.manual_seed(seed)


def sampled(calls, seconds_a_call, cost, small):
    """The calls that a schedule picks, on a clock of our own."""
    plan, now, call, picked = Schedule(0), 0, 0, []
    gap = 0
    while (call := call + gap + 1) <= calls:
        now += (gap + 1) * seconds_a_call
        gap = plan.gap(Sample(call, now, now + cost, cost), small)
        now += cost
        picked.append(call)
    return picked


def test_samples_keep_to_their_share_of_the_time_up_to_the_end_and_have_no_period():
    picked = sampled(1_000_000, 250e-6, 1e-3, small=False)
    assert len(picked) * 1e-3 == pytest.approx(SHARE * 250, rel=0.1)
    assert sum(call > 900_000 for call in picked) == pytest.approx(len(picked) / 10, rel=0.2)
    assert {call % 100 for call in picked} == {*range(100)}


def test_a_small_program_has_most_of_its_calls_judged_at_a_bounded_cost():
    assert len(sampled(3000, 5e-6, 3e-4, small=True)) > 1500
    assert len(sampled(3_000_000, 5e-6, 3e-4, small=True)) * 3e-4 < 2 + 2 * SHARE * 15 + 0.3


def test_one_element_in_one_call_of_a_hundred_shows_late_in_a_run(plant):
    layer, calls = nn.Linear(32, 128, bias=False).requires_grad_(False), []

    def now_and_then(y, *operands):
        calls.append(None)
        y[2, 77] += len(calls) > 200 and len(calls) % 100 == 0

    plant("mm", now_and_then)
    with gemmwatch.audit() as report:
        for _ in range(1200):
            layer(randn(4, 32))
    (finding,) = report.findings
    assert finding.place.step % 100 == 0 and finding.elements.example == (2, 77)
    assert report.seen.covered == 1200 * 2 * 4 * 128 * 32


def test_without_any_samples_each_weight_is_covered_at_each_of_its_first_shapes(plant, monkeypatch):
    monkeypatch.setattr(Schedule, "gap", lambda *given: 1 << 60)
    layers = nn.Sequential(*(nn.Linear(128, 128, bias=False) for _ in range(6)))
    address = layers[4].weight.data_ptr()
    plant("mm", lambda y, x, w: len(x) == 5 and w.data_ptr() == address and y[4, 99].add_(1))
    with gemmwatch.audit() as report, torch.no_grad():
        for rows in (1, 1, 1, 2, 2, 5, *range(3, 70)):
            layers(randn(rows, 128))
    assert [(it.place.layer, it.place.step) for it in report.findings] == [("4 (Linear)", 6)]
    # Every shape once, and for the other five weights eight shapes and then 16, 32 and 64 rows.
    assert report.judged_calls == 69 + 5 * (8 + 3) + 1  # and the first of the later calls


def test_a_new_weight_at_the_address_of_a_freed_one_is_covered_too(plant, monkeypatch):
    monkeypatch.setattr(Schedule, "gap", lambda *given: 1 << 60)
    memory, x, calls = bytearray(randn(64, 64).numpy().tobytes()), randn(4, 64), []
    plant("mm", lambda y, *operands: calls.append(None) or y[3, 9].add_(len(calls) == 6))
    with gemmwatch.audit() as report, torch.no_grad():
        for _ in range(2):
            w = nn.Parameter(torch.frombuffer(memory, dtype=torch.float32).view(64, 64))
            for _ in range(5):
                x @ w
            del w
    assert [finding.place.call for finding in report.findings] == [6]


def test_freeing_a_weight_runs_no_python_that_could_swallow_a_ctrl_c():
    events = []
    with gemmwatch.audit():
        w = randn(8, 8)
        randn(2, 8) @ w
        sys.setprofile(lambda frame, event, argument: events.append(event))
        del w
        sys.setprofile(None)
    assert "call" not in events


def test_the_gradients_of_every_layer_are_covered_in_the_first_step_only(monkeypatch):
    monkeypatch.setattr(Schedule, "gap", lambda *given: 1 << 60)
    layers = nn.Sequential(*(nn.Linear(8, 8) for _ in range(6)))
    with gemmwatch.audit() as report:
        for _ in range(4):
            layers(randn(5, 8, requires_grad=True)).square().sum().backward()
    assert report.judged_calls == 6 * 3 + 1  # and the first of the later calls


def test_a_large_product_is_covered_in_every_tile(plant):
    plant("mm", lambda y, *operands: y[4100, 1030].mul_(1.5))
    with gemmwatch.audit() as report:
        randn(4200, 8) @ randn(8, 1100)
    assert report.findings[0].elements.example == (4100, 1030)
