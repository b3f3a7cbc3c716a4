"""Map what a failure needs, one factor at a time, and test the map. Nothing here does I/O."""

import random
from dataclasses import dataclass, replace
from typing import Any

from gemmwatch.commands.explain import factors
from gemmwatch.commands.explain.factors import Factor, attempt, vary
from gemmwatch.commands.explain.sizes import SizeRule, survey
from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import Layout
from gemmwatch.stats.minimizing import Oracle

POINTS = 16  # random cases on each side of the boundary
_ATTEMPTS = 12 * POINTS
_FARTHEST = 4096  # a size is tried up to here, or to four times its own value
_MOST_GROUPS = 128
_KEPT_CHOICE = 0.6  # many choices exclude each other, so most stay as they are


@dataclass(frozen=True)
class ChoiceRule:
    wrong: tuple[Any, ...]
    right: tuple[Any, ...]
    unknown: tuple[Any, ...]


@dataclass(frozen=True)
class Condition:
    factor: Factor
    rule: SizeRule | ChoiceRule
    around: Case
    """The failing case in which the factor was varied."""

    @property
    def matters(self) -> bool:
        return bool(self.rule.right)

    def case_at(self, value: Any) -> Case | None:
        return vary(self.around, [(self.factor, value)])

    @property
    def nearest_right(self) -> Any:
        if isinstance(self.rule, ChoiceRule):
            return self.rule.right[0]
        return min(self.rule.right, key=lambda value: abs(value - self.factor.value))


@dataclass(frozen=True)
class Point:
    """A random case, with what the conditions said of it beforehand."""

    case: Case
    broken: str
    """The factor whose condition it does not meet; empty if it meets them all."""
    failed: bool

    @property
    def predicted(self) -> bool:
        return not self.broken


@dataclass(frozen=True)
class Boundary:
    conditions: tuple[Condition, ...]
    points: tuple[Point, ...] = ()

    @property
    def exceptions(self) -> list[Point]:
        return [point for point in self.points if point.predicted != point.failed]

    @property
    def needs(self) -> list[Condition]:
        """The conditions that matter, but for those without which most random cases failed too."""

        def refuted(condition: Condition) -> bool:
            outside = [p.failed for p in self.points if p.broken == condition.factor.name]
            return 2 * sum(outside) > len(outside)

        return [each for each in self.conditions if each.matters and not refuted(each)]


def map_boundary(small: Case, roomy: Case, fails: Oracle[Case], chance: random.Random) -> Boundary:
    """Sizes are varied in `small` and choices in `roomy`. Both must fail."""
    # Time may run out, so the layouts come last: they are many, and seldom matter if plain.
    choices = factors.choices(roomy)
    early = {f: _choices(roomy, f, fails) for f in choices if f.value is not Layout.CONTIGUOUS}
    sized = [_sizes(small, factor, fails, chance) for factor in factors.sizes(small)]
    sized = _joined(small, sized, fails, chance)
    return Boundary((*sized, *(early.get(f) or _choices(roomy, f, fails) for f in choices)))


def _choices(case: Case, factor: Factor, fails: Oracle[Case]) -> Condition:
    answers = {v: v == factor.value or attempt(case, factor, v, fails) for v in factor.choices}
    sides = (
        tuple(value for value, answer in answers.items() if answer is side)
        for side in (True, False, None)
    )
    return Condition(factor, ChoiceRule(*sides), case)


def _sizes(case: Case, factor: Factor, fails: Oracle[Case], chance: random.Random) -> Condition:
    def at(value: int) -> bool | None:
        return attempt(case, factor, value, fails)

    limit = max(_MOST_GROUPS if factor.name == "groups" else _FARTHEST, 4 * factor.value)
    return Condition(factor, survey(factor.value, at, limit, chance), case)


def _joined(
    case: Case, sized: list[Condition], fails: Oracle[Case], chance: random.Random
) -> list[Condition]:
    """With one condition for several sizes that must be equal, or whose product counts."""
    for first in sized:
        value = first.factor.value
        if value < 2 or not first.matters:
            continue
        if first.rule.wrong == (value,):
            members = [each for each in sized if each.rule.wrong == (value,)]
            join = factors.tied
        elif first.rule.wrong[0] > value // 2 > 1:
            members = [each for each in sized if each is first or _trades(first, each, fails)]
            join = factors.multiplied
        else:
            continue
        if len(members) > 1:
            joint = _sizes(case, join([each.factor for each in members]), fails, chance)
            assert isinstance(joint.rule, SizeRule)
            if joint.rule.period and len(joint.rule.wrong) > 1:
                return [joint, *(each for each in sized if each not in members)]
    return sized


def _trades(first: Condition, second: Condition, fails: Oracle[Case]) -> bool:
    """Whether twice the second size makes up for half the first."""
    half, twice = -(-first.factor.value // 2), 2 * second.factor.value
    traded = vary(first.around, [(first.factor, half), (second.factor, twice)])
    return half < first.rule.wrong[0] and bool(traded and fails(traded))


def challenge(boundary: Boundary, fails: Oracle[Case], chance: random.Random) -> Boundary:
    """Try cases in which everything varies at once: inside, and outside by one condition."""
    conditions = boundary.conditions
    breakable = [condition for condition in conditions if condition.matters]
    points: dict[Case, Point] = {}
    for inside in (True, False) if breakable else (True,):
        wanted = len(points) + POINTS
        for turn in range(_ATTEMPTS):
            broken = None if inside else breakable[turn % len(breakable)]
            # Large cases may be beyond what the oracle takes on, so later attempts stay nearer.
            reach = 64 >> turn * 6 // _ATTEMPTS
            values = [(c.factor, _draw(c, c is not broken, reach, chance)) for c in conditions]
            case = vary(conditions[0].around, values)
            if case and case not in points and (failed := fails(case)) is not None:
                points[case] = Point(case, broken.factor.name if broken else "", failed)
            if len(points) == wanted:
                break
    return replace(boundary, points=tuple(points.values()))


def _draw(condition: Condition, wrong: bool, reach: int, chance: random.Random) -> Any:
    rule = condition.rule
    tried = rule.wrong if wrong else rule.right
    if isinstance(rule, ChoiceRule):
        kept = wrong and chance.random() < _KEPT_CHOICE
        return condition.factor.value if kept else chance.choice(tried)
    own = condition.factor.value
    top = max(2 * own, 8 if condition.factor.name == "groups" else reach * rule.step) + own
    values = (rule.step * chance.randint(1, max(top // rule.step, 1)) for _ in range(1000))
    fallback = own if wrong else condition.nearest_right
    return next((value for value in values if rule.predicts(value) is wrong), fallback)
