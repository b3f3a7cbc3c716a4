"""How much of a program's work was in reach."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from gemmwatch.programs.calls import Event
from gemmwatch.words import count

_NAMED = 8  # kinds of unseen call in the sentence


@dataclass(frozen=True)
class Coverage:
    covered: int = 0
    """FLOPs in calls of a kind that was traced or verified."""
    unseen: dict[str, int] = field(default_factory=dict)
    """The FLOPs of all others by name, largest first; 0 where they cannot be counted."""

    @property
    def total(self) -> int:
        return self.covered + sum(self.unseen.values())

    @property
    def share(self) -> float:
        return self.covered / self.total if self.total else 0.0

    def sentence(self, done: str) -> str:
        """A share is rounded down, so that 100% means all."""
        percent = math.floor(1000 * self.covered // max(self.total, 1)) / 10
        counted = "matmul FLOPs" if all(self.unseen.values()) else "the counted matmul FLOPs"
        text = f"{percent:g}% of {counted} were in calls of a kind that was {done}"
        names = [*self.unseen]
        if rest := names[_NAMED:]:
            names[_NAMED:] = [count(len(rest), "more kind")]
        return f"{text}; not seen: {', '.join(names)}" if names else text


def coverage_of(
    events: Iterable[Event], covered: Collection[str], refused: Mapping[str, str]
) -> Coverage:
    """`covered` has the kinds that were dealt with, and `refused` a name for each that was not."""
    totals, unseen, generated, flops = {}, Counter[str](), set(), 0
    for event in events:
        if "process" in event:
            totals[event["process"]] = event
        elif "generated" in event:
            generated.add(event["generated"])
        elif "unseen" in event:
            unseen[" ".join(event["unseen"].split())] += 0
    for event in totals.values():
        for kind, work in event["flops"].items():
            if kind in event["hidden"] or kind in refused:
                unseen[refused.get(kind, kind)] += work
            elif kind in covered:
                flops += work
            elif work:
                unseen[f"some calls of {kind.split()[1]}"] += work
    if generated:
        unseen[count(len(generated), "generated kernel")] += 0
    return Coverage(flops, dict(unseen.most_common()))


def libraries_of(events: Iterable[Event]) -> tuple[str, ...]:
    """The frameworks that were imported, each with its version."""
    return tuple(sorted({f"{it['library']} {it['version']}" for it in events if "library" in it}))
