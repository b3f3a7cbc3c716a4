"""Find where a sequence changes, by looking at few of its places. Nothing here does I/O."""

from collections.abc import Callable, Container, Mapping, Sequence
from itertools import pairwise
from typing import TypeVar

Subject = TypeVar("Subject")
State = TypeVar("State")

Seen = dict[int, State | None]
"""By place, what was found there; None where nothing could be learnt."""
Differ = Callable[[State, State], bool]


def boundaries(seen: Mapping[int, State | None], differ: Differ[State]) -> list[tuple[int, int]]:
    """The pairs of places that differ and have no known state between them."""
    known = sorted((place, state) for place, state in seen.items() if state is not None)
    return [(low, high) for (low, a), (high, b) in pairwise(known) if differ(a, b)]


def next_place(
    seen: Mapping[int, State | None], differ: Differ[State], free: Container[int] = ()
) -> int | None:
    """The place that halves the first open boundary, or None if all are as narrow as can be.

    Places in `free` cost nothing to look at, and come first.
    """
    for low, high in boundaries(seen, differ):
        if untried := [place for place in range(low + 1, high) if place not in seen]:
            choices = [place for place in untried if place in free] or untried
            return choices[len(choices) // 2]
    return None


def narrow(
    seen: Mapping[Subject, Seen[State]],
    look: Callable[[int, Sequence[Subject]], Mapping[Subject, State | None]],
    differ: Callable[[Subject], Differ[State]],
    free: Callable[[Subject], Container[int]] = lambda subject: (),
) -> None:
    """Add to `seen`, which holds at least both ends, until no subject has an open boundary.

    One look serves all the subjects that want its place.
    """

    def wish(subject: Subject) -> int | None:
        return next_place(seen[subject], differ(subject), free(subject))

    wishes = {subject: wish(subject) for subject in seen}
    while wanted := [place for place in wishes.values() if place is not None]:
        place = min(wanted)
        subjects = [subject for subject, wished in wishes.items() if wished == place]
        found = look(place, subjects)
        for subject in subjects:
            seen[subject][place] = found[subject]
            wishes[subject] = wish(subject)
