"""What a model generated on one machine, with the scores of its best candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gemmwatch.oracle.formats import Array, Dtype

CANDIDATES = 10  # mlx-lm's server gives at most 11
NOBODY = -1


@dataclass(frozen=True)
class Token:
    id: int | None
    """The token's id, or None if a server does not give it."""
    data: bytes


@dataclass(frozen=True)
class ModelFacts:
    """A server reveals only the name."""

    name: str
    weights: str = ""
    tokenizer: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    """What config.json says of the arithmetic."""
    routed: bool = False
    """Whether the model routes tokens to experts."""
    quantizes_activations: bool = False


@dataclass(frozen=True)
class Engine:
    description: str
    dtype: Dtype | None
    """The dtype, or None for a server whose dtype was not given."""
    served: bool = False
    """Its scores are log-probabilities: logits less an unknown amount at each position."""
    tf32: bool = False
    workaround: str = ""


@dataclass(frozen=True)
class Prompt:
    text: str
    chat: bool
    """It goes into the model's chat template, as a user's message."""
    ids: tuple[int, ...] = ()
    """The prompt's tokens, or none if a server encoded it."""
    length: int | None = None
    """The number of tokens, if that is known."""


@dataclass(frozen=True)
class Step:
    token: Token
    """What the text went on with. Unless it was forced, that is the first candidate."""
    candidates: Sequence[tuple[Token, float]]
    """Best first; none if a server withheld them. A first score of NaN marks non-finite logits."""


@dataclass(frozen=True, eq=False)
class Steps:
    """Steps as arrays of places in `vocabulary`, one row for each position."""

    vocabulary: tuple[Token, ...]
    tokens: Array
    top: Array
    """Short rows end in NOBODY."""
    scores: Array
    """Short rows end in minus infinity."""

    @classmethod
    def of(cls, steps: Sequence[Step]) -> "Steps":
        places: dict[Token, int] = {}
        return cls.from_rows(
            [places.setdefault(step.token, len(places)) for step in steps],
            [[places.setdefault(t, len(places)) for t, _ in step.candidates] for step in steps],
            [[score for _, score in step.candidates] for step in steps],
            tuple(places),
        )

    @classmethod
    def from_rows(
        cls,
        tokens: list[int],
        top: list[list[int]],
        scores: Sequence[Sequence[float | None]],
        vocabulary: tuple[Token, ...],
    ) -> "Steps":
        def table(rows: Sequence[Sequence[float | None]], filler: float, dtype: type) -> Array:
            full = [[*row, *[filler] * (CANDIDATES - len(row))] for row in rows]
            return np.array(full, dtype).reshape(len(rows), CANDIDATES)

        # Through float32, so that a score is the same before and after its trip through a file.
        values = table(scores, -np.inf, np.float32).astype(np.float64)
        return cls(vocabulary, np.array(tokens, int), table(top, NOBODY, int), values)

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def scored(self) -> Array:
        found: Array = self.top[:, 0] != NOBODY
        return found

    @cached_property
    def has_ids(self) -> bool:
        """Whether its candidates have ids. Forced tokens have them, whatever a server gives."""
        places = np.unique(self.top[self.top != NOBODY])
        return any(self.vocabulary[place].id is not None for place in places)

    @cached_property
    def broken(self) -> Array:
        """The positions at which a logit is NaN or infinite."""
        return np.flatnonzero(np.isnan(self.scores).any(axis=1))

    def token(self, position: int) -> Token:
        token: Token = self.vocabulary[self.tokens[position]]
        return token

    def candidates(self, position: int) -> list[tuple[Token, float]]:
        row = zip(self.top[position], self.scores[position], strict=True)
        return [(self.vocabulary[place], float(score)) for place, score in row if place != NOBODY]

    def data(self, end: int | None = None) -> bytes:
        """The text before position `end`."""
        return b"".join(self.vocabulary[place].data for place in self.tokens[:end].tolist())


@dataclass(frozen=True)
class Recording:
    model: ModelFacts
    engine: Engine
    prompt: Prompt
    steps: Steps
    """There are no steps if a server gave no log-probabilities."""
    text: str
    """The model's own, so in a forced run it ends with the first token that was overruled."""
    stopped: bool
    """The model ended its text, and no limit did."""
    forced: bool = False
