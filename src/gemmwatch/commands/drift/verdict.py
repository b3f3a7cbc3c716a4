"""Two recordings: where they part, and whether rounding explains it."""

from dataclasses import dataclass, replace

import numpy as np

from gemmwatch.commands.drift import limits
from gemmwatch.commands.drift.alignment import AlignedScores, Alignment, align, forks
from gemmwatch.commands.drift.limits import Reading
from gemmwatch.commands.drift.recording import NOBODY, Recording, Token
from gemmwatch.commands.drift.spelling import shared_length
from gemmwatch.oracle.formats import Array, Dtype
from gemmwatch.words import Word

_FP8_UNIT = 2.0**-4


class DriftVerdict(Word):
    IDENTICAL = "identical"
    NEAR_TIE = "near-tie"
    FAULT = "fault"
    NONE = "none"

    @property
    def exit_code(self) -> int:
        return {DriftVerdict.FAULT: 1, DriftVerdict.NONE: 2}.get(self, 0)


class Doubt(Word):
    """Why there is no verdict."""

    NO_LOGPROBS = "no-logprobs"
    UNSCORED_FORK = "unscored-fork"
    LARGE_LOGITS = "large-logits"
    EXPERTS = "experts"
    ACTIVATIONS = "activations"


@dataclass(frozen=True)
class ForkSide:
    """One side of a fork."""

    token: Token
    score: float
    rival: float | None
    """Its score for the other side's token; None if that is not among its candidates."""
    gap: float | None
    """The gap between this side's two best scores."""


@dataclass(frozen=True)
class Fork:
    position: int
    before: bytes
    choices: tuple[ForkSide, ForkSide]


@dataclass(frozen=True)
class TextFork:
    """A fork that shows only in the texts."""

    before: str
    after: tuple[str, str]


@dataclass(frozen=True)
class RecordingComparison:
    a: Recording
    b: Recording
    verdict: DriftVerdict
    fork: Fork | TextFork | None
    positions: tuple[int, ...]
    """The positions of A that were compared."""
    forks: int
    readings: list[Reading]
    same_bits: bool
    doubt: Doubt | None


def judge(a: Recording, b: Recording) -> RecordingComparison:
    found = _telling(align(a, b))
    rows = forks(found.a, found.b)
    fork = _fork(a, b, found, int(rows[0])) if len(rows) else _text_fork(a, b, found)
    readings, doubt = _weigh(a, b, found) if len(found.a.positions) else ([], None)
    if len(a.steps.broken) or len(b.steps.broken):
        verdict, doubt = DriftVerdict.FAULT, None
    elif any(reading.beyond for reading in readings):
        verdict = DriftVerdict.NONE if doubt else DriftVerdict.FAULT
    elif isinstance(fork, TextFork):
        scored = len(a.steps) and len(b.steps)
        verdict, doubt = DriftVerdict.NONE, Doubt.UNSCORED_FORK if scored else Doubt.NO_LOGPROBS
    else:
        verdict = DriftVerdict.NEAR_TIE if fork else DriftVerdict.IDENTICAL
    same_bits = bool(readings) and all(
        np.array_equal(getattr(found.a, name), getattr(found.b, name))
        for name in ("keys", "scores")
    )
    positions = tuple(found.a.positions.tolist())
    return RecordingComparison(
        a, b, verdict, fork, positions, len(rows), readings, same_bits, doubt
    )


def _telling(found: Alignment) -> Alignment:
    """Drop the positions that have no gap to compare, as they would dilute the mean."""
    gap_a, gap_b = (side.keys[:, 1] != NOBODY for side in (found.a, found.b))
    kept = gap_a & gap_b
    forked = forks(found.a, found.b)
    kept[forked] = (gap_a | gap_b)[forked]
    kept &= ~np.isnan(found.a.scores + found.b.scores).any(axis=1)
    a, b = (
        AlignedScores(s.positions[kept], s.keys[kept], s.scores[kept]) for s in (found.a, found.b)
    )
    return replace(found, a=a, b=b)


def _weigh(a: Recording, b: Recording, found: Alignment) -> tuple[list[Reading], Doubt | None]:
    """The readings, and if they are beyond their limits, what could still explain them."""
    logits = not (a.engine.served or b.engine.served)
    unit = max(limits.unit(a.engine), limits.unit(b.engine))
    growths = limits.growth(found.a, a.engine), limits.growth(found.b, b.engine)
    growth = np.minimum(*growths)  # so that one side's huge logits do not excuse it

    def read(units: Array) -> list[Reading]:
        return limits.read(found.a, found.b, units, logits)

    readings = read(unit * growth)
    if not any(reading.beyond for reading in readings):
        return readings, None
    # None of these makes a near-tie: each can only turn a fault into no verdict.
    models = (a.model, b.model)
    excuses = [
        (Doubt.LARGE_LOGITS, not logits, unit * np.maximum(*growths)),
        (Doubt.EXPERTS, any(m.routed for m in models), 2 * Dtype.BF16.info.unit * growth),
        (Doubt.ACTIVATIONS, any(m.quantizes_activations for m in models), _FP8_UNIT / 2 * growth),
    ]
    for doubt, applies, units in excuses:
        if applies and not any(reading.beyond for reading in read(units)):
            return readings, doubt
    return readings, None


def _fork(a: Recording, b: Recording, found: Alignment, row: int) -> Fork:
    def choice(recording: Recording, side: AlignedScores, other: AlignedScores) -> ForkSide:
        (token, score), *rest = recording.steps.candidates(side.positions[row])
        rival = side.scores[row][side.keys[row] == other.keys[row, 0]]
        gap = score - rest[0][1] if rest else None
        return ForkSide(token, score, float(rival[0]) if len(rival) else None, gap)

    position = int(found.a.positions[row])
    choices = choice(a, found.a, found.b), choice(b, found.b, found.a)
    return Fork(position, a.steps.data(position), choices)


def _text_fork(a: Recording, b: Recording, found: Alignment) -> TextFork | None:
    """The fork of two texts that part at a position whose scores were not compared."""
    if len(a.steps.broken) or len(b.steps.broken):
        return None
    # Servers trim white space, and a limit may fall inside a character.
    first, second = (side.text.strip().rstrip("\ufffd") for side in (a, b))
    common = first[: shared_length(first, second)]
    fork = TextFork(common, (first[len(common) :], second[len(common) :]))
    left_over = (a.stopped and fork.after[1]) or (b.stopped and fork.after[0])
    if len(found.a.positions) and found.whole:
        # The tokens agree, however the texts spell them; but a server may leave out its stop token.
        shorter, longer = sorted((a, b), key=lambda side: len(side.steps.data()))
        more = len(longer.steps) - len(shorter.steps) > longer.stopped
        return fork if shorter.stopped and more and left_over else None
    return fork if all(fork.after) or left_over else None
