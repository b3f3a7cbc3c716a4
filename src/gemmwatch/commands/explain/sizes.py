"""Find which values of one size fail, and the simplest rule that agrees with every answer."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass

from gemmwatch.stats.minimizing import Oracle, edge

_ROUNDS = 6
_CHALLENGES = 3  # random values for each side of a rule, in each round
_EVIDENCE = 3  # values that must fit a period before it is believed
_LONG_TAIL = 5  # failures above the last pass that make "from here on" worth saying


@dataclass(frozen=True)
class Period:
    """The values that leave `remainder` when divided by `length`, or with `negated` the others."""

    length: int = 1
    remainder: int = 0
    negated: bool = False

    def __call__(self, value: int) -> bool:
        return (value % self.length == self.remainder) != self.negated


@dataclass(frozen=True)
class SizeRule:
    wrong: tuple[int, ...]
    right: tuple[int, ...]
    unknown: tuple[int, ...]
    """The three hold all the values that were asked about, in order."""
    period: Period | None
    """Between the least and the greatest failure, exactly these values fail. None if no period
    says that."""

    @property
    def step(self) -> int:
        """What all the values that could run are multiples of."""
        return math.gcd(*self.wrong, *self.right) or 1

    @property
    def below(self) -> int | None:
        """The greatest value under all failures that passed although the period holds there."""
        return max((value for value in self._spared if value < self.wrong[0]), default=None)

    @property
    def above(self) -> int | None:
        return min((value for value in self._spared if value > self.wrong[-1]), default=None)

    @property
    def _spared(self) -> list[int]:
        return list(filter(self.period or Period(), self.right))

    @property
    def tail(self) -> int | None:
        """Where there is no period: the value from which all that were tried fail, if many do."""
        last = [value for value in self.wrong if value > max(self.right, default=-1)]
        return last[0] if len(last) >= _LONG_TAIL else None

    def predicts(self, value: int) -> bool | None:
        """None where the answers say nothing."""
        if value in self.wrong or value in self.right:
            return value in self.wrong
        if self.period is None:
            return True if self.tail is not None and value > self.tail else None
        below, above = self.below, self.above
        if not self.period(value) or (below and value < below) or (above and value > above):
            return False
        inside = (below is None or value > self.wrong[0]) and (not above or value < self.wrong[-1])
        return inside or None


def fit(seen: Mapping[int, bool | None]) -> SizeRule:
    """`seen` holds at least one failure."""
    wrong, right, unknown = (
        tuple(sorted(value for value, answer in seen.items() if answer is side))
        for side in (True, False, None)
    )
    gaps = [value for value in right if wrong[0] < value < wrong[-1]]
    periods = [] if gaps else [Period()]
    if len(wrong) >= _EVIDENCE:
        length = math.gcd(*(value - wrong[0] for value in wrong))
        periods.append(Period(length, wrong[0] % length))
    if len(gaps) >= _EVIDENCE:
        periods.append(Period(math.gcd(*gaps), negated=True))
    fitting = (period for period in periods if all(map(period, wrong)))
    period = next((period for period in fitting if not any(map(period, gaps))), None)
    return SizeRule(wrong, right, unknown, period)


def survey(start: int, fails: Oracle[int], limit: int, chance: random.Random) -> SizeRule:
    """Try values from 1 to `limit`, given that `start` fails, until a rule survives a challenge."""
    seen: dict[int, bool | None] = {start: True}

    def ask(value: int) -> bool | None:
        if value not in seen and 0 < value <= limit:
            seen[value] = fails(value)
        return seen.get(value)

    tiles = [1 << bits for bits in range(limit.bit_length())]
    near = [start + gap for gap in (-1, 1, 2, 4, 8, 16, 32, 64)]
    for value in (*near, start // 2, 2 * start, 3 * start, 3, *tiles[:9], *tiles[10::2], limit):
        ask(value)
    for _ in range(_ROUNDS):
        rule = fit(seen)
        for value in _challenges(rule, limit, chance):
            ask(value)
        if (period := fit(seen).period) is None:
            continue
        narrowed = fit(seen)
        for end, spared in (
            (narrowed.wrong[0], narrowed.below),
            (narrowed.wrong[-1], narrowed.above),
        ):
            if spared is not None:
                edge(end, spared, ask, period)
        if _shape(fit(seen)) == _shape(rule):
            break
    return fit(seen)


def _shape(rule: SizeRule) -> tuple[object, ...]:
    return rule.period, rule.below and rule.wrong[0], rule.above and rule.wrong[-1]


def _challenges(rule: SizeRule, limit: int, chance: random.Random) -> list[int]:
    """The values at which the rules nearest to this one would differ from it."""
    low, high, step = rule.wrong[0], rule.wrong[-1], rule.step
    values = [low - step, low + step, high - step, high + step, 2 * high - low]
    period = rule.period or Period()
    if (length := period.length) > 1:
        first = low - low % length + length if period.negated else low
        values += [first + length // prime for prime in (2, 3, 5, 7) if length % prime == 0]
        values += [first + times * length for times in (-1, 1, 2, 3)]
    far = [2 * high, 4 * high, limit // 4, limit]
    values += [value - (value - period.remainder - period.negated * step) % length for value in far]
    for _ in range(_CHALLENGES):
        inside = chance.randint(low, min(high, 8 * low + 64))
        values += [inside - inside % step, inside - (inside - period.remainder) % length]
        values.append(step * round(limit ** chance.random() / step))
    return values
