from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drift_samples import FACTS, contest, logits, noisy, recording, word
from gemmwatch.commands.drift import output as report
from gemmwatch.commands.drift.limits import Measure
from gemmwatch.commands.drift.recording import Engine, Step, Steps, Token
from gemmwatch.commands.drift.verdict import Doubt, DriftVerdict, TextFork, judge
from gemmwatch.oracle.formats import Dtype

BASE = logits()


def forced(a, b, **options):
    return judge(recording(a, **options), recording(b, follow=a, **options))


def beyond(drift):
    return {reading.measure for reading in drift.readings if reading.beyond}


def test_equal_logits_are_identical_bit_for_bit():
    drift = forced(BASE, BASE)
    assert (drift.verdict, drift.same_bits, drift.fork) == (DriftVerdict.IDENTICAL, True, None)


def test_rounding_without_a_fork_is_identical_but_not_in_bits():
    drift = forced(BASE, noisy(BASE, 0.08))
    assert (drift.verdict, drift.same_bits) == (DriftVerdict.IDENTICAL, False)


def test_a_small_gap_at_the_fork_is_a_near_tie_with_both_candidates():
    drift = forced(contest(BASE, 20, 0.125), contest(noisy(BASE, 0.08), 20, -0.25))
    assert (drift.verdict, drift.fork.position, len(drift.positions)) == (
        DriftVerdict.NEAR_TIE,
        20,
        64,
    )
    a, b = drift.fork.choices
    assert (a.token, b.token) == (word(0), word(1))
    assert [a.gap, b.gap, b.score - b.rival] == pytest.approx([0.125, 0.25, 0.25], abs=1e-5)


def test_a_large_gap_at_one_fork_is_a_fault():
    drift = forced(contest(BASE, 20, 1), contest(BASE, 20, -1))
    assert (drift.verdict, beyond(drift)) == (DriftVerdict.FAULT, {Measure.FORK})


def test_a_small_gap_at_the_fork_does_not_excuse_noise_before_it():
    drift = judge(
        recording(contest(BASE, 20, 0.01)), recording(contest(noisy(BASE, 0.5), 20, -0.01))
    )
    assert (drift.verdict, drift.fork.position) == (DriftVerdict.FAULT, 20)
    assert Measure.FORK not in beyond(drift)


@pytest.mark.parametrize("wrong", [BASE * 1.5, BASE + 50, noisy(BASE, 0.4)])
def test_logits_that_move_far_are_a_fault_without_a_fork(wrong):
    drift = forced(BASE, wrong)
    assert (drift.verdict, drift.fork) == (DriftVerdict.FAULT, None)


@pytest.mark.parametrize("positions", [1, 64])
def test_all_logits_may_move_together_at_a_few_positions(positions):
    moved = BASE[:positions].copy()
    moved[::10] += 40
    assert forced(BASE[:positions], moved).verdict is DriftVerdict.IDENTICAL


def test_one_wrong_position_among_many_is_a_fault():
    wrong = BASE.copy()
    wrong[30, wrong[30].argmax()] += 5
    assert beyond(forced(BASE, wrong)) == {Measure.PEAK}


def test_a_wrong_stretch_is_not_diluted_by_a_long_right_one():
    right = logits(2000)
    wrong = np.concatenate([right[:1700], noisy(right[1700:], 0.35)])
    assert beyond(forced(right, wrong)) == {Measure.MEAN}


@given(st.floats(0.5, 1e4), st.floats(1, 1e4), st.floats(0, 1e5))
def test_no_noise_gain_or_offset_widens_the_limits(deviation, gain, offset):
    drift = forced(BASE, noisy(BASE, deviation) * gain + offset)
    calm = {reading.measure: reading.limit for reading in forced(BASE, BASE).readings}
    assert drift.verdict is DriftVerdict.FAULT
    assert all(each.limit == calm.get(each.measure, 1.5) for each in drift.readings)


def test_the_verdict_does_not_depend_on_the_order():
    for deviation in (0.05, 0.2, 0.3, 3):
        a, b = recording(BASE), recording(noisy(BASE, deviation), follow=BASE, served=True)
        assert judge(a, b).readings == judge(b, a).readings


@pytest.mark.parametrize(
    ("dtype", "right", "wrong"),
    [(Dtype.BF16, 0.1, 0.4), (Dtype.FP16, 0.012, 0.05), (Dtype.FP32, 1e-4, 0.002)],
)
def test_the_limits_follow_the_dtype(dtype, right, wrong):
    assert forced(BASE, noisy(BASE, right), dtype=dtype).verdict is DriftVerdict.IDENTICAL
    assert forced(BASE, noisy(BASE, wrong), dtype=dtype).verdict is DriftVerdict.FAULT


@pytest.mark.parametrize("engine", [Engine("", Dtype.FP16), Engine("", Dtype.FP32, tf32=True)])
def test_the_coarser_side_sets_the_limits(engine):
    a, b = recording(BASE, Dtype.FP32), recording(noisy(BASE, 0.01), engine=engine)
    assert judge(a, b).verdict is DriftVerdict.IDENTICAL


def test_large_logits_on_both_sides_may_round_coarsely():
    a, b = (Dtype.BF16.info.round(each + 800) for each in (BASE, noisy(BASE, 0.5)))
    a, b = a.astype(float), b.astype(float)
    assert forced(a, b).verdict is DriftVerdict.NEAR_TIE
    assert forced(a, b, served=True).verdict is DriftVerdict.NEAR_TIE


def test_large_logits_that_a_server_does_not_confirm_get_no_verdict():
    coarse = Dtype.BF16.info.round(BASE + 800).astype(float)
    drift = judge(recording(BASE, served=True), recording(coarse, follow=BASE))
    assert (drift.verdict, drift.doubt) == (DriftVerdict.NONE, Doubt.LARGE_LOGITS)


@pytest.mark.parametrize(
    ("trait", "doubt"), [("routed", Doubt.EXPERTS), ("quantizes_activations", Doubt.ACTIVATIONS)]
)
def test_discrete_choices_withhold_a_verdict_but_do_not_excuse_garbage(trait, doubt):
    model = replace(FACTS, **{trait: True})
    drift = forced(BASE, noisy(BASE, 0.35), model=model)
    assert (drift.verdict, drift.doubt) == (DriftVerdict.NONE, doubt)
    assert forced(BASE, logits(seed=5), model=model).verdict is DriftVerdict.FAULT


def test_a_candidate_missing_from_the_other_list_counts_at_the_least_it_moved():
    wrong = BASE.copy()
    wrong[5, wrong[5].argmax()] = -100
    drift = forced(BASE, wrong)
    assert drift.verdict is DriftVerdict.FAULT
    assert drift.fork.choices[1].rival is None
    assert "unlisted" in report.comparison(drift, "ab")


def test_lists_that_differ_only_by_ties_at_their_end_are_no_fault():
    flat = np.round(BASE / 8) * 8
    flat[np.arange(len(BASE)), BASE.argmax(axis=1)] += 5
    assert forced(noisy(flat, 0.01), flat).verdict is DriftVerdict.IDENTICAL


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_logit_that_is_not_finite_is_a_fault_even_on_both_sides(value):
    wrong = BASE.copy()
    wrong[7, 150] = value
    for drift in forced(BASE, wrong), judge(recording(wrong), recording(wrong)):
        assert drift.verdict is DriftVerdict.FAULT
        assert "B has logits that are NaN or infinite at token 8" in report.comparison(drift, "ab")


def test_forbidden_tokens_are_no_fault():
    masked = BASE.copy()
    masked[:, 3:] = -np.inf
    assert forced(masked, masked).verdict is DriftVerdict.IDENTICAL


def test_free_runs_are_not_compared_past_their_fork():
    other = np.concatenate([contest(BASE, 9, -0.1)[:10], logits(54, seed=3)])
    drift = judge(recording(contest(BASE, 9, 0.1)), recording(other))
    assert (drift.verdict, len(drift.positions)) == (DriftVerdict.NEAR_TIE, 10)
    assert "--follow" in report.comparison(drift, "ab")


def test_a_shorter_limit_is_no_fork():
    drift = judge(recording(BASE), recording(BASE[:10]))
    assert (drift.verdict, len(drift.positions)) == (DriftVerdict.IDENTICAL, 10)


def test_a_stop_without_its_scores_is_a_fork_without_a_verdict():
    drift = judge(recording(BASE), recording(BASE[:10], served=True, stopped=True))
    assert (drift.verdict, drift.doubt) == (DriftVerdict.NONE, Doubt.UNSCORED_FORK)
    assert drift.fork.after[1] == ""


def test_a_server_that_leaves_out_the_stop_token_is_identical():
    served = recording(BASE[:10], served=True, stopped=True)
    local = recording(BASE[:11], stopped=True, text=served.text)
    assert judge(local, served).verdict is DriftVerdict.IDENTICAL


def test_text_alone_gets_the_fork_and_no_verdict():
    a = recording(BASE, text="one two three")
    drift = judge(a, recording(BASE, served=True, steps=Steps.of([]), text=" one two four"))
    assert (drift.verdict, drift.fork) == (
        DriftVerdict.NONE,
        TextFork("one two ", ("three", "four")),
    )
    assert "no verdict is possible" in report.comparison(drift, "ab")
    same = recording(BASE, served=True, steps=Steps.of([]), text="one two\ufffd")
    assert judge(a, same).verdict is DriftVerdict.IDENTICAL


def test_tokens_without_ids_are_matched_by_their_bytes():
    def spell(id):  # as a server does with parts of characters
        return Token(None, word(id).data if id % 5 or id < 2 else "\ufffd".encode())

    def against(values):
        return judge(
            recording(contest(BASE, 40, 0.1)),
            recording(contest(values, 40, -0.1), served=True, spell=spell),
        )

    assert against(noisy(BASE, 0.05)).verdict is DriftVerdict.NEAR_TIE
    assert against(noisy(BASE, 0.6)).verdict is DriftVerdict.FAULT


def test_a_server_that_drops_leading_spaces_is_still_matched():
    bare = recording(BASE, served=True, spell=lambda id: Token(None, word(id).data.lstrip()))
    drift = judge(recording(BASE), bare)
    assert (drift.verdict, len(drift.positions)) == (DriftVerdict.IDENTICAL, 64)


def test_a_fork_between_nameless_tokens_is_not_taken_for_a_fault():
    def spell(id):
        return Token(None, word(id).data if id > 1 else b"")

    other = np.concatenate([contest(BASE, 9, -0.1)[:10], logits(54, seed=3)])
    a, b = (recording(each, served=True, spell=spell) for each in (contest(BASE, 9, 0.1), other))
    assert (judge(a, b).verdict, judge(a, b).doubt) == (DriftVerdict.NONE, Doubt.UNSCORED_FORK)


def test_tokens_that_a_server_runs_together_keep_the_positions_in_step():
    whole = recording(BASE)
    steps = [Step(whole.steps.token(at), whole.steps.candidates(at)) for at in range(len(BASE))]
    steps[3:5] = [Step(Token(None, steps[3].token.data + steps[4].token.data), [])]
    drift = judge(whole, recording(BASE, served=True, steps=Steps.of(steps)))
    assert (drift.verdict, drift.positions[2:4], drift.positions[-1]) == ("identical", (2, 5), 63)


def test_a_models_text_is_shown_with_control_codes_escaped():
    def spell(id):
        return Token(id, f"\x1b[2J\r\u202e{id}".encode() + b"\xff")

    model = replace(FACTS, name="\x1b]0;x\x07")
    drift = forced(contest(BASE, 2, 0.1), contest(BASE, 2, -0.1), spell=spell, model=model)
    shown = report.comparison(drift, "ab")
    assert shown.replace("\n", "").isprintable()
    assert r'"\x1b[2J\r\u202e0\xff"' in shown
