import math
from itertools import pairwise
from operator import ne

from hypothesis import given
from hypothesis import strategies as st

from gemmwatch.stats.boundaries import boundaries, narrow


def search(histories, free=()):
    """Each history's boundaries, and the places looked at, in order."""
    seen = {name: {0: line[0], len(line) - 1: line[-1]} for name, line in histories.items()}
    looks = []

    def look(place, names):
        looks.append(place)
        return {name: histories[name][place] for name in names}

    narrow(seen, look, lambda name: ne, lambda name: free)
    return {name: boundaries(found, ne) for name, found in seen.items()}, looks


@st.composite
def steps(draw, count=None):
    """A history that never returns to an earlier state."""
    count = count or draw(st.integers(2, 200))
    cuts = draw(st.sets(st.integers(1, count - 1), max_size=4))
    return [sum(place >= cut for cut in cuts) for place in range(count)]


def changes(line):
    known = [(place, state) for place, state in enumerate(line) if state is not None]
    return [(low, high) for (low, a), (high, b) in pairwise(known) if a != b]


@given(steps())
def test_every_step_is_found_within_log2_looks_each(line):
    found, looks = search({"case": line})
    assert found["case"] == changes(line)
    assert len(looks) <= len(changes(line)) * math.ceil(math.log2(len(line) - 1))


@given(steps(), st.data())
def test_unknown_places_widen_a_boundary_only_as_far_as_they_must(line, data):
    holes = data.draw(st.sets(st.integers(0, len(line) - 1))) - {0, len(line) - 1}
    line = [None if place in holes else state for place, state in enumerate(line)]
    found, looks = search({"case": line})
    assert found["case"] == changes(line)
    assert len(looks) == len(set(looks))


@given(st.lists(st.integers(0, 2), min_size=2, max_size=60))
def test_in_any_history_each_boundary_is_real_and_ends_that_agree_blame_nothing(line):
    found, looks = search({"case": line})
    assert set(found["case"]) <= set(changes(line))
    assert bool(found["case"]) == (line[0] != line[-1])
    assert line[0] != line[-1] or not looks


@given(st.lists(steps(64), min_size=2, max_size=6))
def test_subjects_share_their_looks(lines):
    found, looks = search(dict(enumerate(lines)))
    assert list(found.values()) == [changes(line) for line in lines]
    assert len(looks) == len(set(looks))


@given(steps(), st.data())
def test_free_places_spare_the_others(line, data):
    free = {place for boundary in changes(line) for place in boundary}
    free |= data.draw(st.sets(st.integers(0, len(line) - 1)))
    found, looks = search({"case": line}, free)
    assert found["case"] == changes(line)
    assert set(looks) <= free
