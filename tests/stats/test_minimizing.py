import math

from hypothesis import given
from hypothesis import strategies as st

from gemmwatch.stats.minimizing import edge, shortest, smallest

ANSWERS = st.sampled_from([True, False, None])


def counted(oracle):
    def ask(value):
        ask.calls += 1
        return oracle(value)

    ask.calls = 0
    return ask


@given(st.integers(1, 100_000), st.integers(0, 100_000))
def test_smallest_finds_a_threshold_in_few_trials(threshold, beyond):
    fails = counted(lambda size: size >= threshold)
    assert smallest(threshold + beyond, fails) == threshold
    assert fails.calls <= 5 * math.log2(2 * threshold) + 2


@given(st.sampled_from([2, 8, 32, 128]), st.integers(1, 500))
def test_smallest_finds_the_first_multiple(step, times):
    assert smallest(step * times, lambda size: size % step == 0) == step


@given(st.integers(1, 2000), st.integers(0, 2000))
def test_smallest_finds_a_threshold_among_the_sizes_that_can_run(blocks, beyond):
    def fails(size):
        return None if size % 16 else size >= 16 * blocks

    assert smallest(16 * (blocks + beyond), fails) == 16 * blocks


@given(st.integers(1, 300), st.lists(ANSWERS, min_size=300, max_size=300))
def test_smallest_returns_a_size_that_fails_whatever_the_oracle(start, answers):
    answers[start - 1] = True
    found = smallest(start, lambda size: answers[size - 1])
    assert 1 <= found <= start
    assert answers[found - 1] is True


@given(st.integers(1, 5000), st.integers(1, 5000))
def test_edge_finds_the_upper_end_too(last, beyond):
    assert edge(1, last + beyond, lambda size: size <= last) == last


def test_an_oracle_that_knows_nothing_ends_the_search_soon():
    fails = counted(lambda size: None)
    assert smallest(1 << 30, fails) == 1 << 30
    assert fails.calls < 150
    assert shortest(range(40), lambda kept: None) == tuple(range(40))


@given(st.sets(st.integers(0, 999), max_size=3))
def test_shortest_keeps_just_the_needed_items_of_a_long_history(needed):
    fails = counted(lambda kept: needed <= set(kept))
    assert shortest(range(1000), fails) == tuple(sorted(needed))
    assert fails.calls <= 22 * len(needed) + 1


@given(st.lists(ANSWERS, min_size=256, max_size=256))
def test_shortest_fails_and_can_lose_no_item_whatever_the_oracle(answers):
    answers[255] = True

    def fails(kept):
        return answers[sum(1 << item for item in kept)]

    found = shortest(range(8), fails)
    assert fails(found) is True
    assert list(found) == sorted(set(found))
    assert not any(fails([item for item in found if item != lost]) for lost in found)
